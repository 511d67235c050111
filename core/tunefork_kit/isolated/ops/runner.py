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
from tunefork._model.program import Binary, Launch, Runtime

from ...arguments.randomness import seed_all
from ...checks.outputs import Trace
from ...processes.device_lock import leave_turns_to_owner
from ...resolve import resolve
from ...scout import Scout, Sighting
from ..in_worker import Job
from ..timing_worker import CopyRunner

if TYPE_CHECKING:
    from .steps import Steps

# A loop that ends on a kernel's output by some way that `Steps` cannot see would never end in a dry run.
_MAX_LAUNCHES = 1000
_MAX_REPORTED = 8
# The device waits at most this long for the host to queue one call.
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
    order: list[str] = attrs.Factory(list)
    """The key of each launch."""
    has_ended: bool = False
    """Whether the function ran to its end, so that these are all of its launches."""
    steps: str | None = None
    """A digest of all else that it asked of the device, if that could be seen."""


class OpRunner(CopyRunner):
    """The timing worker of a function that may launch kernels. Timed runs are not watched."""

    def attach(self, job: Job, *args: Any, **kwargs: Any) -> None:
        leave_turns_to_owner()
        super().attach(job, *args, **kwargs)
        self._scouts: list[Scout] = [resolve(path)(self._hardware.device) for path in job.scouts]
        self._has_launched = False
        self._lead_us: dict[bytes, float] = {}

    def warm_up(self) -> None:
        with self._device():
            for scout in self._scouts:
                scout.warm_up()

    def launch(self, launch: bytes) -> tuple[bytes, Trace | None]:
        def hear(scout: Scout, sighting: Sighting) -> Any:
            self._has_launched = True
            return sighting.run()

        try:
            with self._watching(hear):
                return super().launch(launch)
        except Exception as error:
            if (failure := next(filter(None, (scout.failure(error) for scout in self._scouts)), None)) is None:
                raise
            raise failure from None

    def has_launched(self) -> bool:
        """Whether any run so far has launched a kernel."""
        return self._has_launched

    def break_down(self, launch: bytes) -> dict[str, float]:
        """Run once, on memory that the caller has restored, and time each launch. Gives each kernel's figures."""
        hardware, kernels, waited_s = self._hardware, dict[str, dict[str, float]](), 0.0

        def hear(scout: Scout, sighting: Sighting) -> Any:
            nonlocal waited_s
            ended: list[tuple[Any, float]] = []

            def run() -> None:
                started = time.perf_counter()
                ended.append((sighting.run(), time.perf_counter() - started))

            started = time.perf_counter()
            (time_us,) = hardware.spans_us(lambda: run, 1)
            ((launched, host_s),) = ended
            figures = kernels.setdefault(sighting.name, {"time_us": 0.0})
            figures["time_us"] += time_us
            for name, value in scout.metrics(launched).items():
                figures[name] = max(value, figures.get(name, value))
            waited_s += time.perf_counter() - started - host_s
            return launched

        with self._device():
            call = self._fresh(launch)[0]
            if hardware.cold_by_default:
                hardware.flush(_FLUSH_BYTES)
            hardware.lead_us, started = 0.0, time.perf_counter()
            with self._watching(hear):
                call()
            self._lead_us[launch] = min(_MAX_LEAD_US, 1e6 * (time.perf_counter() - started - waited_s))
            hardware.synchronize()
        longest = sorted(kernels, key=lambda name: -kernels[name]["time_us"])[:_MAX_REPORTED]
        return {f"{name}.{figure}": value for name in longest for figure, value in kernels[name].items()}

    def sample(self, launch: bytes, *args: Any, **kwargs: Any) -> tuple[list[float], bool | None]:
        self._hardware.lead_us = self._lead_us.get(launch, 0.0)
        return super().sample(launch, *args, **kwargs)

    def _fresh(self, launch: bytes) -> tuple[Callable[[], Any], list[Any]]:
        """The config's call on arguments that no run has had, and those."""
        args, kwargs, settings = self._open(launch, self._unpack(self._job.call))
        call = self._runtime.bind(args, kwargs, settings)
        seed_all(self._job.seed, self._hardware.device)
        return call, [*args, *kwargs.values()]

    @contextlib.contextmanager
    def _watching(self, hear: Callable[[Scout, Sighting], Any], dry: bool = False) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for scout in self._scouts:
                stack.enter_context(scout.watching(functools.partial(hear, scout), dry))
            yield


class DryRunner(OpRunner):
    """The scout. A dry run may leave anything in the function's globals, so nothing is checked or timed here."""

    def dry_run(self, launch: bytes, is_live: bool) -> DryRun:
        """Run on restored memory. If it `is_live`, launches are made up to the first whose binary is missing."""
        from .steps import Steps, Stop

        found = DryRun()
        with self._device():
            call, arguments = self._fresh(launch)
            steps = Steps(arguments)
            hear = functools.partial(self._hear, found, steps, is_live)
            # The config's real run meets any error that is its own.
            with contextlib.suppress(Exception, Stop), self._watching(hear, dry=True), steps.followed():
                returned = call()
                with steps.paused():
                    steps.add("return", returned)
                found.has_ended = True
            self._hardware.synchronize()
        if found.has_ended and steps.is_complete:
            found.steps = hashlib.sha256(repr(steps.taken).encode()).hexdigest()
        if (torch := sys.modules["torch"]).cuda.is_initialized():
            torch.cuda.empty_cache()  # The timing worker needs that memory for the same temporaries.
        return found

    def _hear(self, found: DryRun, steps: Steps, is_live: bool, scout: Scout, sighting: Sighting) -> Any:
        from .steps import Stop

        with steps.paused():
            found.launches += 1
            if found.launches > _MAX_LAUNCHES:
                raise Stop
            launch, values = sighting.lower()
            key = hashlib.sha256(packed := _pickled(launch)).hexdigest()
            found.order.append(key)
            steps.add("launch", values)
            if (binary := _runtime(scout.runtime, scout.device).recall((), {}, launch)) is None:
                found.missing[key] = Missing(sighting.name, scout.runtime, packed, sighting.is_needed)
            else:
                found.binaries[key] = binary.digest
                if is_live and not steps.has_left_out:
                    return sighting.run()
            found.left_out += 1
            steps.has_left_out = True
            return None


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
