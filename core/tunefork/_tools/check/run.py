"""Runs stored winners again, with the code and the toolchain of today. Every run here has the store off."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from time import sleep
from typing import Any

import attrs

from ..._errors import describe, first_line
from ..._model.config import Config
from ..._model.contracts import Provider
from ..._model.device import Device
from ..._model.kernel import Kernel
from ..._model.problem import Problem
from ..._model.result import FAULTY, Result, TuningError
from ..._model.space import Space
from ..._online.policy import Policy
from ..._online.takeover import taken_over
from ..._plugins.registry import lookup
from ..._plugins.selection import pick_device
from ..._run.describe import describe_call
from ..._run.environment import SESSION
from ..._run.plan import Plan
from ..._run.settings import Settings
from ..._run.tune import plan_at_shape
from ..._store.keys import Opaque
from ..._store.records import ConfigCodec
from ..._store.texts import UnknownText
from .history import Entry, by_subject, changes, current, read_entries
from .rule import Outcome, confirmed, limit_us
from .sources import Sources, Unavailable, find_tuner, refuse_programs

# With the winner that makes five, so a vote survives two that are wrong.
_VOTERS = 4


@attrs.frozen
class _Rebuilt:
    """A record's call, made again from today's code. It lasts while the records of that call are rechecked."""

    plan: Plan
    """It is never carried out. It has today's problem and key."""
    run: Callable[[Space, Mapping[str, Any]], Result]


@attrs.frozen
class Checker:
    """One run of `tunefork check` over a store. It finds the code of each record, and runs the winner again."""

    root: Path
    sources: Sources
    tolerance: float | None
    settings: Mapping[str, Any]
    """The provider and the timeout. A record's own provider is never used: its options could name code or a host."""
    judging: Mapping[str, Any]
    """`check` and `outputs`, which records do not keep."""

    def outcomes(self, names: Sequence[str]) -> Iterator[Outcome]:
        entries = read_entries(self.root)
        groups = list(by_subject(entries, names).values())
        own = [entry.kernel for entry in entries if entry.recorded_call and entry.recorded_call.module == "__main__"]
        refuse_programs(self.sources.files, own)
        with _frozen():
            # Targets come first: one that calls a stock autotuner must find it as it was when it was tuned.
            for group in groups:
                if not _has_recorded_call(group):
                    yield from self._recheck(group, self._from_target)
            if recorded := list(filter(_has_recorded_call, groups)):
                with taken_over({"store": self.root, "mode": "frozen"}):
                    for group in recorded:
                        yield from self._recheck(group, self._from_call)

    def _recheck(self, group: list[Entry], rebuild: Callable[[Entry, Device], _Rebuilt]) -> Iterator[Outcome]:
        try:
            latest = next((entry for entry in reversed(group) if entry.recorded_call), group[-1])
            call = rebuild(latest, self._device(latest))
        except (Exception, SystemExit) as error:
            yield from (_not_run(entry, error) for entry in current(group, None))
            return
        key = call.plan.stored_search.key_folder.key if call.plan.stored_search else None
        for entry in current(group, key):
            try:
                outcome = confirmed(functools.partial(self._measure, entry, call), self.tolerance, sleep)
            except (Exception, SystemExit) as error:
                outcome = _not_run(entry, error)
            yield attrs.evolve(outcome, changes=changes(entry, key.source, key.toolchain) if key else ())

    def _device(self, entry: Entry) -> Device:
        was, provider = entry.result.device, self.settings.get("provider")
        here = pick_device(was.kind, None if provider is None else lookup(Provider, provider))
        if (here.kind, here.name, here.arch) != (was.kind, was.name, was.arch):
            raise Unavailable(f"it was tuned on {entry.device}: check it there, or tune it here")
        return here

    def _from_target(self, entry: Entry, device: Device) -> _Rebuilt:
        source, result = self.sources.target(entry), entry.result
        kernel = source if isinstance(source, Kernel) else source.build(device)
        kernel = attrs.evolve(kernel, name=entry.kernel, peer=None, **self.judging)
        kwargs = {name: value for name, value in entry.key.items() if name not in (*result.shape, "dtype")}
        # Text could name a file for the compiler to use.
        if odd := [name for name, value in kwargs.items() if "." in name or isinstance(value, str | tuple | Opaque)]:
            raise Unavailable(f"its keyword argument {odd[0]} cannot be made again: have make_args give it")
        if gone := result.shape.keys() - kernel.shape.keys():
            raise Unavailable(f"it no longer has the size {min(gone)}: tune it again")
        dtype = result.dtype if "dtype" in entry.key else None
        plan = plan_at_shape(kernel, device, Settings(**self.settings, store=self.root), result.shape, dtype, kwargs)

        def run(space: Space, given: Mapping[str, Any]) -> Result:
            narrowed, settings = attrs.evolve(plan.kernel, space=space, default=next(iter(space))), Settings(**given)
            made = plan.as_given
            problem = describe_call(
                narrowed, made.args, kwargs, settings, shape=made.shape, dtype=made.dtype, device=device
            )
            return Plan(narrowed, problem, settings).carry_out()

        return _Rebuilt(plan, run)

    def _from_call(self, entry: Entry, device: Device) -> _Rebuilt:
        assert entry.recorded_call is not None
        loaded = [self.sources.load(path) for path in self.sources.files]
        try:
            tuner = copy.copy(find_tuner(entry.kernel, entry.recorded_call, loaded))
        except ModuleNotFoundError as error:
            if not f"{entry.recorded_call.module}.".startswith(f"{error.name}."):
                raise
            raise Unavailable(f"there is no module {error.name}: install it, or name its file") from None
        own = {**tuner.settings, **self.judging, **self.settings, "mode": "frozen"}
        (args, kwargs), grid = entry.recorded_call.rebuild(loaded), tuner.rebuild_grid(entry.recorded_call.grid)
        call = tuner.describe(args, kwargs, grid)
        if entry.result.space_size > call.space.size or tuner.widen:  # It may have been widened.
            tuner.settings = {**own, "widen": True}
            call = tuner.widest(tuner.describe(args, kwargs, grid))
        tuner.settings = own

        def run(space: Space, settings: Mapping[str, Any]) -> Result:
            tuner.settings = {**own, **settings, "budget": None, "max_trials": None, "objective": None, "widen": False}
            default = call.default if call.as_written else next(iter(space))
            result = tuner.rehearse(attrs.evolve(call, space=space, default=default)).result
            assert result is not None
            return result

        return _Rebuilt(Policy.read({**own, "store": self.root}).plan(call), run)

    def _measure(self, entry: Entry, call: _Rebuilt) -> Outcome:
        """The verdict on its answer, and its time for `confirmed` to judge."""
        was, problem = entry.result, call.plan.problem
        space = _entrants(was, problem)
        settings = {**self.settings, "strategy": "exhaustive", "timer": was.best.timer, "store": False, "handlers": ()}
        try:
            result = call.run(space, settings)
        except TuningError as error:
            result = error.result
        now = next((trial for trial in result.trials if trial.config == next(iter(space))), None)
        if now is None or result.stopped == "error":
            return Outcome(entry, "failed", result.notes[-1] if result.notes else "the winner was not run")
        if now.status == "rejected":
            raise Unavailable(f"its winner is now ruled out ({first_line(now.error or '')}): tune it again")
        if now.time_us is None:
            cause = first_line(now.error or "")
            if now.status in FAULTY:
                return Outcome(entry, "wrong", cause, checked=result.checked)
            return Outcome(entry, "failed", f"{now.status}: {cause}")
        disputed = [name for name in result.left_out if name not in was.left_out]
        if disputed and was.checked == "vote" and problem.reference is None and len(result.ranked) > 1:
            return Outcome(entry, "wrong", f"configs that agreed on {', '.join(disputed)} no longer do")
        if result.shape != was.shape:
            cause = "its answer passed, but the recorded call has other sizes than the tuned one: prepare --retune"
            return Outcome(entry, "skipped", cause, checked=result.checked)
        limit = limit_us(entry, now, self.tolerance)
        outcome = Outcome(entry, "ok", None, (now.time_us,), limit, result.checked)
        if was.checked and not result.checked and problem.check is not False:
            cause = "nothing is left to check its answer against: give it a reference"
            return attrs.evolve(outcome, status="skipped", detail=cause)
        return outcome


