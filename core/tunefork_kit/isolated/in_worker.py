"""What runs inside workers: one service compiles, and the other launches and times."""

from __future__ import annotations

import contextlib
import copy
import functools
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import attrs

from tunefork._model.device import Device
from tunefork._model.hardware import Hardware, Prepare, Sampler, Timer
from tunefork._model.program import Binary, Launch, Program, Runtime

from ..arguments.layout import Layout, Pointer, Slot
from ..arguments.packed_call import Arguments, PackedCall, unpack
from ..arguments.randomness import seed_all
from ..arguments.returned import pack_outputs
from ..arguments.torch_settings import apply_switches, torch_switches
from ..checks.outputs import Trace, call_and_watch
from ..lending import LendingHardware
from ..resolve import resolve

# A sampler may hold a graph and its memory. This many cover a final.
_MAX_SAMPLERS = 16
# Loaded binaries are never unloaded, so a worker that has loaded this many is not kept for another run.
_MAX_LOADED = 2000

COMPILER = f"{__name__}:Compiler"
"""The service of a compile worker, as `Worker` takes it."""


@attrs.frozen(kw_only=True)
class Job:
    """One run, as workers get it."""

    runtime: str
    torch_free: bool
    with_torch: bool
    """Whether its workers import torch. A plain Python function needs none, though it is not `torch_free`."""
    writes_only_arguments: bool
    fn: bytes
    call: bytes
    names: tuple[str, ...]
    layout: Layout
    timer: Timer | None
    """None for a worker that only compiles."""
    seed: int
    switches: Mapping[str, Any]
    watchers: tuple[str, ...] = ()
    """For a function that may launch kernels: the import path of each `LaunchWatcher`."""
    watchers_preload: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        program: Program,
        packed_call: PackedCall,
        timer: Timer | None,
        seed: int = 0,
        switches: Mapping[str, Any] | None = None,
    ) -> Job:
        return cls(
            runtime=program.runtime,
            torch_free=program.torch_free,
            with_torch=not program.torch_free and (bool(packed_call.slots) or "torch" in sys.modules),
            writes_only_arguments=program.writes_only_arguments,
            fn=packed_call.fn,
            call=packed_call.pack(((), {})) if program.self_contained else packed_call.call,
            names=packed_call.names,
            layout=packed_call.layout,
            timer=timer,
            seed=seed,
            switches=switches or {},
        )

    @classmethod
    def to_compile(cls, program: Program, packed_call: PackedCall, device: Device) -> Job:
        """The job of compiles that are part of no run."""
        return cls.of(program, packed_call, None, switches=None if program.torch_free else torch_switches(device))

    def preload(self, hardware: type[Hardware] = Hardware) -> tuple[str, ...]:
        """What its workers need. Those that ask for the same share a fork server."""
        modules = (__name__, hardware.__module__, f"{self.runtime}.preload")
        return (*self.watchers_preload, "torch", *modules) if self.with_torch else modules


def obstacle_of(program: Program, packed_call: PackedCall) -> str | None:
    """Why a program cannot go to workers. Launches that carry their own arguments do not need the problem's."""
    return None if program.self_contained else packed_call.obstacle


def launch_on(program: Program, config: Mapping[str, Any], call: Arguments) -> Launch:
    """The launch for copies of the arguments, as `Program.set_up` has left them."""
    if program.launch_on is not None:
        return program.launch_on(config, *call)
    return attrs.evolve(program.launch(config), call=call)


def _pointer(start: int, slot: Slot) -> Pointer | int:
    """What stands for an array, or for an address, in a worker with no torch that has its block at `start`."""
    address = start + slot.offset
    if slot.kind == "address":
        return address
    return Pointer(address, f"torch.{slot.dtype}", slot.shape, slot.storage_bytes)


def _compilers_view(job: Job, slot: Slot) -> Any:
    """What a compile worker gets for an array. In an address only alignment matters, so the base is 0."""
    if job.with_torch and slot.kind != "address":
        return slot.outline(job.layout.blocks[slot.block])
    return _pointer(job.layout.blocks[slot.block].offset, slot)


def _opened(launch: Launch, call: Arguments) -> tuple[Sequence[Any], Mapping[str, Any], Launch]:
    """What a `Runtime`'s methods take: the launch's own arguments if it has any, or else those of `call`."""
    args, kwargs = launch.call or call
    return args, kwargs, launch


class Compiler:
    """The service of a compile worker. It has no device, so it gets pointers or meta tensors in place of tensors."""

    def __init__(self, device: Device, job: Job) -> None:
        if job.with_torch and job.switches:
            apply_switches({**job.switches, "device": "cpu"}, device)
        view = functools.partial(_compilers_view, job)
        self._unpack = functools.partial(unpack, view=view, kept={}, with_torch=not job.torch_free, on_meta=True)
        self._runtime: Runtime = resolve(job.runtime)(self._unpack(job.fn), device)
        self._call: Arguments = self._unpack(job.call)

    def compile(self, launch: bytes) -> Binary:
        return self._runtime.compile(*_opened(self._unpack(launch), self._call))

    def anticipate(self, launch: bytes) -> None:
        self._runtime.anticipate(*_opened(self._unpack(launch), self._call))

    def export(self, launch: bytes) -> bytes | None:
        return self._runtime.export(*_opened(self._unpack(launch), self._call))


