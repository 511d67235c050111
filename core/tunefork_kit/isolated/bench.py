"""The bench behind the `cuda` and `cpu` providers. Workers compile and launch; this process judges the outputs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from tunefork._model.config import Config
from tunefork._model.result import FAULTY, Findings
from tunefork._system.slices import slices

from ..arguments.arena import NoMemory
from ..arguments.loans import refuse_writes
from ..bench import Bench, Build
from ..checks.checker import Checker
from ..checks.compare import load_comparison_kernels
from ..checks.observer import Candidate, Observer
from ..checks.tolerance import Tolerance
from ..failure import Failure
from .ceilings import measure_ceilings
from .compiles import Compiles
from .launcher import Launcher
from .order import Order
from .reference import run_reference, time_peer
from .workspace import Workspace


class WorkerBench(Bench):
    """Joins the compiles, the launcher and the judge of one run. `open_bench` makes it, and `measure` closes it.

    Its methods stand in the order in which a run first calls them.
    """

    def __init__(self, workspace: Workspace, service: str | None = None) -> None:
        self._workspace = workspace
        self._launcher = Launcher(workspace, service)
        self._compiles = Compiles(workspace, self._launcher.fresh_call, self._launcher)
        self.width = self._compiles.width
        self._tolerance = _tolerance_of(workspace, self._compiles.has_pool)
        self._checker: Checker | None = None
        self._order = Order(workspace.problem)
        self._notes: list[str] = []
        self._ceilings: dict[str, Any] = {}
        self._errors: list[str | None] = []
        """For each config that was checked: why it gave no answer, or None."""

    def begin(self) -> None:
        """Start the worker and the warm-up, which then run beside the strategy's first proposals."""
        if self._launcher.worker.is_isolated:
            self._launcher.worker.begin()
        self._compiles.begin()

    def effort(self, config: Config) -> float:
        return self._compiles.effort(config)

    def build(self, config: Config, derived: Mapping[str, Any]) -> Build:
        build = self._compiles.build(config, derived)
        self._order.add(config, build)
        return build

    def further_build(self, config: Config) -> Build | None:
        if (build := self._compiles.further_build(config)) is not None:
            self._order.add(config, build)
        return build

    def prepares(self, configs: Sequence[Config]) -> bool:
        return self._compiles.prepares(configs)

    def start(self) -> None:
        workspace, problem = self._workspace, self._workspace.problem
        self._launcher.worker.share(workspace.arena)
        self._observer = Observer(problem, workspace.arena.copies, workspace.wanted_outputs)
        if problem.check is not False:
            self._checker = Checker(self._observer, self._refer, workspace.program.clobbered, workspace.program.zeroed)
        self._load_comparison_kernels()
        self._compiles.await_anticipated()

    def check(self, config: Config) -> None:
        try:
            self._check(config)
        except Failure as failure:
            self._errors.append(None if failure.status in FAULTY else failure.message)
            raise
        self._errors.append(None)

    def sample(self, config: Config, count: int) -> Sequence[float]:
        self._launcher.load(config)
        with self._workspace.turns.take():
            return self._launcher.sample(config, count, self._observer.written_blocks, self._compiles.prepare_next)

    def sustain(self, config: Config, seconds: float) -> int:
        self._launcher.load(config)
        with self._workspace.turns.take():
            return self._launcher.sustain(config, seconds, self._observer.written_blocks)

    def dissenters(self) -> Mapping[Config, str]:
        return self._checker.dissenters() if self._checker else {}

    def trusted(self, config: Config) -> bool:
        return self._checker is None or self._checker.trusted(config)

    def findings(self) -> Findings:
        program = self._workspace.program
        judged = self._checker.findings() if self._checker else Findings()
        notes = [note for note in (program.note, self._launcher.worker.obstacle) if note]
        hooked, idle = program.set_up is not None, judged.idle or self._compiles.are_all_empty
        found = attrs.evolve(judged, hooked=hooked, idle=idle, notes=(*notes, *judged.notes, *self._notes))
        # A function that writes to an argument mostly returns that very array.
        is_in_place = hasattr(self, "_observer") and self._observer.written
        tensor_bytes = self._workspace.packed_call.array_bytes + (0 if is_in_place else self._launcher.returned_bytes)
        return attrs.evolve(found, tensor_bytes=tensor_bytes or None, **self._ceilings)

    def metrics(self, config: Config) -> Mapping[str, float]:
        return self._launcher.metrics(config)

    def end_search(self) -> None:
        self._launcher.end_search()
        self._compiles.stop()
        if (lent := self._workspace.job.layout.lent) and self._errors and None not in self._errors:
            raise NoMemory(f"no memory for a copy of {lent}, and no config runs without one: {self._errors[0]}")
        if self._workspace.program.around is not None:
            # The step around a launch hears of a config that did not compile, as it does of one that did not run.
            for config, failure in self._compiles.failures():
                with contextlib.suppress(Failure), self._workspace.around(config):
                    raise failure
        if self._checker is not None:
            with self._workspace.turns.take(), self._launcher.impatient():
                self._checker.conclude()
        self._measure_ceilings()

    def confirm(self, config: Config, runs: int) -> None:
        if self._checker is not None:
            with self._workspace.turns.take():
                self._checker.confirm(self._candidate(config), runs)

    def time_peer(self) -> float | None:
        workspace = self._workspace
        if workspace.problem.peer is None or workspace.job.layout.lent:
            return None
        self._launcher.hand_over()
        try:
            return time_peer(workspace.problem.peer, workspace.packed_call, workspace.arena, workspace.timer)
        except Exception as error:
            self._notes.append(f"PyTorch's version could not be timed: {Failure.of('launch_error', error)}")
            return None

    def close(self) -> None:
        with self._workspace.cleanup:
            self._compiles.close()
            self._checker = None  # It holds tensors, which must go before the arena does.
            self._launcher.worker.close(self._workspace.options.linger_s)

    def _load_comparison_kernels(self) -> None:
        problem = self._workspace.problem
        if problem.check is not False and problem.device.kind != "cpu":
            dtypes = frozenset(slot.dtype for slot in self._workspace.packed_call.slots.values())
            load_comparison_kernels(dtypes, problem.device.place)

    def _check(self, config: Config) -> None:
        workspace = self._workspace
        if workspace.job.layout.lent and workspace.program.writes is not None:
            refuse_writes(workspace.program.writes(workspace.completed(config)), workspace.job.layout)
        self._launcher.ready()
        with workspace.turns.take():
            if self._checker is None:
                self._observer.observe(self._candidate(config))
            else:
                self._checker.inspect(self._candidate(config))

    def _measure_ceilings(self) -> None:
        """Not in the background, where the program may want that memory at any moment."""
        workspace, problem = self._workspace, self._workspace.problem
        has_clock = "events" in workspace.hardware.timers and workspace.arena_address is not None
        if has_clock and problem.purpose == "tune" and not slices.in_job:
            with workspace.turns.take(), workspace.arena.current() as hardware:
                self._ceilings = measure_ceilings(problem, hardware)

    def _refer(self) -> Mapping[str, Any]:
        workspace = self._workspace
        worker = self._launcher.for_reference() if workspace.reference_in_worker else None
        self._launcher.mark_dirty()
        return run_reference(workspace.problem, workspace.packed_call, workspace.arena, worker)

    def _candidate(self, config: Config) -> Candidate:
        return Candidate(
            config,
            launch=functools.partial(self._launcher.launch, config),
            repeat=functools.partial(self._launcher.repeat, config),
            tolerance=self._tolerance.for_binary(self._compiles.binary(config)),
            find_position=functools.partial(self._order.position, config),
            set_up=functools.partial(self._launcher.set_up, config) if self._workspace.hooked else None,
        )


def _tolerance_of(workspace: Workspace, has_pool: bool) -> Tolerance:
    """The tolerance that follows from the arguments' types and the program. A binary may widen it."""
    program = workspace.program
    # With no pool, nobody reads the compiled code to see whether it computes in TF32.
    precision = "tfloat32" if program.compiled and not has_pool else program.precision
    dtypes = [slot.dtype for slot in workspace.packed_call.slots.values()]
    tolerance = Tolerance.of(workspace.problem.check, [precision, *dtypes])
    # A kernel that is interpreted computes in fp32, where a library's operations round to their result's type.
    return attrs.evolve(tolerance, rounding=0.0) if program.by_address and not program.compiled else tolerance
