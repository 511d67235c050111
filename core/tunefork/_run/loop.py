"""The loop: configs from the strategy to the provider, trials back to the strategy and on to the handlers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from .._errors import TuneforkError, describe, first_line, log
from .._model.contracts import Handler, Provider, Strategy
from .._model.problem import Problem
from .._model.result import Findings, Interrupted, Result, Trial, TuningError
from .._model.search import Related
from .._system.slices import slices
from .feed import RunFeed
from .heuristics import Advice
from .history.disputes import with_only_the_default
from .history.stored_search import StoredSearch
from .written import favour_written

NamedHandlers = Sequence[tuple[str, Handler]]
"""Each handler of a run, after the name that warnings call it by."""


class _Handlers:
    """The handlers of one run, which are told of each event in turn. One that raises costs a warning, and no more."""

    def __init__(self, handlers: NamedHandlers, run: Result) -> None:
        self._handlers, self._run = handlers, run
        self._warned: set[int] = set()
        self.started = False

    def start(self) -> None:
        if not self.started:
            self.started = True
            self.tell(lambda handler: handler.start(self._run))

    def trial(self, trial: Trial) -> None:
        self.tell(lambda handler: handler.trial(trial))

    def tell(self, event: Callable[[Handler], None]) -> None:
        self.start()
        for position, (name, handler) in enumerate(self._handlers):
            try:
                event(handler)
            except (Exception, SystemExit) as error:
                if position not in self._warned:
                    self._warned.add(position)
                    log.warning("handler %s failed: %s", name, describe(error))


def replay_result(result: Result, handlers: NamedHandlers) -> Result:
    """Give the handlers a stored result as they would get a new one."""
    listeners = _Handlers(handlers, attrs.evolve(result, trials=()))
    for trial in result.trials:
        listeners.trial(trial)
    listeners.tell(lambda handler: handler.finish(result))
    return result


def run_loop(
    run: Result,
    advice: Advice,
    strategy: Strategy,
    provider: Provider,
    handlers: NamedHandlers,
    stored_search: StoredSearch | None = None,
    earlier: Sequence[Trial] = (),
    related: Callable[[], Sequence[Related]] = tuple,
) -> Result:
    """Carry out the run that `run`, a result without trials, describes. It goes on from the `earlier` trials."""
    problem = advice.problem
    listeners = _Handlers(handlers, run)

    def publish(trial: Trial) -> None:
        if stored_search is not None:
            stored_search.log(trial)
        listeners.trial(trial)

    feed = RunFeed(run, advice, strategy, publish, earlier, stored_search.spent_s if stored_search else 0.0, related)
    findings = Findings()
    interrupted = False
    fault: Exception | None = None
    try:
        stream = iter(provider.run(problem, feed))
        try:
            listeners.start()
            for trial in earlier:
                listeners.trial(trial)
            for item in stream:
                if isinstance(item, Findings):
                    findings = item
                elif isinstance(item, Trial):
                    slices.check()
                    feed.report(item)
                    slices.pause()
                else:
                    raise TypeError(f"run() must yield trials, not {item!r}")
        finally:
            if hasattr(stream, "close"):
                stream.close()
    except KeyboardInterrupt:
        interrupted = True
    except TuneforkError as error:
        if not listeners.started:  # The provider refused the problem, so there was no run.
            raise
        fault = error
    except (Exception, SystemExit) as error:
        fault = TuneforkError(f"provider {run.provider} failed: {describe(error)}")
        fault.__cause__ = error

    failure = fault or feed.fault
    if fault is not None:  # A provider's last checks, such as those on other data, may not have run.
        findings = attrs.evolve(findings, checked=None)
    result = feed.outcome()
    if interrupted or failure is not None:
        result = attrs.evolve(result, stopped="interrupted" if interrupted else "error")
    result = _complete(attrs.evolve(result, notes=(*result.notes, *advice.notes)), problem, findings)
    if failure is not None and not interrupted:
        result = attrs.evolve(result, notes=(*result.notes, describe(failure)))
        if result.ranked:
            log.warning("the run ended early: %s", describe(failure))
    if stored_search is not None:
        stored_search.keep(result)
    listeners.tell(lambda handler: handler.finish(result))
    if interrupted:
        raise Interrupted(result)
    if not result.ranked:
        raise failure or TuningError(result)
    return result


def _complete(result: Result, problem: Problem, findings: Findings) -> Result:
    """The result with the provider's findings and notes, and the winner as source code."""
    result = with_only_the_default(problem, with_findings(result, problem, findings))
    notes = list(result.notes)
    default = next((trial for trial in result.trials if trial.config == problem.default), None)
    if result.ranked and default is not None and default.status != "ok":
        why = f"{default.status}: {first_line(default.error or '')}"
        notes.append(f"the default config is unusable ({why}); the baseline is the first that works")
    snippet = problem.adapter.snippet(result.best.config) if result.ranked else None
    return attrs.evolve(result, notes=tuple(notes), snippet=snippet)


def with_findings(result: Result, problem: Problem, findings: Findings) -> Result:
    """A result has a field for each of the findings."""
    fields = attrs.asdict(findings, recurse=False)
    if findings.checked == "reference":
        fields["checked"] = problem.reference_checked
    return favour_written(attrs.evolve(result, **{**fields, "notes": (*result.notes, *findings.notes)}), problem)
