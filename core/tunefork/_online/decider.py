"""The part of `autotune` that is the same for every kind of function: modes, attempts, the store and threads."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import attrs

from .._errors import Miss, TuneforkError, Unrepeatable, UsageError, log, warn_once
from .._model.config import Config, as_config
from .._model.result import FAULTY, Interrupted, Result, TuningError
from .._model.space import Space
from .._plugins.selection import pick_adapter
from .._run.environment import MissingStore
from .._run.history.confirming import Demand
from .._run.history.disputes import Tied, refuse_tie, warn_of_tie
from .._run.history.stored_search import barring
from .._run.plan import Plan
from .._store.bundles import BadBundle
from .._store.digest import Digests
from .._store.folders import RECORD
from .._store.pins import DamagedPins
from .._system.boundary import boundary
from .._system.captures import sparing_captures
from .._system.slices import slices
from . import run_session
from .call import Attempt, Call, Choice, Origin
from .deploying import bundling
from .deploying.dispatch import Dispatch
from .faults import FaultyConfigs, fail_on_faults, fail_on_miss
from .guesses import Guess
from .met_keys import MetKeys
from .policy import Policy
from .profiling import standing
from .record import record_call
from .retuning.records import SearchAgain, sizes_won_at
from .strict import cannot_check, first_checked

# Each guess may cost a compile.
_MAX_GUESSES = 64


class Decider(ABC):
    """The base of `Tuner`: all that decides a key while the call waits.

    The methods come in three groups: those that an adapter's subclass fills in, deciding for good, and what `pick` is
    made of, for an adapter that decides in its own way.
    """

    settings: dict[str, Any]
    lock: threading.RLock

    def __init__(self) -> None:
        self._decision = _Decision()
        self._digests, self._demand = Digests(), Demand()
        self._met = MetKeys()
        _TUNERS.add(self)

    # What a subclass fills in.

    tie_keeps_default = False
    """Whether the default runs where a vote is tied, and with none the call raises.

    Leave it off only where tunefork has taken over another tuner in code that does not name it. That code cannot be
    given a reference, and keeps the answer that it has had all along, which is the fastest config's.
    """

    @abstractmethod
    def describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any = None) -> Call:
        """A call of the function, with its key and the configs that are allowed for it."""

    def pruned(self, space: Space, args: Sequence[Any], kwargs: Mapping[str, Any], grid: Any) -> Space:
        """The configs of another space than its own that the function's pruner allows for a call."""
        return space

    def attempts(self, call: Call) -> Sequence[Attempt]:
        """The ways to search for a call, in order. `search` makes the next that suits whenever one fails."""
        return [Attempt(call)]

    def refinement(self, call: Call, choice: Choice) -> Attempt | None:
        """A further attempt to improve on a winner, such as in a wider space. If it fails, the winner stays."""
        return None

    def after_failure(self, call: Call, error: TuneforkError) -> Choice | None:
        """What runs when every attempt has failed, and the user need not hear of it. With None, `search` raises."""
        return None

    def widest(self, call: Call) -> Call:
        """The call with every config that `refinement` could pick, for finding a stored winner without a search."""
        return call

    def own_settings(self) -> Mapping[str, Any]:
        """Settings that suit the function, such as the timer that its decorator asks for. The user's come first."""
        return {}

    def usable(self, call: Call, choice: Choice) -> bool:
        """Whether a config that was not just tuned can be launched for this call. Launch nothing to find out."""
        return True

    def reset_to_zero(self, call: Call) -> None:  # noqa: B027
        """Zero the arguments that the user asked to have zeroed after tuning. Candidates start from that too."""

    def running(self) -> contextlib.AbstractContextManager[object]:
        """Surrounds all that runs its configs or its reference."""
        return contextlib.nullcontext()

    def note_grid(self, call: Call) -> Any:
        """The call's grid as JSON data, for `record` mode."""
        return None

    def rebuild_grid(self, data: Any) -> Any:
        """A grid like the one whose data `note_grid` gave."""
        return None

    # Deciding for good.

    def _settle(self, call: Call, known: Choice | None = None) -> Choice:
        """Decide for good, unless the choice is `known`, and remember the choice for the call's bucket."""
        started, plan = slices.clock(), self._plan(call)
        earlier = self._met.choices_for(plan)
        choice = known or next((each for each in earlier if self._serves(each, call, plan)), None)
        if choice is None:
            choice = self._by_mode(call, plan)
            if choice.result is not None:
                warn_of_tie(plan.problem, choice.result, choice.config)
        is_idle = (choice.result is not None and choice.result.idle) or plan.confirmer.is_idle
        if self._decision.searching or choice.provisional or is_idle:
            return attrs.evolve(choice, provisional=True)
        if choice not in earlier:
            earlier.append(choice)
            self.report(call, choice, elapsed_s=slices.clock() - started)
            if bundling.is_collecting():  # A bundle holds the binaries that are loaded.
                for config in self._dispatch(plan).all_configs():
                    self.usable(call, _choice(plan, config, "nearest", None))
        if not (self.is_strict or self._policy().fails_on_wrong):
            return choice
        self._met.count_check(plan)
        return attrs.evolve(choice, per_size=True)

    def _allows(self, choice: Choice, plan: Plan) -> bool:
        return choice.config == plan.problem.default or choice.config in plan.problem.space

    def _serves(self, choice: Choice, call: Call, plan: Plan) -> bool:
        """Whether the choice for an earlier call in the same bucket will do for this one."""
        policy = self._policy()
        if not self._allows(choice, plan) or not self.usable(call, choice):
            return False
        if self._decision.searching or not (policy.is_strict or policy.conduct.searches):
            return True
        if plan.capturing:
            return not policy.is_strict or bool(plan.confirmer.known(choice.config))
        with self._trying(call):
            return plan.confirmer.holds(choice.config, choice.result)

    def _by_mode(self, call: Call, plan: Plan) -> Choice:
        """What each mode does for a new key."""
        policy = self._policy()
        if policy.conduct.records:
            record_call(plan, functools.partial(self.note_grid, call))
        is_idle = plan.confirmer.is_idle
        # A reference that calls the function that it judges must not start the same search again.
        if self._decision.searching or (is_idle and (plan.capturing or not policy.is_strict)):
            return self.stored(call) or self.guess(call)
        if policy.conduct.searches and not (plan.capturing or is_idle):
            return self._search_inside_boundary(call, plan)
        if policy.is_strict and plan.capturing:
            choice = self.unrunnable(call, "during graph capture")
            return attrs.evolve(choice, provisional=True) if call.as_written else choice
        if policy.fails_on_miss and plan.stored() is None:  # Before a guess is compiled.
            self.unless_missing(call, next(self._guesses(call), None) or self.fixed(call, next(iter(call.space))))
        choice = self.unless_missing(call, self.stored(call) or self.guess(call))
        if policy.fails_on_wrong and choice.result is not None:
            fail_on_faults(choice.result)
        if policy.is_strict:
            with self._trying(call):
                return first_checked(plan, self._worth_checking(call, choice))
        if choice.result is None and policy.conduct.searches:
            if call.as_written:  # That is no guess, and the key's next call may well be outside a capture.
                return attrs.evolve(choice, provisional=True)
            warn_once(f"{plan.problem.name} met a new key during graph capture, and keeps a guess: call it before")
        return choice

    def _worth_checking(self, call: Call, first: Choice) -> Iterator[Choice]:
        """The first, the other guesses, and last the configs that are no guesses, as they failed at other sizes."""
        others = (self.fixed(call, config) for config in islice(call.space, _MAX_GUESSES))
        seen: set[Config] = set()
        for choice in chain([first], self.guesses(call), (each for each in others if self.usable(call, each))):
            if choice.config not in seen:
                seen.add(choice.config)
                yield choice

    def _search_inside_boundary(self, call: Call, plan: Plan) -> Choice:
        if plan.stored_search is None and plan.settings.explain:
            self._met.explain(plan)
        try:
            with self._trying(None):
                choice = self.search(call)
        except Interrupted:
            outcome = "interrupted, and will resume" if plan.stored_search else "interrupted"
            log.warning("the tuning of %s was %s", plan.problem.name, outcome)
            # Python ends with the status of a Ctrl-C only for this very class.
            raise KeyboardInterrupt from None
        if choice.result is not None and (choice.origin == "tuned" or choice.result.idle):
            plan.confirmer.let_off(choice.config)
            plan.confirmer.learn(choice.result, [choice.config])
        if choice.origin == "tuned":
            self._met.count_search(plan)
        return choice

    @contextlib.contextmanager
    def _trying(self, call: Call | None) -> Iterator[None]:
        """Configs may run in this block. For a check of `call`, it also does what `search` does by itself."""
        self._decision.searching = True
        try:
            with boundary(), contextlib.nullcontext() if call is None else self.running():
                if call is not None:
                    self.reset_to_zero(call)
                yield
        finally:
            self._decision.searching = False

    # What `pick` is made of.

    @contextlib.contextmanager
    def deciding(self) -> Iterator[None]:
        """Hold the lock while one key is decided. Inside, the settings are read once, and each call is planned once."""
        with self.lock, sparing_captures(), slices.unbroken(), self._deciding_by(self._policy()):
            yield

    @contextlib.contextmanager
    def _deciding_by(self, policy: Policy) -> Iterator[None]:
        decision = self._decision
        if decision.policy is not None:
            yield
            return
        decision.policy = policy
        _DECIDING.depth += 1
        try:
            yield
        finally:
            decision.policy, decision.plans = None, {}
            _DECIDING.depth -= 1

    def _decides_alone(self) -> bool:
        """Whether this thread is inside no other tuner's `deciding`."""
        return _DECIDING.depth == 1

    @property
    def mode(self) -> str:
        return self._policy().mode

    @property
    def searches(self) -> bool:
        """Whether its mode times configs, at once or in the background."""
        return self._policy().conduct.searches

    @property
    def widen(self) -> bool:
        return self._policy().widen

    @property
    def timer(self) -> str | None:
        return self._policy().settings.timer

    @property
    def is_strict(self) -> bool:
        """Whether it has a reference or `check="bits"`, so that no config may run at sizes where it is unchecked."""
        return self._policy().is_strict

    def unrunnable(self, call: Call, where: str = "while it is traced") -> Choice:
        """The config for a call on which nothing can be tried: a guess, or if it `is_strict` one known to be right.

        With a reference, it raises `UsageError` if there is none.
        """
        with self.deciding():
            if self._decision.searching:
                return self.guess(call)
            if not self.is_strict:
                return self.unless_missing(call, self.guess(call))
            plan = self._plan(call)
            for choice in (*self._met.choices_for(plan), *filter(None, [self.stored(call)])):
                if plan.confirmer.known(choice.config):
                    return choice
            if self._policy().has_reference:
                raise cannot_check(plan, where)
            return self.untuned(call)

    def unless_missing(self, call: Call, choice: Choice) -> Choice:
        """The choice. With `on_miss="error"`, it raises `Miss` for one that is only a guess.

        What a rule picks within its range is none, just as a bucket's winner is none.
        """
        if choice.origin not in ("nearest", "heuristic") or not self._policy().fails_on_miss:
            return choice
        plan = self._plan(call)
        ruling = self._dispatch(plan).ruling
        if ruling.settles(choice.config):
            return choice
        fail_on_miss(plan, is_past_rule=bool(ruling.configs) and not ruling.is_in_range)
        return attrs.evolve(choice, provisional=True)  # The call has no work, so no warm-up could have tuned it.

    def untuned(self, call: Call) -> Choice:
        """The config that the program would run with no tuner: the default, or else the first that works."""
        listed = islice(chain(filter(None, [call.default]), call.space), _MAX_GUESSES)
        choices = [self.fixed(call, config) for config in listed]
        return next((choice for choice in choices if self.usable(call, choice)), choices[0])

    def fallback(self, call: Call) -> Choice:
        """The config for a call whose search has failed, so that nothing can check it.

        That is `untuned`, as another shape's winner may be wrong here. It is a guess only if the user has put no config
        first, or if theirs has failed at a stored key or on this call. One that has passed on this call then leads.
        """
        own, plan = self.untuned(call), self._plan(call)
        if self.is_strict:
            return own
        known, is_users = plan.confirmer.known, call.default is not None or call.space.explicit
        unrefuted = (config for config, _, _ in self._dispatch(plan).guesses())
        if is_users and known(own.config) is not False and own.config in unrefuted:
            return own
        surest_first = sorted(self._guesses(call), key=lambda each: (True, None, False).index(known(each.config)))
        return next((each for each in surest_first if self.usable(call, each)), None) or self.guess(call)

    def capturing(self, call: Call) -> bool:
        """Whether this thread is recording a graph on the call's device."""
        return self._plan(call).capturing

    def is_confirmed(self, call: Call, choice: Choice) -> bool:
        """Whether a config is known to be right at sizes like this call's, or checks are off. Nothing runs."""
        plan = self._plan(call)
        return plan.problem.check is False or bool(plan.confirmer.known(choice.config))

    def is_refuted(self, call: Call, config: Config) -> bool:
        """Whether the program's data has proved a config wrong at this key. It wins only a search that has no other."""
        return config in self._plan(call).confirmer.refuted

    def search(self, call: Call) -> Choice:
        """What `pick` does in `tune` mode: the first of `attempts` that works, and then its `refinement`."""
        try:
            self.reset_to_zero(call)
            first, *others = self.attempts(call)
            choice = self._stuck_to(first, others) or self._first_that_works([first, *others])
            return choice if choice.result and choice.result.idle else self._refined(call, choice)
        except TuneforkError as error:
            if self.must_raise(error) or (instead := self.after_failure(call, error)) is None:
                raise
            return instead

    def rehearse(self, call: Call) -> Choice:
        """Tune a recorded call. Its arguments are made up and may well crash a kernel, so only copies are used."""
        with self.deciding():
            self.reset_to_zero(call)
            return self._refined(call, self.search_with(call))

    def search_with(self, call: Call, **settings: Any) -> Choice:
        """The stored winner, or else a new one, under other settings where given."""
        fails = self._fails_on_faults
        try:
            choice = self._carry_out(call, settings)
            if choice.origin == "stored" and not self.usable(call, choice):
                # The key does not cover all that decides whether a config works.
                choice = self._carry_out(call, {**settings, "retune": True})
        except TuningError as error:
            if fails:
                fail_on_faults(error.result)
            raise
        if fails and choice.result is not None:
            fail_on_faults(choice.result)
        return choice

    @property
    def _fails_on_faults(self) -> bool:
        """Whether a faulty config in the search under way is an error."""
        return self._policy().fails_on_wrong and not self._decision.refining

    def stored(self, call: Call, **settings: Any) -> Choice | None:
        """The winner of the very search that `search_with` would make."""
        plan = self._plan(call, settings)
        if (result := plan.stored()) is None or result.best.config in plan.confirmer.refuted:
            return None
        choice = self._winner(plan, result)
        return choice if self.usable(call, choice) else None

    def guesses(self, call: Call) -> Iterator[Choice]:
        """Usable configs, best first, found without timing: stored ones, a rule's, the nearest shapes', and others."""
        return (choice for choice in self._guesses(call) if self.usable(call, choice))

    def _guesses(self, call: Call) -> Iterator[Choice]:
        plan = self._plan(call)
        seen: set[Config] = set()
        refuted = plan.confirmer.refuted
        # With no store, only this process knows what has won in the call's bucket.
        met = [each for each in self._met.choices_for(plan) if plan.stored_search is None and self._allows(each, plan)]
        winners: list[Guess] = [(each.config, "stored", each.result) for each in met[::-1] if each.result is not None]
        for config, origin, result in chain(winners, self._dispatch(plan).guesses()):
            if len(seen) >= _MAX_GUESSES:
                return
            if config not in seen and config not in refuted:
                seen.add(config)
                yield _choice(plan, config, origin, result)

    def guess(self, call: Call) -> Choice:
        """The first of `guesses`. If there is none, the first config, whose launch will show what is wrong."""
        first = next(self.guesses(call), None)
        return first or self.fixed(call, next(iter(call.space)) if call.default is None else call.default)

    def fixed(self, call: Call, config: Mapping[str, Any]) -> Choice:
        """A config that was decided in another way, with the arguments that heuristics derive for it."""
        return _choice(self._plan(call), as_config(config), "heuristic", None)

    def report(self, call: Call, choice: Choice, *, elapsed_s: float = 0.0) -> None:
        """Count a choice in the summary of `tunefork run`, and in profiles. `pick` does this itself."""
        origin = choice.origin
        if (
            origin == "nearest"
            and not choice.interim
            and self._dispatch(self._plan(call)).ruling.settles(choice.config)
        ):
            origin = "stored"
        run_session.report(name := _name_of(call.fn), origin, choice.result, elapsed_s)
        standing.note_choice(name, self._policy().key_of(call), call, choice)

    def report_left_alone(self, fn: Any, why: str) -> None:
        """Have that summary say why a function runs as it was written."""
        run_session.report_left_alone(name := _name_of(fn), why)
        standing.note_obstacle(name, why)

    def must_raise(self, error: TuneforkError) -> bool:
        """Whether a failed search is the user's to hear of, as going on would overrule one of their settings."""
        if (
            isinstance(error, FaultyConfigs | DamagedPins | BadBundle | MissingStore | Miss | Tied)
            or self._policy().has_reference
        ):
            return True
        given = {name for name, value in self.settings.items() if value is not None}
        if isinstance(error, TuningError):
            return "check" in given and not self.is_strict and any(trial.status in FAULTY for trial in error.trials)
        is_misused = isinstance(error, UsageError) and not isinstance(error, Unrepeatable)
        return is_misused and bool(given & {"outputs", "timer", "provider"})

    def _carry_out(self, call: Call, settings: Mapping[str, Any]) -> Choice:
        plan = self._plan(call, settings)
        plan.confirmer.expect_search()
        with self.running():
            if (retuning := self._decision.retuning) is not None:
                unstored = self._plan(call, {**settings, "store": False, "retune": True})
                return self._winner(plan, retuning.carry_out(plan, unstored))
            result = plan.carry_out(nested=call.nested)
            return self._winner(plan, barring(result, plan.confirmer.refuted))

    def _winner(self, plan: Plan, result: Result) -> Choice:
        refuse_tie(plan.problem, result)
        choice = _choice(plan, result.best.config, "stored" if result.reused == len(result.trials) else "tuned", result)
        policy = self._policy()
        # With `tune_on`, the user has said which data counts.
        may_be_retuned = policy.conduct.defers and policy.tune_on is None
        return attrs.evolve(choice, won_at=sizes_won_at(plan, choice)) if may_be_retuned else choice

    def _first_that_works(self, attempts: Sequence[Attempt]) -> Choice:
        errors: list[TuneforkError] = []
        for attempt in attempts:
            if errors and not attempt.suits(errors):
                continue
            try:
                choice = self.search_with(attempt.call, **attempt.settings)
            except TuneforkError as error:
                if self.must_raise(error) or isinstance(error, Unrepeatable):
                    raise
                errors.append(error)
                continue
            if attempt.warning is not None:
                warn_once(f"{attempt.warning}: {errors[-1]}" if errors else attempt.warning)
            return choice
        # What became of the configs says more than why a later attempt could not start.
        raise next((error for error in reversed(errors) if isinstance(error, TuningError)), errors[-1])

    def _stuck_to(self, first: Attempt, others: Sequence[Attempt]) -> Choice | None:
        """The stored winner of a later attempt that sticks, unless the first attempt has one of its own."""
        sticking = [attempt for attempt in others if attempt.sticks]
        stored_search = self._plan(first.call, first.settings).stored_search if sticking else None
        if stored_search is None or not stored_search.key_folder.names(RECORD):
            return None
        if self.stored(first.call, **first.settings) is None:
            for attempt in sticking:
                if (choice := self.stored(attempt.call, **attempt.settings)) is not None:
                    if attempt.warning is not None:
                        warn_once(f"{attempt.warning}: an earlier run found no other way")
                    return choice
        return None

    def _refined(self, call: Call, choice: Choice) -> Choice:
        if (attempt := self.refinement(call, choice)) is None:
            return choice
        self._decision.refining = True
        try:
            return self.search_with(attempt.call, **attempt.settings)
        except TuneforkError as error:
            warn_once(f"{self._plan(call).problem.name} keeps the best of its given configs: {error}")
            return choice
        finally:
            self._decision.refining = False

    def _dispatch(self, plan: Plan) -> Dispatch:
        policy = self._policy()
        return Dispatch(plan, policy.buckets, policy.bundle, self._digests)

    def _policy(self, overrides: Mapping[str, Any] | None = None) -> Policy:
        if self._decision.policy is not None and not overrides:
            return self._decision.policy
        return Policy.read({**self.settings, **(overrides or {})}, own=self.own_settings())

    def _plan(self, call: Call, overrides: Mapping[str, Any] | None = None) -> Plan:
        decision = self._decision
        if not overrides and call in decision.plans:
            return decision.plans[call]
        own = self._policy()
        policy = self._policy(overrides) if overrides else own
        demand = attrs.evolve(
            self._demand, strict=own.is_strict, of_all=own.fails_on_wrong, may_write=policy.conduct.searches
        )
        plan = policy.plan(call, self._digests, demand, tie_keeps_default=self.tie_keeps_default)
        if not overrides and decision.policy is not None:
            decision.plans[call] = plan
        return plan


