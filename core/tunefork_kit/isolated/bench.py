"""The bench behind the `cuda` and `cpu` providers. Workers compile and launch; this process judges the outputs."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any

import attrs

from tunefork._errors import Unrepeatable
from tunefork._model.config import Config
from tunefork._model.contracts import Feed
from tunefork._model.hardware import Hardware
from tunefork._model.problem import Problem
from tunefork._model.program import Binary, Launch
from tunefork._model.result import Findings

from ..arguments.arena import Arena, NoMemory
from ..arguments.packed_call import PackedCall, unpack_outputs
from ..arguments.randomness import Randomness
from ..arguments.reach import follow, marked
from ..arguments.torch_settings import torch_switches
from ..bench import Bench
from ..checks.by_reference import ByReference
from ..checks.by_vote import ByVote
from ..checks.compare import load_comparison_kernels
from ..checks.judge import Judge
from ..checks.observer import Candidate, Observer, Run, wanted_outputs
from ..checks.outputs import Trace
from ..checks.tolerance import Tolerance
from ..failure import Abandoned, Failure
from ..measure.timers import pick_timer
from ..processes.device_lock import DeviceLock
from ..processes.pool import CompilePool
from ..processes.worker import Worker
from .backlog import backlog
from .hooks import Hooks
from .in_worker import Compiler, Job, launch_on, obstacle_of
from .reference import run_reference, time_peer
from .timing_worker import TimingWorker

# Compiles yield the CPU to the timing worker and to this process.
_COMPILER_NICENESS = 5
# With this many cores, the caller and the timing worker can each spare one to wait for the other without sleeping.
_SPARE_CORES = 4
# Once the budget is spent, a running candidate gets this long to finish.
_GRACE_S = 2.0


class WorkerBench(Bench):
    def __init__(
        self,
        problem: Problem,
        feed: Feed,
        hardware: type[Hardware],
        *,
        isolate: bool = True,
        compilers: int = 1,
        cut: bool = False,
        linger_s: float = 0.0,
        shared_as: str | None = None,
    ) -> None:
        self._problem, self._feed, self._hardware, self._linger_s = problem, feed, hardware, linger_s
        # A budget must not go on waiting behind other kernels' compiles.
        self._unhurried = feed.time_left_s is None
        self._cut = cut and not problem.space.explicit
        self.timer, timer = pick_timer(problem.timer, hardware)
        self._randomness = Randomness()
        with self._randomness.apart():
            program = self._program = problem.adapter.program(problem)
        reach = self._reach = follow(
            problem, program.makes_pointers, hardware, thorough=problem.whole_storages or not isolate
        )
        if reach.numbers:
            args, kwargs = marked((problem.args, dict(problem.kwargs)), reach.numbers)
            problem = attrs.evolve(problem, args=args, kwargs=kwargs)
        # A kernel reaches only the memory that it is given. A Python function could change anything in this process.
        confined = isolate and not (program.compiled or program.by_address)
        packed_call = self._packed_call = PackedCall(
            problem, program.fn, program.by_address, reach.tensors, with_reference=confined
        )
        if packed_call.refusal and not program.self_contained:
            raise Unrepeatable(packed_call.refusal)
        obstacle = obstacle_of(program, packed_call)
        self._wanted = wanted_outputs(problem, packed_call.slots)
        job = self._job = Job.of(program, packed_call, timer, problem.seed, torch_switches(problem.device))
        with_torch = not program.compiled and (bool(packed_call.slots) or "torch" in sys.modules)
        preload = (*["torch"] * with_torch, *job.preload(hardware))
        self._timing_worker = TimingWorker(
            hardware, problem.device, job, packed_call, preload, compilers >= _SPARE_CORES, confined
        )
        if obstacle or not isolate:
            self._timing_worker.go_local(obstacle or "isolate=false", warn=isolate)
        elif reach.words:
            self._timing_worker.go_local("a table of addresses is right in only one process", warn=False)
        self._pool: CompilePool | None = None
        if program.compiled and not obstacle:
            service = f"{Compiler.__module__}:Compiler"
            start = functools.partial(
                Worker, service, problem.device, job, preload=preload, niceness=_COMPILER_NICENESS
            )
            self._pool, self.width = CompilePool(start, compilers, problem.timeout_s), compilers
        # With no pool, nobody reads the compiled code to see whether it computes in TF32.
        precision = "tfloat32" if program.compiled and self._pool is None else program.precision
        self._tolerance = Tolerance.of(problem.check, [precision, *(slot.dtype for slot in packed_call.slots.values())])
        # A Python function may tune another as it runs, which would wait for the turn that its caller holds.
        self._turns = DeviceLock(shared_as if program.compiled else None, 2 * problem.timeout_s)
        self._hooked = program.set_up is not None or program.around is not None
        self._cleanup = contextlib.ExitStack()
        self._launches: dict[Config, bytes] = {}
        self._builds: dict[Config, Future[tuple[Any, Any]]] = {}
        self._loaded: dict[Config, int] = {}
        self._warm: dict[Config, int] = {}
        self._launch_s: dict[Config, float] = {}
        self._metrics: dict[Config, Mapping[str, float]] = {}
        self._failed_samples: Counter[Config] = Counter()
        self._judge: Judge | None = None
        self._anticipated: Future[Any] | None = None
        self._notes: list[str] = []
        self._restored_for = 0
        self._searching, self._timed_any, self._acquainted, self._recalling = True, False, False, False

    def begin(self) -> None:
        """Start the worker and the warm-up, which then run beside the strategy's first proposals."""
        if self._timing_worker.obstacle is None:
            self._timing_worker.begin()
        self._acquainted = self._pool is not None and self._timing_worker.acquainted()
        if self._program.warm_up is not None and not self._acquainted:
            warming = threading.Thread(target=self._program.warm_up, name="tunefork-warm-up", daemon=True)
            warming.start()
            self._cleanup.callback(warming.join)

    def build(self, config: Config, derived: Mapping[str, Any]) -> Future[tuple[Binary | None, float | None]]:
        first = not self._builds
        if first:
            self._prepare_to_recall()
        self._builds[config] = super().build(config, derived)
        try:
            with self._randomness.apart():
                launch, self._launches[config] = self._make_launch(Config({**config, **derived}))
        except (NoMemory, Unrepeatable):
            raise
        except Exception as error:
            self._builds[config] = Future()
            self._builds[config].set_exception(failure := Failure.of("launch_error", error))
            raise failure from None
        if self._pool is not None and (binary := self._recall(config)) is not None:
            self._pool.cached += 1
            self._builds[config] = Future()
            self._builds[config].set_result((binary, None))
        elif self._pool is not None:
            # With time to finish them all, the longest compiles go first. On a budget, the strategy's order holds.
            urgency = launch.effort if self._unhurried else 0.0
            self._builds[config] = self._pool.submit(
                self._launches[config], urgency=math.inf if first else urgency, patient=first or not self._cut
            )
            if self._anticipated is None and self._timing_worker.obstacle is None:
                self._anticipated = self._pool.submit(
                    self._launches[config], urgency=math.inf, patient=True, method="anticipate"
                )
        return self._builds[config]

    def effort(self, config: Config) -> float:
        # On a budget, the strategy's order holds. So it does when all is compiled already.
        is_worth_it = self._pool is not None and self._unhurried and not self._acquainted
        return self._program.effort(config) if is_worth_it and self._program.effort else 0.0

    def _make_launch(self, config: Config) -> tuple[Launch, bytes]:
        """A config's launch, and the same packed for workers."""
        base, addresses = None, self._reach.numbers
        if self._program.set_up is None:
            launch = self._program.launch(config)
        else:
            self._program.set_up(config, *(call := self._fresh_call()))
            launch = launch_on(self._program, config, call)
            base = self._arena.address if "_arena" in vars(self) else None
        if addresses and launch.call is not None:
            call = marked(launch.call, addresses)
            launch = attrs.evolve(
                launch, call=marked(call, range(base, base + self._job.layout.size)) if base else call
            )
        return launch, self._packed_call.pack(launch, base)

    def start(self) -> None:
        problem, packed_call = self._problem, self._packed_call
        self._timing_worker.share(self._arena)
        self._observer = Observer(problem, self._arena.copies, self._wanted)
        if problem.check is not False:
            self._judge = self._make_judge(self._observer)
            if problem.device.kind != "cpu":
                load_comparison_kernels(
                    frozenset(slot.dtype for slot in packed_call.slots.values()), problem.device.place
                )
        if self._anticipated is not None:
            self._timing_worker.ready(self._watch)
            with contextlib.suppress(Failure):
                self._timing_worker.call("warm_up", timeout_s=None, watch=self._watch)
            self._await([self._anticipated])

    def check(self, config: Config) -> None:
        self._timing_worker.ready(self._watch)
        with self._turns.take():
            look = self._judge.inspect if self._judge else self._observer.observe
            look(self._candidate(config))

    def confirm(self, config: Config, runs: int) -> None:
        if self._judge is not None:
            with self._turns.take():
                self._judge.confirm(self._candidate(config), runs)

    def sample(self, config: Config, count: int) -> Sequence[float]:
        self._load(config)
        with self._turns.take():
            if not self._hooked:
                return self._sample(config, count)
            with self._randomness.apart(timed=True):
                cost_us = self._hooks.cost_us(self._completed(config))
            self._restored_for = 0  # Each config's hooks may leave memory in another state.
            return [sample + cost_us for sample in self._sample(config, count)]

    def _sample(self, config: Config, count: int) -> Sequence[float]:
        if self._warm.get(config) != self._timing_worker.generation:
            # A new worker has not run it yet, and a first run may be slow: it may tune a function that it calls.
            self._arena.copies.restore()
            self._candidate(config).launch()
        if restore := self._restored_for != self._timing_worker.generation:
            self._arena.copies.restore()
            with self._around(config):
                pass
            self._arena.synchronize()
        self._restored_for = 0
        # A timer may make a hundred calls for one sample, but only of a fast kernel.
        timeout_s = self._problem.timeout_s + 10 * count * self._launch_s[config]
        taken: tuple[list[float], bool | None] = self._call(
            "sample", config, count, sorted(self._observer.written_blocks), restore, timeout_s=timeout_s
        )
        samples, contained = taken
        # A stray write may come in only some runs, and must not be blamed on the next config.
        if not contained and (overrun := self._arena.copies.overrun()) and self._problem.check is not False:
            raise Failure("wrong", f"it writes out of bounds, {overrun}")
        self._restored_for, self._timed_any = 0 if contained is False else self._timing_worker.generation, True
        self._failed_samples[config] += count - len(samples)
        return samples

    def sustain(self, config: Config, seconds: float) -> int:
        self._load(config)
        with self._turns.take():
            if self._hooked or self._restored_for != self._timing_worker.generation:
                self._restored_for = 0
                self._sample(config, 1)  # It sets up the resets.
            runs: int = self._call("sustain", config, seconds, timeout_s=self._problem.timeout_s + 2 * seconds)
            return runs

    def dissenters(self) -> Mapping[Config, str]:
        return self._judge.dissenters() if self._judge else {}

    def trusted(self, config: Config) -> bool:
        return self._judge is None or self._judge.trusted(config)

    def metrics(self, config: Config) -> Mapping[str, float]:
        failed = {"failed_samples": count} if (count := self._failed_samples[config]) else {}
        return {**self._metrics.get(config, {}), **failed}

    def end_search(self) -> None:
        self._searching = False
        if self._pool is not None:
            self._pool.stop()
        if self._program.around is not None:
            self._show_failed_builds()

    def _show_failed_builds(self) -> None:
        """The step around a launch hears of a config that did not compile, as it does of one that did not run."""
        for config, build in self._builds.items():
            if build.done() and (failure := build.exception()) is not None:
                with contextlib.suppress(Failure), self._around(config):
                    raise failure

    def findings(self) -> Findings:
        judged = self._judge.findings() if self._judge else Findings()
        return attrs.evolve(
            judged,
            hooked=self._program.set_up is not None,
            notes=(*filter(None, [self._program.note, self._timing_worker.obstacle]), *judged.notes, *self._notes),
        )

    def time_peer(self) -> float | None:
        if (peer := self._problem.peer) is None:
            return None
        with contextlib.suppress(Failure):
            self._timing_worker.call("flush", timeout_s=None, watch=None)
        try:
            return time_peer(peer, self._problem, self._packed_call, self._arena, self._job.timer)
        except Exception as error:
            self._notes.append(f"PyTorch's version could not be timed: {Failure.of('launch_error', error)}")
            return None

    def close(self) -> None:
        with self._cleanup:
            if self._pool is not None:
                self._cleanup.callback(self._pool.close)
                self._pool.stop()
            # The judge holds tensors, and its candidates refer back to this bench.
            self._judge = None
            self._timing_worker.close(self._linger_s)

    @functools.cached_property
    def _arena(self) -> Arena:
        return self._cleanup.enter_context(
            contextlib.closing(Arena(self._hardware, self._problem.device, self._packed_call, self._reach.words))
        )

    @functools.cached_property
    def _hooks(self) -> Hooks:
        return Hooks(self._program, self._packed_call, self._arena)

    @contextlib.contextmanager
    def _around(self, config: Config) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._hooked:
                stack.enter_context(self._randomness.apart())
                stack.enter_context(self._hooks.around(self._completed(config)))
            yield

    def _completed(self, config: Config) -> Config:
        return Config({**config, **self._feed.derived(config)})

    def _fresh_call(self) -> tuple[Any, Any]:
        """The arguments, for code that runs in this process."""
        self._restored_for = 0
        self._arena.copies.restore()
        return self._hooks.call()

    def _prepare_to_recall(self) -> None:
        if self._acquainted or (
            self._timing_worker.obstacle is None and self._unhurried and backlog().knows(self._job.fn)
        ):
            self._timing_worker.share(self._arena)
            self._timing_worker.ready(self._watch)
            self._recalling = True
            self._await(self._ahead(None)[:1])

    def _ahead(self, config: Config | None) -> list[Future[Any]]:
        return backlog().pending(self._job.fn, config) if self._unhurried else []

    def _await(self, futures: Sequence[Future[Any]]) -> None:
        while wait(futures, 0.05).not_done and self._feed.time_left_s != 0:
            pass

    def _candidate(self, config: Config) -> Candidate:
        def launch() -> Run:
            self._restored_for = 0
            with self._around(config):
                self._load(config)
                self._arena.synchronize()
                started = time.monotonic()
                outputs, trace = self._call("launch", config, timeout_s=self._problem.timeout_s)
            self._launch_s[config], self._warm[config] = time.monotonic() - started, self._timing_worker.generation
            try:
                return Run(unpack_outputs(outputs, self._packed_call.kept), trace)
            except Exception as error:
                raise Failure("launch_error", f"its outputs could not be read: {error}") from None

        def repeat(known: Mapping[Trace, object]) -> Run | None:
            self._load(config)
            if self._hooked or self._restored_for != (generation := self._timing_worker.generation):
                return None
            self._restored_for, started = 0, time.monotonic()
            if (trace := self._call("repeat", config, [*known][-1][0], timeout_s=self._problem.timeout_s)) is None:
                return None
            self._launch_s[config], self._warm[config] = time.monotonic() - started, generation
            # A known run wrote nothing that the worker does not reset.
            self._restored_for = generation if trace in known else 0
            return Run({}, trace)

        binary = self._builds[config].result()[0]
        return Candidate(config, launch, repeat, self._tolerance.for_binary(binary))

    def _recall(self, config: Config) -> Binary | None:
        """The binary, if another shape left it or it is being compiled ahead. That spares any compile process."""
        if not self._recalling:
            return None
        ahead = self._ahead(config)
        with contextlib.suppress(Failure):
            while (found := self._call("recall", config, timeout_s=None)) is None:
                if not ahead:
                    return None
                self._await([ahead.pop(0)])
            binary: Binary = found[0]
            if found[1] is not None:
                self._metrics[config], self._loaded[config] = found[1], self._timing_worker.generation
            return binary
        return None

    def _load(self, config: Config) -> None:
        self._timing_worker.ready(self._watch)
        if self._loaded.get(config) != self._timing_worker.generation:
            self._metrics[config] = self._call("load", config, timeout_s=None)
            self._loaded[config] = self._timing_worker.generation

    def _call(self, method: str, config: Config, *args: Any, timeout_s: float | None) -> Any:
        return self._timing_worker.call(method, self._launches[config], *args, timeout_s=timeout_s, watch=self._watch)

    def _watch(self, waited_s: float) -> None:
        if self._searching and self._timed_any and waited_s > _GRACE_S and self._feed.time_left_s == 0:
            raise Abandoned

    def _make_judge(self, observer: Observer) -> Judge:
        problem = self._problem
        if problem.reference is None:
            return Judge(observer, ByVote(observer, self._tolerance, self._program.clobbered))
        return Judge(
            observer, ByReference(observer, run_reference(problem, self._packed_call, self._arena, self._timing_worker))
        )
