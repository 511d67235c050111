"""The services of an op's workers: the timing worker, the scout, and those of the compile pool."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from tunefork._model.device import Device
from tunefork._model.hardware import Sampler
from tunefork._model.program import Binary, Launch, Runtime

from ...arguments.loans import refuse_writes
from ...arguments.randomness import seed_all
from ...checks.outputs import Trace
from ...processes.device_lock import leave_turns_to_owner
from ...resolve import resolve
from ...watcher import LaunchWatcher, Sighting
from ..in_worker import Job
from ..timing_worker import CopyRunner

if TYPE_CHECKING:
    from .guard import Guard

# A loop that ends on a kernel's output by some way that the guard cannot see would never end in a dry run.
_MAX_LAUNCHES = 1000
_MAX_REPORTED = 8
# The device waits at most this long for the host to queue one call, and for the vetting of its launches besides.
_MAX_LEAD_US = 2000.0
_FLUSH_BYTES = 256 << 20


@attrs.frozen
class Missing:
    """A launch whose binary the cache lacks."""

    name: str
    runtime: str
    launch: bytes
    is_needed: bool


@attrs.define
class DryRun:
    """What the scout found for one config. A launch's code is known by a *key*, which is a digest of its source."""

    launches: int = 0
    left_out: int = 0
    missing: dict[str, Missing] = attrs.Factory(dict)
    binaries: dict[str, str] = attrs.Factory(dict)
    """The digests of the binaries that the cache has."""
    order: list[tuple[str, str]] = attrs.Factory(list)
    """Each launch's key, and its grid and arguments as text."""
    passed: set[str] = attrs.Factory(set)
    """The tunables that a launch got as options, under their own names."""
    has_ended: bool = False
    """Whether the function ran to its end, so that these are all of its launches."""


class OpRunner(CopyRunner):
    """The timing worker of a function that may launch kernels. Timed runs are watched only if a block is lent."""

    def attach(self, job: Job, *args: Any, **kwargs: Any) -> None:
        super().attach(job, *args, **kwargs)
        self._watchers: list[LaunchWatcher] = [resolve(path)(self._hardware.device) for path in job.watchers]
        self._has_launched = self._is_op = False
        self._vetting_s = 0.0
        """The host's time spent on finding out whether launches write to a lent block. No real call pays it."""
        if job.layout.lent:  # All other watching lies within this.
            self._attached.enter_context(self._watching(lambda watcher, sighting: self._let_in(sighting)))

    def become_op(self) -> None:
        """From now on the owner holds the device's turn during each run, and only the device's time counts."""
        self._is_op = True
        leave_turns_to_owner()

    def warm_up(self) -> None:
        with self._device():
            for watcher in self._watchers:
                watcher.warm_up()

    def launch(self, launch: bytes) -> tuple[bytes, Trace | None]:
        def hear(watcher: LaunchWatcher, sighting: Sighting) -> Any:
            self._has_launched = True
            return sighting.run()

        try:
            with self._watching(hear):
                return super().launch(launch)
        except Exception as error:
            if (failure := next(filter(None, (watcher.failure(error) for watcher in self._watchers)), None)) is None:
                raise
            raise failure from None

    def has_launched(self) -> bool:
        """Whether any run so far has launched a kernel."""
        return self._has_launched

    def break_down(self, launch: bytes) -> dict[str, float]:
        """Run once, on memory that the caller has restored, and time each launch. Gives each kernel's figures."""
        hardware, kernels = self._hardware, dict[str, dict[str, float]]()

        def hear(watcher: LaunchWatcher, sighting: Sighting) -> Any:
            launched: list[Any] = []
            (time_us,) = hardware.spans_us(lambda: lambda: launched.append(sighting.run()), 1)
            figures = kernels.setdefault(sighting.name, {"time_us": 0.0})
            figures["time_us"] += time_us
            for name, value in watcher.metrics(launched[0]).items():
                figures[name] = max(value, figures.get(name, value))
            return launched[0]

        with self._device():
            call = self._fresh(launch)[0]
            if hardware.cold_by_default:
                hardware.flush(_FLUSH_BYTES)
            with self._watching(hear), self._leading(_MAX_LEAD_US if self._job.layout.lent else 0.0):
                call()
            hardware.synchronize()
        longest = sorted(kernels, key=lambda name: -kernels[name]["time_us"])[:_MAX_REPORTED]
        return {f"{name}.{figure}": value for name in longest for figure, value in kernels[name].items()}

    def _sampler(self, launch: bytes) -> Sampler:
        """For an op under the timer `events`, one that gives the host a head start of what a call takes it."""
        if not self._is_op or getattr(self._job.timer, "name", None) != "events":
            return super()._sampler(launch)
        call, started, self._vetting_s = self._preparer(launch)(), time.perf_counter(), 0.0
        with contextlib.suppress(Exception):  # The samples meet the same error.
            call()
        own_us = 1e6 * (time.perf_counter() - started - self._vetting_s)
        lead_us = min(_MAX_LEAD_US, own_us) + 2e6 * self._vetting_s  # Twice, as it varies by more than a kernel takes.
        with self._leading(lead_us):  # A timer times a few calls to find out which streams they use.
            sample = super()._sampler(launch)
        return self._leading(lead_us)(sample)

    @contextlib.contextmanager
    def _leading(self, lead_us: float) -> Iterator[None]:
        self._hardware.lead_us = lead_us
        try:
            yield
        finally:
            self._hardware.lead_us = 0.0

    def _fresh(self, launch: bytes) -> tuple[Callable[[], Any], Mapping[str, Any]]:
        """The config's call on arguments that no run has had, and the config."""
        args, kwargs, settings = self._open(launch, self._unpack(self._job.call))
        call = self._runtime.bind(args, kwargs, settings)
        seed_all(self._job.seed, self._hardware.device)
        return call, settings.kwargs

    def _let_in(self, sighting: Sighting) -> Any:
        """Make a launch, with the addresses of the lent blocks, unless it may write to one."""
        from ...internals.read_only import ReadOnly

        with ReadOnly.opened():
            started = time.perf_counter()
            refuse_writes(sighting.writes(), self._job.layout, self._borrowed)
            self._vetting_s += time.perf_counter() - started
            return sighting.run()

    @contextlib.contextmanager
    def _watching(self, hear: Callable[[LaunchWatcher, Sighting], Any], dry: bool = False) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for watcher in self._watchers:
                stack.enter_context(watcher.watching(functools.partial(hear, watcher), dry))
            yield


