"""A whole provider run, given only a bench."""

from __future__ import annotations

import contextlib
import queue
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import attrs

from tunefork._model.config import Config
from tunefork._model.contracts import Feed
from tunefork._model.problem import Problem
from tunefork._model.result import BaselineRun, Findings, Trial
from tunefork._system.slices import slices

from ..bench import Bench
from ..failure import Abandoned, Failure
from .entries import Entry
from .screening import Contest
from .untimed import Repeated, Untimed

# Configs taken ahead, for each compile process. Compiles then go on while this thread is busy, longest first.
_LOOKAHEAD = 4
# In the background, each return from a wait costs the program a slice.
_LONG_WAIT_S = 5.0
# If so many configs have not agreed, more are not worth overrunning a budget.
_ENOUGH_VOTERS = 5
_CONTESTS = {"tune": Contest, "check": Untimed, "verify": Repeated}


def measure(
    bench: Bench, problem: Problem, feed: Feed, *, clock: Callable[[], float] = slices.clock
) -> Iterator[Trial | Findings]:
    """What `Provider.run` yields: each config is timed as its compile ends, and a final follows the search.

    Duplicates are timed once, clear losers are dropped after three samples, and drift is corrected.
    """
    stream = _measure(bench, problem, feed, clock)
    next(stream)  # From here on, closing the stream closes the bench, which may have started processes.
    return stream


def _measure(bench: Bench, problem: Problem, feed: Feed, clock: Callable[[], float]) -> Iterator[Trial | Findings]:
    contest = _CONTESTS[problem.purpose](bench, clock)
    device = problem.device.place

    def news() -> Iterator[Trial | Findings]:
        changed, contest.changed = contest.changed, {}
        yield bench.findings()
        for entry in changed:
            if entry.samples_us:
                entry.metrics = {**entry.metrics, **bench.metrics(entry.config)}
            yield from entry.trials(bench.timer, device)

    with contextlib.closing(bench):
        yield Findings()
        with contextlib.suppress(Abandoned):
            for _ in _search(contest, feed, problem):
                yield from news()
        bench.end_search()
        contest.finish()
        if problem.objective is not None:
            contest.confirm_best_by(problem.objective)
        yield from news()
        peer_us = bench.time_peer() if contest.usable() else None
        runs = tuple(BaselineRun(device, time_us) for time_us in contest.baseline_us)
        findings = attrs.evolve(bench.findings(), peer_us=peer_us, baseline_runs=runs)
        if contest.disturbed:
            note = (
                f"the baseline's time varied {contest.drift.swing():.0f}-fold: other work on {device} disturbed the run"
            )
            findings = attrs.evolve(findings, notes=(*findings.notes, note))
        yield findings


def _search(contest: Contest, feed: Feed, problem: Problem) -> Iterator[None]:
    """Yields after each step that changed an entry."""
    bench = contest.bench
    built: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    pending: dict[Future[Any], tuple[Config, int]] = {}
    unbuilt: list[tuple[int, Config]] = []
    by_digest: dict[str, Entry] = {}
    taken, started, width = 0, False, 0
    while True:
        if width != bench.width:
            feed.set_width(width := bench.width)
        depth = 1 if width == 1 else _LOOKAHEAD * width
        batch: list[tuple[int, Config]] = []
        while len(pending) + len(unbuilt) + len(batch) < depth and (config := feed.take()) is not None:
            batch.append((taken, config))
            taken += 1
        is_idle = not (pending or unbuilt or batch)
        if is_idle and _lacks_a_vote(contest, feed, problem) and (config := feed.take_overtime()) is not None:
            batch.append((taken, config))
            taken += 1
        # The run's first config is its baseline. After it, compiles that take longest start first.
        unbuilt += sorted(batch, key=lambda each: (each[0] > 0, -bench.effort(each[1])))
        while unbuilt and not (pending and bench.prepares([config for _, config in unbuilt])):
            position, config = unbuilt.pop(0)
            slices.pause()
            future: Future[Any] = Future()
            try:
                future = bench.build(config, feed.derived(config))
            except Failure as failure:
                future.set_exception(failure)
            pending[future] = (config, position)
            future.add_done_callback(built.put)
        if width < bench.width:
            continue
        # A budget never costs the only chance of a result, or the config that the others are held to. Whose bits count
        # is known only once the first configs have all run or failed.
        awaits_truth = problem.check == "bits" or (problem.as_written and any(not at for _, at in pending.values()))
        if not pending or (feed.time_left_s == 0 and not awaits_truth and _has_had_its_vote(contest)):
            return
        if not started:
            bench.start()
            started = True
        try:
            future = _next_built(built, has_budget=feed.time_left_s is not None)
        except queue.Empty:
            continue
        config, position = pending.pop(future)
        try:
            binary, compile_s = future.result()
        except Failure as failure:
            contest.changed[Entry(config, {config: (position, None)}, failure=failure)] = None
        else:
            if (further := bench.further_build(config)) is not None:
                pending[further] = (config, position)
                further.add_done_callback(built.put)
                continue
            if binary is not None and (twin := by_digest.get(binary.digest)) is not None:
                twin.members[config] = (position, compile_s)
                contest.changed[twin] = None
            else:
                entry = Entry(config, {config: (position, compile_s)}, binary.metrics if binary else {})
                if binary is not None:
                    by_digest[binary.digest] = entry
                contest.screen(entry)
        yield


def _has_had_its_vote(contest: Contest) -> bool:
    """In a vote, the config that happens to compile first proves nothing until another agrees with it."""
    bench, usable = contest.bench, contest.usable()
    if len(usable) >= _ENOUGH_VOTERS:
        return True
    return any(bench.trusted(entry.config) for entry in usable) and not bench.findings().tied


def _lacks_a_vote(contest: Contest, feed: Feed, problem: Problem) -> bool:
    """Whether the time budget would leave an unchecked winner that the user did not choose."""
    if feed.time_left_s != 0 or problem.as_written or _has_had_its_vote(contest):
        return False
    return any(entry.config != problem.default for entry in contest.usable())


def _next_built(built: queue.SimpleQueue[Future[Any]], has_budget: bool) -> Future[Any]:
    """The next compile to end. It raises `queue.Empty` after a moment."""
    with slices.unattended():
        return built.get(timeout=_LONG_WAIT_S if slices.in_helper and not has_budget else 0.05)
