"""Runs configs in the timing worker, each from the memory that the caller's arguments had."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from tunefork._model.arrays import find_arrays
from tunefork._model.config import Config
from tunefork._model.program import Binary
from tunefork._system.internals.torch_state import end_thread_pool
from tunefork._system.slices import slices

from ..arguments.packed_call import Arguments
from ..arguments.returned import unpack_outputs
from ..checks.observer import Run
from ..checks.outputs import RETURN, Trace
from ..failure import Abandoned, Failure
from ..processes.worker import Meanwhile
from .timing_worker import TimingWorker
from .worker_state import WorkerState
from .workspace import Workspace

# Once the budget is spent, a running candidate gets this long to finish.
_GRACE_S = 2.0
# On data other than the call's, a run may take this long, and so many times as long as the slowest so far.
_OTHER_DATA_S, _TIMES_THE_SLOWEST = 5.0, 20


class Launcher:
    """Loads, launches and times configs. A `WorkerBench` makes one, and keeps it for the run.

    It alone keeps track of whether memory is clean, so whatever else writes to the arena must get its arguments
    from `fresh_call`, come after `hand_over`, or go on to `launch`.
    """

    def __init__(self, workspace: Workspace, service: str | None = None) -> None:
        self._workspace, options = workspace, workspace.options
        worker = self.worker = TimingWorker(
            workspace.hardware,
            workspace.problem.device,
            workspace.job,
            workspace.packed_call,
            eager=options.has_spare_cores,
            confined=workspace.confined,
            service=service,
        )
        if workspace.obstacle or not options.isolate:
            worker.go_local(workspace.obstacle or "isolate=false", warn=options.isolate)
        elif workspace.reach.words:
            worker.go_local("a table of addresses is right in only one process", warn=False)
        self._state = WorkerState(lambda: worker.generation)
        self._timeout_s = workspace.problem.timeout_s
        self._launch_s: dict[Config, float] = {}
        self._slowest_s = 0.0
        self._metrics: dict[Config, Mapping[str, float]] = {}
        self._failed_samples: Counter[Config] = Counter()
        self._may_abandon = workspace.problem.check != "bits"  # There, any run may be the one whose bits count.
        self._timed_any = False
        self.returned_bytes = 0
        """The size of the arrays that the latest launch returned."""

    def ready(self) -> None:
        """Wait for a worker that has the run's function and memory."""
        self.worker.ready(self._watch)

    def warm_up(self) -> None:
        """Have the worker do its own slow first steps now, while the compiles run."""
        self.ready()
        with contextlib.suppress(Failure):
            self.worker.call("warm_up", timeout_s=None, watch=self._watch)

    def recall(self, config: Config) -> Binary | None:
        """The config's binary, if the worker can get it without compiling. The worker then loads it too."""
        if not self.worker.has_runner:  # The reference's worker has been closed, and the next one holds nothing.
            return None
        self.ready()  # An earlier config may have crashed it.
        found: tuple[Binary, Mapping[str, float] | None] | None = self._call("recall", config, timeout_s=None)
        if found is None:
            return None
        binary, metrics = found
        if metrics is not None:
            self._metrics[config] = metrics
            self._state.mark_loaded(config)
        return binary

    def load(self, config: Config) -> None:
        self.ready()
        if not self._state.is_loaded(config):
            self._metrics[config] = self._call("load", config, timeout_s=None)
            self._state.mark_loaded(config)

    def launch(self, config: Config) -> Run:
        """Run once, on memory that the caller has just restored."""
        workspace = self._workspace
        self._state.mark_dirty()
        with workspace.around(config):
            self.load(config)
            workspace.arena.synchronize()
            started = slices.clock()
            outputs, trace = self._call("launch", config, timeout_s=self._timeout_s)
        self._has_run(config, started)
        try:
            with workspace.arena.current() as hardware:
                values = unpack_outputs(outputs, workspace.packed_call.kept, hardware)
        except Exception as error:
            raise Failure("launch_error", f"its outputs could not be read: {error}") from None
        returned = find_arrays([values.get(RETURN)])
        self.returned_bytes = sum(math.prod(each.shape) * getattr(each.dtype, "itemsize", 0) for each in returned)
        return Run(values, trace)

    def set_up(self, config: Config) -> None:
        """Run only the steps around a launch, on memory that the caller has just restored."""
        self._state.mark_dirty()
        with self._workspace.around(config):
            self._workspace.arena.synchronize()

    def repeat(self, config: Config, known: Mapping[Trace, object]) -> Run | None:
        """Run once from where the last `known` run started. None if the worker cannot restore that by itself."""
        if self._workspace.hooked:  # Its hooks must surround the load too, as that is where a launch may fail.
            return None
        self.load(config)
        if not self._state.is_clean():
            return None
        self._state.mark_dirty()
        started = slices.clock()
        start_checksum, _ = list(known)[-1]
        trace = self._call("repeat", config, start_checksum, timeout_s=self._timeout_s)
        if trace is None:
            return None
        self._has_run(config, started)
        if trace in known:  # A known run wrote nothing that the worker does not reset.
            self._state.mark_clean()
        return Run({}, trace)

    def sample(
        self, config: Config, count: int, written_blocks: Collection[int], meanwhile: Meanwhile = None
    ) -> Sequence[float]:
        """Time a loaded config, with the cost of its hooks. The worker resets `written_blocks` before each run."""
        workspace = self._workspace
        if not workspace.hooked:
            return self._sample(config, count, written_blocks, meanwhile)
        self._state.mark_dirty()  # Each config's hooks may leave memory in another state.
        with workspace.randomness.apart(timed=True):
            cost_us = workspace.hooks.cost_us(workspace.completed(config))
        return [sample + cost_us for sample in self._sample(config, count, written_blocks)]

    def run_by(self, method: str, config: Config) -> Any:
        """Have a method of the worker's service run a config once, warm and on restored memory."""
        self._warm(config)
        self._state.mark_dirty()
        self._workspace.arena.copies.restore()
        self._workspace.arena.synchronize()
        return self._call(method, config, timeout_s=self._timeout_s)

    def sustain(self, config: Config, seconds: float, written_blocks: Collection[int]) -> int:
        """Run a loaded config back to back for so long. Returns the runs made."""
        if self._workspace.hooked or not self._state.is_clean():
            self._state.mark_dirty()
            self._sample(config, 1, written_blocks)  # It sets up the resets.
        with slices.unbroken():
            runs: int = self._call("sustain", config, seconds, timeout_s=self._timeout_s + 2 * seconds)
        return runs

    def fresh_call(self) -> Arguments:
        """The restored copies of the arguments, for code that runs in this process."""
        self._state.mark_dirty()
        self._workspace.arena.copies.restore()
        return self._workspace.hooks.call()

    def mark_dirty(self) -> None:
        """Something else is about to write to the arena."""
        self._state.mark_dirty()

    def for_reference(self) -> TimingWorker:
        """The worker, after making sure that no candidate has left anything in it."""
        if self._launch_s:
            self.worker.close(0)
        return self.worker

    @contextlib.contextmanager
    def impatient(self) -> Iterator[None]:
        """Cut runs early. On other data than the call's, a kernel may wait for ever, as for a flag that is not zero."""
        usual_s = self._timeout_s
        self._timeout_s = min(usual_s, _OTHER_DATA_S + _TIMES_THE_SLOWEST * self._slowest_s)
        try:
            yield
        finally:
            self._timeout_s = usual_s

    def hand_over(self) -> None:
        """Let this process time something on the arena. The worker first leaves nothing of its own in the cache."""
        self._state.mark_dirty()
        with contextlib.suppress(Failure):
            self.worker.call("flush", timeout_s=None, watch=None)

    def metrics(self, config: Config) -> Mapping[str, float]:
        metrics = dict(self._metrics.get(config, {}))
        if self._failed_samples[config]:
            metrics["failed_samples"] = self._failed_samples[config]
        return metrics

    def end_search(self) -> None:
        """From now on, a spent budget abandons no run."""
        self._may_abandon = False

    def _sample(
        self, config: Config, count: int, written_blocks: Collection[int], meanwhile: Meanwhile = None
    ) -> Sequence[float]:
        workspace, copies = self._workspace, self._workspace.arena.copies
        self._warm(config)
        restored = not self._state.is_clean()
        if restored:
            copies.restore()
            with workspace.around(config):
                pass
            workspace.arena.synchronize()
        if workspace.problem.device.kind == "cpu" and self.worker.is_isolated:
            end_thread_pool()  # After a comparison, its threads would spin on the cores that the worker needs.
        self._state.mark_dirty()
        # A timer may make a hundred calls for one sample, but only of a fast kernel.
        timeout_s = self._timeout_s + 10 * count * self._launch_s[config]
        taken: tuple[list[float], bool | None] = self._call(
            "sample", config, count, sorted(written_blocks), restored, timeout_s=timeout_s, meanwhile=meanwhile
        )
        samples, contained = taken
        if not contained:  # A stray write may come in only some runs, and must not be blamed on the next config.
            overrun = copies.overrun()
            if overrun and workspace.problem.check is not False:
                raise Failure("wrong", f"it writes out of bounds, {overrun}")
        if contained is not False:
            self._state.mark_clean()
        self._timed_any = True
        self._failed_samples[config] += count - len(samples)
        return samples

    def _warm(self, config: Config) -> None:
        """A new worker has not run it yet, and a first run may be slow: it may tune a function that it calls."""
        if not self._state.is_warm(config):
            self._workspace.arena.copies.restore()
            self.launch(config)

    def _has_run(self, config: Config, started: float) -> None:
        self._launch_s[config] = slices.clock() - started
        self._slowest_s = max(self._slowest_s, self._launch_s[config])
        self._state.mark_warm(config)

    def _call(
        self, method: str, config: Config, *args: object, timeout_s: float | None, meanwhile: Meanwhile = None
    ) -> Any:
        launch = self._workspace.launches[config]
        return self.worker.call(method, launch, *args, timeout_s=timeout_s, watch=self._watch, meanwhile=meanwhile)

    def _watch(self, waited_s: float) -> None:
        """Give up on a slow call to the worker if the budget is spent and some config already has a time."""
        if self._may_abandon and self._timed_any and waited_s > _GRACE_S and self._workspace.feed.time_left_s == 0:
            raise Abandoned