class DryRunner(OpRunner):
    """The scout. A dry run may leave anything in the function's globals, so nothing is checked or timed here."""

    def dry_run(self, launch: bytes, is_live: bool) -> DryRun:
        """Run on restored memory. If it `is_live`, launches are made up to the first whose binary is missing."""
        from .guard import Guard, Stop

        found, guard = DryRun(), Guard()
        with self._device():
            call, config = self._fresh(launch)
            hear = functools.partial(_hear, found, guard, config, is_live)
            # The config's real run meets any error that is its own.
            with contextlib.suppress(Exception, Stop), self._watching(hear, dry=True), guard:
                call()
                found.has_ended = True
            self._hardware.synchronize()
        if (torch := sys.modules["torch"]).cuda.is_initialized():
            torch.cuda.empty_cache()  # The timing worker needs that memory for the same temporaries.
        return found


def _hear(
    found: DryRun, guard: Guard, config: Mapping[str, Any], is_live: bool, watcher: LaunchWatcher, sighting: Sighting
) -> Any:
    """Note one launch of a dry run, and make it if it can be made and all before it were."""
    from .guard import Stop

    found.launches += 1
    if found.launches > _MAX_LAUNCHES:
        raise Stop
    guard.is_armed = False  # Lowering looks at tensors too.
    try:
        launch, arguments = sighting.lower()
        key = hashlib.sha256(packed := _pickled(launch)).hexdigest()
        found.order.append((key, arguments))
        found.passed.update(name for name in config.keys() & sighting.options if sighting.options[name] is config[name])
        if (binary := _runtime(watcher.runtime, watcher.device).recall((), {}, launch)) is None:
            found.missing[key] = Missing(sighting.name, watcher.runtime, packed, sighting.is_needed)
        else:
            found.binaries[key] = binary.digest
            if is_live and not found.left_out:
                return sighting.run()
        found.left_out += 1
        return None
    finally:
        guard.is_armed = bool(found.left_out)


class LaunchCompiler:
    """A worker of an op's pool. It fills the cache that copies of the user's code read."""

    def __init__(self, runtime: str, device: Device, environment: Mapping[str, str]) -> None:
        os.environ.update(environment)
        self._runtime = _runtime(runtime, device)

    def start(self) -> None:
        """Nothing is left to do once the worker exists."""

    def compile(self, launch: bytes) -> Binary:
        return self._runtime.compile((), {}, pickle.loads(launch))

    def anticipate(self, launch: bytes) -> None:
        self._runtime.anticipate((), {}, pickle.loads(launch))


@functools.cache
def _runtime(path: str, device: Device) -> Runtime:
    runtime: Runtime = resolve(path)(None, device)
    return runtime


def _pickled(launch: Launch) -> bytes:
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.fast = True  # Without the memo, equal launches give equal bytes.
    pickler.dump(launch)
    return file.getvalue()