def _entrants(stored: Result, problem: Problem) -> Space:
    """The configs to run again. The winner is first, and so sure to reach the final. Voters follow if needed."""
    codec = ConfigCodec(problem)
    winner, *others = (codec.decode(trial.config) for trial in stored.ranked)
    if winner is None:
        raise Unavailable("its winner is not among today's configs: tune it again")
    voters = [config for config in others if config is not None]
    if not others:  # A pin has only the winner.
        known = {codec.decode(trial.config) for trial in stored.trials}
        voters = [*islice((each for each in problem.space.sample(random.Random(0)) if each not in known), _VOTERS)]
    if problem.reference is not None or problem.check is False or problem.as_written:
        voters = []
    # From all over the ranking, as the winner's close rivals are the likeliest to share its fault.
    count = min(_VOTERS, len(voters))
    voters = [voters[(place + 1) * len(voters) // count - 1] for place in range(count)]
    # The listed objects carry the configs' hooks.
    listed: list[Config] = [*(problem.space if problem.space.explicit else ()), *filter(None, [problem.default])]
    originals = {config: config for config in reversed(listed)}
    return Space.of(originals.get(config, config) for config in (winner, *voters))


def _has_recorded_call(group: Sequence[Entry]) -> bool:
    return any(entry.recorded_call and entry.result.target is None for entry in group)


def _not_run(entry: Entry, error: BaseException) -> Outcome:
    return Outcome(entry, "skipped" if isinstance(error, Unavailable | UnknownText) else "failed", describe(error))


@contextlib.contextmanager
def _frozen() -> Iterator[None]:
    """A self-tuning function that an import or a candidate calls must not write to a store either."""
    variables = {"TUNEFORK_MODE": "frozen", "TUNEFORK_ON_MISS": "guess"}
    saved = {name: os.environ.get(name) for name in (*variables, SESSION, "PYTHONPATH")}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in saved.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