class _Decision(threading.local):
    """What a thread keeps while it is inside a tuner's `deciding`. Outside, the policy is None."""

    def __init__(self) -> None:
        self.policy: Policy | None = None
        self.plans: dict[Call, Plan] = {}
        self.searching = False
        """Whether configs are being tried, so that a call of the function comes from one of them or the reference."""
        self.refining = False
        """Whether the configs under search are the tuner's own ideas, whose faults are not the user's."""
        self.retuning: SearchAgain | None = None
        """Set while a key that has a winner is searched on other data."""


class _Deciding(threading.local):
    """How many tuners a thread is deciding for. A reference may call another self-tuning function."""

    depth = 0


_DECIDING = _Deciding()


def _name_of(fn: Any) -> str:
    return str(getattr(pick_adapter(fn).unwrap(fn), "__name__", type(fn).__name__))


def _choice(plan: Plan, config: Config, origin: Origin, result: Result | None) -> Choice:
    return Choice(config, origin, result=result, derive=plan.advice.deriver(config))


def _release_tuners() -> None:
    """In a forked child, the threads that were tuning are gone, and must not be waited for."""
    for tuner in _TUNERS:
        if tuner.lock.acquire(blocking=False):
            tuner.lock.release()
        else:
            tuner.lock = threading.RLock()


_TUNERS: weakref.WeakSet[Decider] = weakref.WeakSet()
os.register_at_fork(after_in_child=_release_tuners)
