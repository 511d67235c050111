"""The way into a self-tuning function's choices, and what spares its calls a wait. `decider` has the rest."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, ClassVar

import attrs

from .._errors import BadSetting, TuneforkError, Unrepeatable, log, warn_once
from .._model.config import Config
from .._model.problem import Adapter, Problem
from .._model.result import Result, Trial, TuningError
from .._model.space import Space
from .._plugins.registry import installed
from .._plugins.selection import pick_adapter, why_untunable
from .._run.describe import named_arguments
from .._run.history.confirming import passed
from .._run.history.stored_search import with_faults
from .._run.plan import Plan
from .._store.digest import Unidentifiable, digest
from .._store.launches import NotedLaunch
from .._store.sizes import Sizes
from .._system.boundary import boundary
from .._system.slices import slices
from . import background
from .call import Call, Choice, on_data
from .decider import Decider
from .deploying.dispatch import Dispatch
from .deploying.last_run import last_run
from .faults import fail_on_faults
from .monitoring.evidence import Side
from .monitoring.monitor import Monitor
from .policy import Policy
from .profiling.shapes import counted
from .retuning.job import RETIMING, Retuning, alone, retime
from .retuning.records import Kept, SearchAgain
from .strict import BATCH, first_checked

_FAILED_AGAIN = "it failed the check that followed its search, which had been broken off"


class _NoCheckedWinner(Unrepeatable):
    """A search was broken off, and its leader cannot be checked again. No attempt by time alone may follow."""


class Tuner(Decider):
    """Picks the config of each key of one function. It lasts as long as the function.

    An adapter subclasses it, and keeps its own quick path for known keys. For a new key, the adapter calls `describe`
    and then `pick`. To take part in mode `background`, it also fills in `detach`, and gives `Call.on_winner`.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = dict(settings)
        self.lock = threading.RLock()
        super().__init__()
        self._has_begun = self._has_deferred = False
        self._interims: set[Config] = set()
        self._unfit: set[Config] = set()
        self._is_restless = False
        """Whether the program has changed what the function reads while one of its calls was waiting for its search."""

    # What a subclass may fill in.

    fails_only_as_it_runs: ClassVar[bool] = False
    """Whether `usable` cannot tell which configs suit a call. Another key's winner is then no safe interim config."""

    def compile_effort(self, call: Call, choice: Choice) -> float:
        """A guess, in any unit, at how long the config takes to compile for this call. 0 if it is ready to launch."""
        return 0.0

    def detach(self, call: Call, problem: Problem) -> Callable[[], Call]:
        """Copy what a search needs of the call as it is now. The result gives a call on those copies, later.

        It must hold nothing of the program's tensors. Raise `Unrepeatable` if a later search would be wrong or unsafe.
        """
        raise Unrepeatable("its adapter cannot copy a call")

    def watched(self, call: Call) -> Sequence[object]:
        """The user's functions that a search calls, beside the reference. A later search needs them unchanged."""
        return [call.fn]

    def drawing_apart(self) -> contextlib.AbstractContextManager[object]:
        """Surrounds `tune_on`, so that its random draws do not count for the program."""
        return contextlib.nullcontext()

    # The way in.

    def pick(self, call: Call) -> Choice:
        """The config for a call whose key the adapter has not met. It may tune, on copies of the arguments."""
        with self.deciding():
            if why_untunable(call.args, call.kwargs):
                return attrs.evolve(self.unrunnable(call), provisional=True)
            plan = self._plan(call)
            if not self._has_begun:
                self._has_begun = True
                last_run().begin(plan, self.searches)
            choice = self._without_waiting(call, plan) if self._defers(call, plan) else None
            if choice is None:
                # A search that is paused between slices may hold the key's lock, and only the next call resumes it.
                stored_search = plan.stored_search if slices.is_busy else None
                is_held_up = stored_search is not None and stored_search.key_folder.is_locked_by_another_thread()
                choice = self._settle(attrs.evolve(call, nested=True) if is_held_up else call)
            return counted(plan.problem, self._monitored(call, choice))

    def search_with(self, call: Call, **settings: Any) -> Choice:
        """As `Decider.search_with`, on the data that `tune_on` gives."""
        if (tune_on := self._policy().tune_on) is not None:
            with self.drawing_apart():
                call = on_data(call, tune_on)
        choice = super().search_with(call, **settings)
        if choice.result is not None and choice.result.stopped == "error":
            with self.running():
                return self._checked_again(call, settings, choice.result)
        return choice

    def _checked_again(self, call: Call, settings: Mapping[str, Any], result: Result) -> Choice:
        """The best config that holds, of a search that ended on an error and so may have missed its last checks."""
        plan = self._plan(call, settings)
        if self._fails_on_faults:
            fail_on_faults(plan.confirmer.check([trial.config for trial in result.ranked]))

        def without_best(count: int) -> Result:
            failed = {each.config: Trial(each.config, "wrong", error=_FAILED_AGAIN) for each in result.ranked[:count]}
            return with_faults(result, failed)

        choices = (self._winner(plan, without_best(count)) for count in range(len(result.ranked)))
        if self.is_strict or call.as_written or "reference" in settings:
            if call.own_arrays:
                raise TuneforkError(f"{result.name} has no checked winner under tune_on: {result.notes[-1]}")
            return first_checked(plan, choices)
        for choice in choices:
            if plan.confirmer.holds(choice.config, result):
                # It also holds where no check was possible. It would then have won on its time alone.
                if plan.problem.check is False or plan.confirmer.known(choice.config):
                    return choice
                break
        raise _NoCheckedWinner(f"{result.name} has no checked winner: {result.notes[-1]}")

    def must_raise(self, error: TuneforkError) -> bool:
        return isinstance(error, BadSetting) or super().must_raise(error)

    def space_for(self, space: Space, fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Space:
        """A space as it is for one call of `fn`. The key must hold each of its `arguments`."""
        if not space.arguments:
            return space
        return space.for_call(named_arguments(fn, args, kwargs))

    # Interim configs.

    def give_slice(self) -> None:
        """Call it at the start of a call, if `kit.slices.wanted`. The background gets its time from that."""
        background.give_slice()

    def before_interim(self) -> bool:
        """Call it before each use of an `interim` choice. If it gives True, look the key's choice up again."""
        return background.before_interim()

    def give_up(self, interim: Choice) -> bool:
        """Tell of an interim config that cannot run, so that it is none again. Returns whether that is news."""
        is_news = interim.config not in self._unfit
        self._unfit.add(interim.config)
        return is_news

    def _defers(self, call: Call, plan: Plan) -> bool:
        """Whether the call is to run with an interim config, if its winner is not at hand."""
        conduct = self._policy().conduct
        is_asked = not self._is_restless if conduct.defers else conduct.searches and background.in_block()
        is_awaited = self._decision.searching or call.nested or slices.in_job
        return is_asked and call.on_winner is not None and not (is_awaited or plan.capturing or plan.confirmer.is_idle)

    def _without_waiting(self, call: Call, plan: Plan) -> Choice | None:
        """A winner that needs no run, or else an interim choice. None if the call has to be tuned now."""
        started, policy = time.monotonic(), self._policy()
        # With `widen`, the winner of the given configs is only a step on the way.
        result = None if policy.widen and not call.as_written else plan.stored()
        for known in (*self._met.choices_for(plan), *([self._winner(plan, result)] if result else [])):
            is_sure = self._allows(known, plan) and plan.confirmer.is_sure(known.config, known.result)
            if is_sure and not policy.fails_on_wrong and self.usable(call, known):
                return self._settle(call, known)
        with boundary():
            is_idle = plan.problem.adapter.is_idle(plan.problem)
            try:
                later = self._for_later(call, plan) if policy.conduct.defers and not is_idle else None
            except (Unrepeatable, Unidentifiable) as error:
                warn_once(f"{plan.problem.name} cannot be tuned in the background, so its call waits: {error}")
                return None
            if (choice := self._interim(call, plan)) is None:
                return None
        choice = attrs.evolve(
            choice, interim=True, per_size=policy.is_strict, provisional=choice.provisional or is_idle
        )
        if later is None or choice.provisional:
            return attrs.evolve(choice, holds_while=background.holds_interims)
        if choice.origin != "stored":
            self.report(call, choice, elapsed_s=time.monotonic() - started)
        self._has_deferred = True
        slices.add(background.Search(plan, choice, later))
        return choice

    def _interim(self, call: Call, plan: Plan) -> Choice | None:
        """The guess that can run soonest, while the others start to compile. With a reference, it has been checked."""
        policy = self._policy()
        met = [attrs.evolve(each, origin="stored") for each in self._met.choices_for(plan) if self._allows(each, plan)]
        possible = (
            attrs.evolve(each, interim=True)
            for each in ([self.fixed(call, call.default)] if call.as_written else chain(met, self._likely(call)))
            if each.config not in self._unfit and plan.confirmer.known(each.config) is not False
        )
        effort = functools.partial(self.compile_effort, call)
        ordered = background.quickest_first(possible, effort, self._interims, plan.problem.default)
        if (likeliest := next(ordered, None)) is None:
            return None
        # Where a binary fits, an earlier key has asked for the others. The search makes up for any that it has not.
        is_by_bits = policy.is_strict and not policy.has_reference
        if (needs_compile := bool(effort(likeliest))) or not policy.conduct.defers:
            # One that has won somewhere is likely to be in the compiler's cache, and a worker would only add a wait.
            is_new = needs_compile and likeliest.origin == "heuristic"
            self._compile_all(plan, likeliest.config, by_worker=is_new and not is_by_bits)
        if is_by_bits:  # The default's bits are the ones that count.
            return self.untuned(call)
        usable = (choice for choice in chain([likeliest], ordered) if self.usable(call, choice))
        if (first := next(usable, None)) is None:
            return None
        self._interims.add(first.config)
        if not policy.is_strict:
            return first
        try:
            with self._trying(call):
                return first_checked(plan, chain([first], usable))
        except TuningError:
            if not plan.confirmer.refuted:
                raise
            return None  # A search may let one of those off.

    def _likely(self, call: Call) -> Iterator[Choice]:
        """The guesses that may serve as an interim config. If any may fail, the user's own order comes before ours."""
        has_given_first = not self.fails_only_as_it_runs
        for guess in self._guesses(call):
            if guess.origin != "stored" and not has_given_first:
                has_given_first = True
                yield self.untuned(call)
            if not (self.fails_only_as_it_runs and guess.origin == "nearest"):
                yield guess

    def _compile_all(self, plan: Plan, interim: Config, by_worker: bool) -> None:
        """Have workers compile a key's other configs. With `by_worker` they compile the interim too, and this waits.

        A compile in this process would share the interpreter with the front ends of all the others.
        """
        future = None
        try:
            if by_worker and not background.is_importing():
                alone = attrs.evolve(plan.problem, space=Space.of([interim]))
                future = plan.provider.compile_ahead(alone, {interim: plan.advice.derive(interim)})
            plan.compile_ahead(
                [config for config in _needed(self._dispatch(plan), self._policy()) if config != interim]
            )
        except Exception as error:  # The search meets the same error, and reports it.
            log.debug("%s is not compiled ahead: %r", plan.problem.name, error)
        if future is not None:
            # A search may need the lock of its own tuner, so none that has searches pending may be holding one.
            background.await_compile(future, may_lend=not self._has_deferred and self._decides_alone())

    def _for_later(self, call: Call, plan: Plan) -> background.Later:
        policy, name = self._policy(), plan.problem.name
        restore, has_changed = self.detach(call, plan.problem), self._change_detector(call, plan)

        def is_outdated() -> bool:
            if not has_changed():
                return False
            self._is_restless = True
            warn_once(
                f"{name} reads variables that the program changes, so from now on its calls wait for their search"
            )
            return True

        def settle(copy: Call) -> Choice:
            """Under the settings of the time of the call. It takes no lock that calls would wait for."""
            with self._deciding_by(policy):
                choice = self._settle(copy)
                self.usable(copy, choice)  # This loads it, so that a graph can be captured next.
                return self._monitored(copy, choice)

        return background.Later(restore=restore, settle=settle, is_outdated=is_outdated, must_raise=self.must_raise)

    def _change_detector(self, call: Call, plan: Plan) -> Callable[[], bool]:
        """Tells, later, whether the user's functions no longer see what they see now."""
        functions = [*self.watched(call), plan.problem.reference]
        at_the_call = digest(functions)

        def has_changed() -> bool:
            with contextlib.suppress(Unidentifiable):
                return digest(functions) != at_the_call
            return True

        return has_changed

    # Tuning a winner again.

    def _monitored(self, call: Call, choice: Choice) -> Choice:
        """The choice with a monitor, if it is a winner that may be tuned again and its provider can time real calls."""
        is_settled = not (choice.interim or choice.provisional)
        if (
            choice.won_at is None
            or choice.result is None
            or not is_settled
            or call.on_winner is None
            or call.as_written
        ):
            return choice
        plan = self._plan(call)
        if choice.per_size and Sizes.of(plan.problem.arguments).exact != choice.won_at:
            return choice
        if (stopwatch := plan.provider.stopwatch(plan.problem.device)) is None:
            return choice
        return attrs.evolve(choice, monitor=Monitor(plan, choice.result, choice.won_at, stopwatch, self._retune))

    def _retune(self, describe_call: Callable[[], Call], monitor: Monitor, suspicion: Side) -> bool:
        """See `Retuner`."""
        if background.is_importing() or not self.lock.acquire(blocking=False):  # Its holder may be tuning.
            return False
        try:
            with self.deciding(), boundary():
                policy = self._policy()
                if not policy.conduct.defers or self._is_restless:
                    monitor.close()
                    return True
                plan = self._plan(call := attrs.evolve(describe_call(), is_retune=True))
                later = background.Later(
                    restore=self.detach(call, plan.problem),
                    settle=functools.partial(self._settle_again, policy, monitor, suspicion),
                    is_outdated=self._change_detector(call, plan),
                    must_raise=lambda error: False,
                )
                self._has_deferred = True
                slices.add(Retuning(plan, monitor, later))
                return True
        finally:
            self.lock.release()

    def _settle_again(self, policy: Policy, monitor: Monitor, suspicion: Side, copy: Call) -> Choice:
        """The winner on a copy of a real call. Raises `Unfounded` if the old one takes its usual time there."""
        won = monitor.won
        with self._deciding_by(policy):
            plan = self._plan(copy)
            with self._trying(copy):
                retimed_us = retime(self._plan(alone(copy, won.best.config), RETIMING), won, suspicion)
            started = slices.clock()
            again = SearchAgain(won, retimed_us, monitor.since, policy.has_reference, plan.confirmer.refuted)
            try:
                choice = self._search_again(copy, plan, again)
            except (Kept, TuneforkError):
                if not (refutes := self._refute(plan, again)):
                    raise
                return Choice(won.best.config, "heuristic", provisional=True, refutes=refutes)
            self.report(copy, choice, elapsed_s=slices.clock() - started)
            refutes = self._refute(plan, again)
            self._met.choices_for(plan).insert(0, choice)
            return attrs.evolve(choice, monitor=monitor, per_size=policy.is_strict, refutes=refutes)

    def _search_again(self, copy: Call, plan: Plan, again: SearchAgain) -> Choice:
        """A winner that can be launched, or else a config that a reference finds right where the old winner is not."""
        self._decision.retuning = again
        try:
            choice = self._search_inside_boundary(copy, plan)
            if choice.result is None or not self.usable(copy, choice):
                raise Kept("no other config can be launched")
            if choice.origin == "tuned":
                again.note(choice.result)
            return choice
        except (Kept, TuneforkError):
            if not self._policy().has_reference or (other := self._right_instead(copy, again)) is None:
                raise
            return other
        finally:
            self._decision.retuning = None

    def _right_instead(self, copy: Call, again: SearchAgain) -> Choice | None:
        """If the old winner is wrong, a right guess. A search with a budget may have tried neither."""
        old, plan = again.won.best.config, self._plan(widest := self.widest(copy))
        with self._trying(copy):
            if old not in again.trials:
                again.note(plan.check(list(alone(copy, old).space)))
            untried = (each for each in self.guesses(widest) if each.config not in again.trials)
            while old in again.refuted and (batch := list(islice(untried, BATCH))):
                right = passed(again.note(plan.check([each.config for each in batch])))
                if (first := next((each for each in batch if each.config in right), None)) is not None:
                    return attrs.evolve(first, result=None)
        return None

    def _refute(self, plan: Plan, again: SearchAgain) -> frozenset[Config]:
        """Have this process and the store give up the configs that have proved wrong. Gives those that were in use."""
        refuted, met = again.refuted, self._met.choices_for(plan)
        for confirmer in (each.confirmer for each in dict.fromkeys([plan, *again.plans])):
            if again.has_right_config:
                confirmer.refute(refuted)
            else:
                confirmer.doubt(refuted)
        in_use = frozenset(refuted.keys() & {again.won.best.config, *(each.config for each in met)})
        met[:] = [each for each in met if each.config not in refuted]
        for config in in_use:
            background.warn_of_refuted(plan.problem.name, refuted[config])
        return in_use

    # Compiling early.

    def compile_ahead(self, call: Call, **settings: Any) -> None:
        """Have the provider begin to compile what `pick` will need for a call like this. Nothing runs or is stored."""
        plan = self._plan(call, settings)
        plan.compile_ahead(_needed(self._dispatch(plan), self._policy(settings)))

    def compile_for(self, calls: Sequence[Call], config: Config) -> None:
        """In `Call.on_winner`: compile a config for other calls, which need hold no data, and wait for that."""
        futures = []
        for call in calls:
            with contextlib.suppress(Exception):  # Its next launch compiles it.
                futures.append(self._plan(call).compile_ahead([config]))
        with slices.unattended():
            concurrent.futures.wait(filter(None, futures))

    def note_launch(self, fn: Any, digest: str, describe: Callable[[], Any]) -> None:
        """Tell of a winner's launch, so that the program's next start can compile it early.

        `digest` names the binary. `describe` gives JSON data for `Adapter.rebuild_launch`, or None.
        """

        def noted() -> NotedLaunch | None:
            adapter = pick_adapter(fn)
            name = next(name for name, each in installed(Adapter).items() if type(each) is type(adapter))
            return None if (data := describe()) is None else NotedLaunch(name, adapter.unwrap(fn).__name__, data)

        if last_run().is_news(digest) and (policy := self._policy()).conduct.searches:
            with contextlib.suppress(Exception):  # The launch has been made, and the list is only a hint.
                last_run().note(policy.settings.store, digest, noted)

    def await_launch(self, name: str, describe: Callable[[], Any]) -> None:
        """Call it before compiling a launch of the function `name`. It waits if that compile was begun early."""
        last_run().await_launch(name, describe)


def _needed(dispatch: Dispatch, policy: Policy) -> list[Config]:
    """The configs that `pick` will compile first."""
    plan = dispatch.plan
    if (result := plan.stored()) is not None:
        return [result.best.config]
    if policy.conduct.searches:
        return plan.first_configs()
    return [config for config, _, _ in islice(dispatch.guesses(), 1)]
