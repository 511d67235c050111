"""Merges the heuristics that apply to a problem into one voice."""

from __future__ import annotations

import copy
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import attrs

from .._errors import describe, log
from .._model.config import Config, as_config
from .._model.contracts import Heuristic
from .._model.problem import Problem, integers
from .._model.result import Trial
from .._plugins.registry import installed, label, lookup

T = TypeVar("T")

# A heuristic is no longer asked for suggestions after this many in a row that are repeats or outside the space.
_MAX_USELESS = 10_000
_MAX_KNOWN_CALLS = 4096


def named_heuristics(choices: Sequence[str | Heuristic] | None) -> dict[str, Heuristic] | None:
    """The heuristics that the user named, by the names that results give them. None stands for all that apply."""
    if choices is None:
        return None
    named: dict[str, Heuristic] = {}
    for choice in choices:
        name = label(choice)
        named[f"{name}#{len(named) + 1}" if name in named else name] = lookup(Heuristic, choice)
    return named


class Advice:
    """The heuristics that apply to one problem, asked as one. A plan makes it, and it lasts as long as the plan.

    They are asked in order, the most specific first. One that raises is dropped with a warning.
    """

    def __init__(self, problem: Problem, named: Mapping[str, Heuristic] | None, adjustable: bool = True) -> None:
        self.problem = problem
        self.notes: list[str] = []
        self._active = dict(installed(Heuristic) if named is None else named)
        ranks = {name: self._ask(name, lambda h: _rank(h, problem, named is not None)) for name in list(self._active)}
        if named is not None:
            self.notes += [f"heuristic {name} does not apply here" for name in self._active if ranks[name] is None]
        applying = {name: rank for name, rank in ranks.items() if rank}
        self._active = {name: self._active[name] for name in sorted(applying, key=applying.__getitem__)}
        self.names = tuple(self._active)
        for name, (args, kwargs) in self._answers(lambda h: _adjusted(h, problem) if adjustable else None):
            self.problem = attrs.evolve(problem, args=args, kwargs=kwargs)
            self.notes.append(f"heuristic {name} adjusted the arguments; the winner is for the adjusted call")
            break

    def suggestions(self) -> Iterator[Config]:
        """The configs to try first: one from each heuristic in turn, inside the space and without repeats."""
        seen: set[Config] = set()

        def useful(heuristic: Heuristic) -> Iterator[Config]:
            useless = 0
            for config in map(as_config, heuristic.suggest(self.problem)):
                if config not in seen and config in self.problem.space:
                    useless = 0
                    seen.add(config)
                    yield config
                elif (useless := useless + 1) >= _MAX_USELESS:
                    return

        turns = deque((name, useful(heuristic)) for name, heuristic in self._active.items())
        while turns:
            name, stream = turns.popleft()
            if (config := self._ask(name, lambda _: next(stream, None))) is not None:  # noqa: B023
                turns.append((name, stream))
                yield config

    def reject(self, config: Config) -> str | None:
        reasons = self._answers(lambda h: h.reject(self.problem, config))
        return next((f"{name}: {reason}" for name, reason in reasons), None)

    def defer(self, config: Config) -> bool:
        return any(self._answers(lambda h: h.defer(self.problem, config)))

    def estimate(self, config: Config, problem: Problem | None = None) -> float | None:
        """A guess at the config's time, from the most specific heuristic that has one."""
        guesses = self._answers(lambda h: float(h.estimate(problem or self.problem, config) or 0))
        return next((guess for _, guess in guesses if 0 < guess < math.inf), None)

    def observe(self, trial: Trial) -> None:
        for name in list(self._active):
            self._ask(name, lambda h: h.observe(self.problem, trial))

    def derive(self, config: Config, problem: Problem | None = None) -> dict[str, Any]:
        """For each argument, the most specific heuristic's value. What the call or the config sets is left alone."""
        call = problem or self.problem
        derived: dict[str, Any] = {}
        for _, arguments in () if call.as_written else self._answers(lambda h: dict(h.derive(call, config))):
            derived = {**arguments, **derived}
        given = {*call.arguments, *call.adapter.supplied(call.fn)} if derived else set()
        return {name: value for name, value in derived.items() if name not in config and name not in given}

    def deriver(self, config: Config) -> Callable[[Sequence[Any], Mapping[str, Any]], dict[str, Any]] | None:
        """`derive` for other calls than this one, or None if it adds nothing. It keeps no tensor alive."""
        if not self.derive(config):
            return None
        bare = copy.copy(self)
        problem = bare.problem = attrs.evolve(self.problem, args=(), kwargs={}, grid=None)
        known: dict[tuple[Any, ...], dict[str, Any]] = {}

        def derive(args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
            traits = (*kwargs, *map(_traits, (*args, *kwargs.values())))
            if (derived := known.get(traits)) is None:
                if len(known) >= _MAX_KNOWN_CALLS:
                    known.clear()
                call = attrs.evolve(problem, args=tuple(args), kwargs=kwargs)
                derived = known[traits] = bare.derive(config, attrs.evolve(call, shape=integers(call.arguments)))
            return derived

        return derive

    def _answers(self, question: Callable[[Heuristic], T | None]) -> Iterator[tuple[str, T]]:
        for name in list(self._active):
            if answer := self._ask(name, question):
                yield name, answer

    def _ask(self, name: str, question: Callable[[Heuristic], T]) -> T | None:
        if name not in self._active:
            return None
        try:
            return question(self._active[name])
        except (Exception, SystemExit) as error:
            del self._active[name]
            self.notes.append(f"heuristic {name} failed, and was dropped: {describe(error)}")
            log.warning("%s", self.notes[-1])
            return None


def _traits(value: Any) -> Any:
    """What derived arguments may follow from. A value of any other kind is never taken for one seen before."""
    if value is None or type(value) in (int, bool, float, str):
        return value
    if type(value).__name__ in ("Tensor", "Parameter"):
        return value.shape, value.stride(), value.dtype, value.data_ptr() % 16
    return object()


def _rank(heuristic: Heuristic, problem: Problem, named: bool) -> tuple[bool, bool, bool, int] | None:
    """A sort key that puts specific heuristics first, or None for one that does not apply.

    As in Inductor, the kernel counts most, then the op, then the device.
    """
    device = problem.device
    priority = heuristic.priority(device)
    matches = (
        heuristic.kernel in (None, problem.name, getattr(problem.adapter.unwrap(problem.fn), "__name__", None))
        and heuristic.op in (None, problem.op)
        and heuristic.device in (None, device.kind, device.vendor, device.arch)
    )
    if not (matches and (named or priority is not None) and heuristic.applies(problem)):
        return None
    return heuristic.kernel is None, heuristic.op is None, heuristic.device is None, -(priority or 0)


def _adjusted(heuristic: Heuristic, problem: Problem) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    if (call := heuristic.adjust(problem)) is None:
        return None
    args, kwargs = call
    return tuple(args), dict(kwargs)
