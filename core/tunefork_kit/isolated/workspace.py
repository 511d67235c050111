"""What all the parts of one isolated bench share: the call as workers get it, and the copies of its arguments."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

import attrs

from tunefork._errors import Unrepeatable
from tunefork._model.config import Config
from tunefork._model.contracts import Feed
from tunefork._model.hardware import Hardware, Timer
from tunefork._model.problem import Adapter, Problem
from tunefork._plugins.registry import installed
from tunefork._system.slices import slices

from ..arguments import loans
from ..arguments.arena import Arena
from ..arguments.packed_call import PackedCall
from ..arguments.randomness import Randomness
from ..arguments.reach import follow, marked
from ..arguments.torch_settings import torch_switches
from ..checks.observer import wanted_outputs
from ..lending import LendingHardware
from ..measure.timers import UserTimer
from ..processes.device_lock import DeviceLock
from ..resolve import resolve
from .hooks import Hooks
from .in_worker import Job, obstacle_of


@attrs.frozen(kw_only=True)
class Options:
    """A provider's choices for one bench. `HardwareProvider` documents those that are its own options."""

    isolate: bool = True
    compilers: int = 1
    """The most compile processes."""
    cut: bool = False
    linger_s: float = 0.0
    shared_as: str | None = None
    """The name under which the processes of a host take turns on the device."""

    @property
    def has_spare_cores(self) -> bool:
        """Whether the caller and the timing worker can each keep a core busy while the other works."""
        return self.compilers >= 4


class Workspace:
    """One problem, packed for workers. `open_bench` makes it, and it lasts until the bench closes its `cleanup`.

    Making it starts no process and takes no device memory. The arena is made when it is first used, which is
    mostly after the first compiles have started.
    """

    def __init__(self, problem: Problem, feed: Feed, hardware: type[Hardware], timer: Timer, options: Options) -> None:
        self.problem, self.feed, self.hardware, self.timer, self.options = problem, feed, hardware, timer, options
        self.randomness = Randomness()
        with self.randomness.apart():
            program = self.program = problem.adapter.program(problem)
        self.hooked = program.set_up is not None or program.around is not None
        """Whether the program has steps that run in the caller's process at every launch."""
        thorough = problem.whole_storages or not options.isolate
        self.reach = follow(problem, program.makes_pointers, hardware, thorough=thorough)
        # A kernel reaches only the memory that it is given. A Python function could change anything in this process.
        self.confined = options.isolate and not (program.writes_only_arguments or program.by_address)
        """Whether candidates must never run in the caller's process."""
        self.reference_in_worker = self.confined and not program.torch_free
        """Whether the reference is confined too. It takes tensors, so it cannot run in a worker that has no torch."""
        self.packed_call = self._pack()
        self.obstacle = obstacle_of(program, self.packed_call)
        """Why no worker can unpack the call, or None."""
        if issubclass(hardware, LendingHardware) and self._may_lend():
            self._lend(hardware(problem.device, True))
        self.wanted_outputs = wanted_outputs(problem, self.packed_call.slots)
        self.job = Job.of(program, self.packed_call, timer, problem.seed, torch_switches(problem.device))
        if self.reference_in_worker and self.job.with_torch and not program.compiled and problem.device.kind != "cpu":
            watchers = tuple(filter(None, (adapter.launch_watcher for adapter in installed(Adapter).values())))
            preload = tuple(filter(None, (resolve(path)(problem.device).preload() for path in watchers)))
            self.job = attrs.evolve(self.job, watchers=watchers, watchers_preload=preload)
        self.launches: dict[Config, bytes] = {}
        """The packed launch of each config that has been built."""
        self.turns = DeviceLock(options.shared_as if program.takes_turns else None, 2 * problem.timeout_s)
        self.cleanup = contextlib.ExitStack()

    @functools.cached_property
    def arena(self) -> Arena:
        arena = Arena(self.hardware, self.problem.device, self.packed_call, self.reach.words)
        self.cleanup.callback(arena.close)
        return arena

    @property
    def arena_address(self) -> int | None:
        """Where the arena lies, if it has been made. Asking does not make it."""
        return self.arena.address if "arena" in vars(self) else None

    @functools.cached_property
    def hooks(self) -> Hooks:
        return Hooks(self.program, self.packed_call, self.arena)

    @contextlib.contextmanager
    def around(self, config: Config) -> Iterator[None]:
        """Run the program's steps before and after the block, if it has any."""
        with contextlib.ExitStack() as stack:
            if self.hooked:
                stack.enter_context(slices.unbroken())
                stack.enter_context(self.randomness.apart())
                stack.enter_context(self.hooks.around(self.completed(config)))
            yield

    def completed(self, config: Config) -> Config:
        """The config with the arguments that heuristics derive from it."""
        return Config({**config, **self.feed.derived(config)})

    def _may_lend(self) -> bool:
        """Whether some argument is large, and nothing but a worker will run on the arguments."""
        program, blocks = self.program, self.packed_call.layout.blocks
        is_guarded = program.writes is not None if program.compiled else not program.by_address
        if not is_guarded or all(block.size < loans.MIN_LENT_BYTES for block in blocks):
            return False
        refers_here = self.problem.reference is not None and not self.reference_in_worker
        runs_here = self.hooked or self.obstacle or self.reach.words or isinstance(self.timer, UserTimer)
        return self.options.isolate and not (refers_here or runs_here)

    def _lend(self, hardware: LendingHardware) -> None:
        call, needed = self.packed_call, set(self.problem.own_arrays)
        if not self.program.compiled:  # A function gets a `ReadOnly`, which can stand for no other array.
            needed |= {name for name, slot in call.slots.items() if not slot.is_plain_tensor}
        with hardware.current():
            call.layout = loans.with_loans(call.layout, call.slots, needed, hardware)

    def _pack(self) -> PackedCall:
        problem, program = self.problem, self.program
        if self.reach.numbers:
            args, kwargs = marked((problem.args, dict(problem.kwargs)), self.reach.numbers)
            problem = attrs.evolve(problem, args=args, kwargs=kwargs)
        others = {**self.reach.tensors, **program.buffers()}
        packed_call = PackedCall(problem, program.fn, program.by_address, others, self.reference_in_worker)
        if packed_call.refusal and not program.self_contained:
            raise Unrepeatable(packed_call.refusal)
        return packed_call