class Runner:
    """The service of the timing worker. It holds the device between runs, and `attach` and `detach` bracket a run."""

    def __init__(self, hardware: type[Hardware], device: Device, with_torch: bool) -> None:
        self._hardware = hardware(device, with_torch)
        self._runtimes: dict[bytes, tuple[Runtime, Any]] = {}
        self._loaded: set[tuple[int, bytes]] = set()
        self._attached = contextlib.ExitStack()

    def attach(self, job: Job, arena: Any, kept: Any = None, view: Callable[[Slot], Any] | None = None) -> None:
        """`arena` is a handle. In the caller's own process, which `kept` marks, it is an address.

        There the arena's own `view` makes the arrays, so that its memory lasts as long as anything holds one.
        """
        hardware, self._own_view = self._hardware, view
        self._job, self._kept, self._base = job, {} if kept is None else kept, arena or 0
        self._calls: dict[bytes, Callable[[], Any]] = {}
        self._samplers: dict[bytes, Sampler] = {}
        self._changes_arguments: set[bytes] = set()
        self._saved: dict[int, int] = {}
        self._start: int | None = None
        self._rewound: int | None = None
        """The arena's checksum, if nothing has run since it was reset."""
        self._sharing = hardware if kept is None and hardware.with_torch else None
        """What large outputs go back through. A process cannot open its own allocations."""
        self._borrowed: dict[int, int] = {}
        """The address of each lent block, by its index."""
        with self._device():
            if kept is None and arena is not None:
                self._base = hardware.open(arena)
                self._attached.callback(hardware.close, self._base)
            self._attached.callback(hardware.release)
            for index, block in enumerate(job.layout.blocks):
                if block.loan and isinstance(hardware, LendingHardware):
                    self._borrowed[index] = hardware.borrow(block.loan.handle)
            if kept is None and hardware.with_torch and job.switches:
                apply_switches(job.switches, hardware.device)
            if job.fn not in self._runtimes:
                runtime = resolve(job.runtime)(self._unpack(job.fn), hardware.device)
                self._runtimes[job.fn] = runtime, copy.copy(self._kept)
            self._runtime, table = self._runtimes[job.fn]
            self._kept = copy.copy(table)  # What the job's other pickles refer to.
            self._runtime.connect(hardware.stream, functools.partial(hardware.scratch, "kernel"))
            self._arguments = self._unpack(job.call)

    def detach(self) -> bool:
        """Give back the run's memory. Returns whether the worker is fit for another run."""
        with self._device():
            self._calls, self._samplers, self._arguments = {}, {}, None
            self._attached.close()
        # Memory can be borrowed safely only into addresses that have never been used.
        return len(self._loaded) < _MAX_LOADED and not self._borrowed

    def warm_up(self) -> None:
        with self._device():
            self._checksum()  # The first one loads a kernel.

    def flush(self) -> None:
        """Leave nothing in the cache that the caller's own flush could not drive out."""
        with self._device():
            self._hardware.flush(4096)
            self._hardware.synchronize()

    def knows(self, fn: bytes) -> bool:
        return fn in self._runtimes

    def recall(self, launch: bytes) -> tuple[Binary, Mapping[str, float] | None] | None:
        """A binary that needs no compiling, and what `load` gives if that works."""
        with self._device():
            if (binary := self._runtime.recall(*self._open(launch, self._arguments))) is None:
                return None
        try:
            return binary, self.load(launch)
        except Exception:  # Its check meets the same error.
            return binary, None

    def load(self, launch: bytes) -> Mapping[str, float]:
        with self._device():
            self._loaded.add((id(self._runtime), launch))
            return self._runtime.metrics(self._call(launch))

    def launch(self, launch: bytes) -> tuple[bytes, Trace | None]:
        """Run once, on memory that the caller has restored. Returns the outputs that are not in the arena."""
        with self._device():
            if self._job.writes_only_arguments:
                return pack_outputs({}), self._traced(launch, self._checksum())
            args, kwargs, settings = self._open(launch, self._unpack(self._job.call))
            call = self._runtime.bind(args, kwargs, settings)
            seed_all(self._job.seed, self._hardware.device)
            outputs, changed = call_and_watch(call, self._job.names, [*args, *kwargs.values()])
            self._hardware.synchronize()
            if changed:
                self._changes_arguments.add(launch)
            return pack_outputs(outputs, self._kept, self._sharing), None

    def refer(self, reference: bytes, keywords: Collection[str]) -> bytes:
        """Like `launch`, for a Python function's reference, which takes only these of the call's keywords."""
        with self._device():
            args, kwargs = self._unpack(self._job.call)
            call: Callable[[], Any] = functools.partial(
                self._unpack(reference), *args, **{name: kwargs[name] for name in keywords}
            )
            call = self._runtime.bind_reference(call)
            seed_all(self._job.seed, self._hardware.device)
            outputs, _ = call_and_watch(call, self._job.names, [*args, *kwargs.values()])
            self._hardware.synchronize()
            return pack_outputs(outputs, self._kept, self._sharing)

    def repeat(self, launch: bytes, start: int) -> Trace | None:
        """Reset the memory as for a sample, and run once if its checksum is then `start`."""
        with self._device():
            checksum = self._rewound or self._rewind()
            return self._traced(launch, start) if checksum == start else None

    def sample(
        self, launch: bytes, count: int, written: Sequence[int], restored: bool
    ) -> tuple[list[float], bool | None]:
        """Time `count` runs, each from the same memory. `restored` says that the arena is as it should start.

        Also tells whether the runs wrote nothing beyond the `written` blocks, or None if there is no telling.
        """
        hardware, blocks = self._hardware, self._job.layout.blocks
        with self._device():
            if restored:
                if self._saved.keys() != set(written):
                    self._samplers.clear()
                self._saved = {index: hardware.scratch(f"block {index}", blocks[index].size) for index in written}
                for index, saved in self._saved.items():
                    hardware.copy(saved, self._base + blocks[index].offset, blocks[index].size)
                self._start = self._checksum() if self._job.writes_only_arguments else None
            self._rewound = None
            sampler = self._samplers.pop(launch, None) or self._sampler(launch)
            self._samplers[launch] = sampler
            if len(self._samplers) > _MAX_SAMPLERS:
                del self._samplers[next(iter(self._samplers))]
            samples = sampler(count)
            if self._start is None:
                return samples, None
            return samples, self._rewind() == self._start

    def sustain(self, launch: bytes, seconds: float) -> int:
        """Run back to back, with the resets of the last `sample` and nothing else in between."""
        with self._device():
            self._rewound = None
            prepare, started, runs, batch = self._preparer(launch), time.monotonic(), 0, 1
            while batch > 0:
                for _ in range(batch):
                    prepare()()
                self._hardware.synchronize()
                runs, spent_s = runs + batch, time.monotonic() - started
                batch = min(8 * runs, int(runs * (seconds - spent_s) / spent_s))
            return runs

    def _sampler(self, launch: bytes) -> Sampler:
        assert self._job.timer is not None
        return self._job.timer.sampler(self._hardware, self._preparer(launch))

    def _preparer(self, launch: bytes) -> Prepare:
        hardware, call, resets = self._hardware, self._call(launch), self._resets()

        def prepare() -> Callable[[], Any]:
            for reset in resets:
                hardware.copy(*reset)
            if launch in self._changes_arguments:
                return self._runtime.bind(*self._open(launch, self._unpack(self._job.call)))
            return call

        return prepare

    def _resets(self) -> list[tuple[int, int, int]]:
        blocks = self._job.layout.blocks
        return [(self._base + blocks[index].offset, saved, blocks[index].size) for index, saved in self._saved.items()]

    def _rewind(self) -> int | None:
        for reset in self._resets():
            self._hardware.copy(*reset)
        self._rewound = self._checksum()
        return self._rewound

    def _traced(self, launch: bytes, before: int | None) -> Trace | None:
        self._rewound = None
        self._call(launch)()
        self._hardware.synchronize()
        if before is None:
            return None
        after = self._checksum()
        return None if after is None else (before, after)

    def _checksum(self) -> int | None:
        size = self._job.layout.size
        return self._hardware.checksum(self._base, size) if size else None

    def _call(self, launch: bytes) -> Callable[[], Any]:
        if launch not in self._calls:
            self._calls[launch] = self._runtime.bind(*self._open(launch, self._arguments))
        return self._calls[launch]

    def _open(self, launch: bytes, call: Any) -> tuple[Sequence[Any], Mapping[str, Any], Launch]:
        return _opened(self._unpack(launch), call)

    def _unpack(self, data: bytes) -> Any:
        hardware, layout = self._hardware, self._job.layout

        def view(slot: Slot) -> Any:
            block = layout.blocks[slot.block]
            start = self._borrowed[slot.block] if block.loan else self._base + block.offset
            if not hardware.with_torch:
                return _pointer(start, slot)
            if self._own_view is not None:
                return self._own_view(slot)
            array = slot.view(hardware.tensor(start, block.size))
            if block.loan is None:
                return array
            from ..internals.read_only import ReadOnly

            return ReadOnly(array, block.loan.names)

        return unpack(data, view, self._kept, with_torch=not self._job.torch_free or hardware.with_torch)

    @contextlib.contextmanager
    def _device(self) -> Iterator[None]:
        with self._hardware.current():
            try:
                yield
            except Exception:
                # After an illegal access every call fails. This turns such an error into the crash that it is.
                self._hardware.synchronize()
                raise
