"""tunefork's side of a GEMM: candidates before Inductor compiles, and a stored record once it has timed them.

Inductor times long after it asks, so these are two runs. The first reads the heuristics and the store, and tries
nothing. The second replays Inductor's timings.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from tunefork import Config, Device, Feed, Findings, Problem, Provider, Search, Strategy, Trial, TuningError
from tunefork.kit import Call, Choice, Tuner

from ._gemm import Gemm, Operand
from ._shortlist import leanest, shortlist

TIMER = "inductor"


@attrs.frozen(eq=False)
class Timings(Provider):
    """Reports what Inductor measured."""

    device: Device
    trials: Sequence[Trial] = ()
    aten_us: float | None = None

    def find_device(self, place: str | None) -> Device:
        return self.device

    def run(self, problem: Problem, feed: Feed) -> Iterator[Trial | Findings]:
        trials = {trial.config: trial for trial in self.trials}
        yield from (trials[config] for config in feed)
        yield Findings(peer_us=self.aten_us, notes=("Inductor timed these, without an epilogue. The peer is ATen.",))


@attrs.frozen(eq=False)
class Shortlist(Strategy):
    """Proposes the configs that Inductor timed. The store tells searches apart by `count`."""

    count: int | None
    configs: Sequence[Config] = ()

    def propose(self, search: Search) -> Iterator[Config]:
        return iter(self.configs)


@attrs.frozen(eq=False)
class Survey(Strategy):
    """A strategy that proposes nothing, and only works out the shortlist from what the search knows."""

    gemm: Gemm
    count: int
    found: list[Config] = attrs.Factory(list)

    def propose(self, search: Search) -> Iterator[Config]:
        self.found.extend(shortlist(self.gemm, search, self.count))
        return iter(())


@attrs.define(eq=False)
class Offer:
    """The configs that Inductor was given for one GEMM. It is kept until Inductor has timed them."""

    gemm: Gemm
    configs: list[Config]
    awaited: bool
    """Whether its timings are still to be stored."""


class Advisor(Tuner):
    """The tuner behind Inductor: it offers configs for each GEMM, and stores the times that Inductor measures.

    `enable` makes one, which serves all compiles until the next `enable` or `disable`.
    """

    def __init__(self, candidates: int, settings: Mapping[str, Any]) -> None:
        # Inductor does the timing, so `tunefork run`'s flags for timing cannot apply, and no budget may cut its replay.
        unlimited = {"budget": "365d", "max_trials": 10**9}
        super().__init__({**settings, **unlimited, "op": "matmul", "timer": TIMER, "objective": "time"})
        self.candidates = candidates

    def describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any = None) -> Call:
        (gemm,) = args
        # Heuristics know no batch. As more rows, it fills the device in the same way.
        sizes = {"M": gemm.key["M"] * gemm.key.get("B", 1), "N": gemm.key["N"], "K": gemm.key["K"]}
        left = Operand((sizes["M"], sizes["K"]), gemm.key["dtype"], gemm.device.place)
        return Call(fn=gemm.template, args=(), kwargs={"left": left, **sizes}, key=gemm.key, space=gemm.space)

    def offer(self, gemm: Gemm) -> Offer:
        call, tuning = self.describe((gemm,), {}), self.searches
        with self.lock:
            choice = self._known(gemm, call) if tuning else self._guessed(gemm, call)
            if choice is not None:
                configs = [choice.config]
                self.report(call, choice)
            elif tuning:
                configs = list(gemm.stock) if gemm.exhaustive else self._survey(gemm, call, self.candidates)
            else:
                configs = self._survey(gemm, call, 1, store=False)
                self.report(call, Choice(configs[0], "heuristic"))
        if not gemm.has_fallback:
            configs = list(dict.fromkeys([*configs, leanest(gemm)]))
        return Offer(gemm, configs, awaited=tuning and choice is None)

    def record(self, offer: Offer, trials: Sequence[Trial], aten_us: float | None) -> None:
        offer.awaited = False
        gemm, call = offer.gemm, self.describe((offer.gemm,), {})
        strategy = Shortlist(self._count(gemm), [trial.config for trial in trials])
        # Where every config failed, ATen runs and there is no winner to keep.
        with self.lock, contextlib.suppress(TuningError):
            timings = Timings(gemm.device, trials, aten_us)
            self.report(call, self.search_with(call, strategy=strategy, provider=timings, retune=True))

    def _count(self, gemm: Gemm) -> int | None:
        return None if gemm.exhaustive else self.candidates

    def _known(self, gemm: Gemm, call: Call) -> Choice | None:
        choice = self.stored(call, strategy=Shortlist(self._count(gemm)), provider=Timings(gemm.device))
        return choice if choice is not None and gemm.allows(choice.config) else None

    def _guessed(self, gemm: Gemm, call: Call) -> Choice | None:
        """The stored winner, or the nearest shape's."""
        placed = Advisor(self.candidates, {**self.settings, "provider": Timings(gemm.device)})
        for choice in placed.guesses(call):
            if choice.origin == "heuristic":
                break
            if gemm.allows(choice.config):
                return choice
        return None

    def _survey(self, gemm: Gemm, call: Call, count: int, **settings: Any) -> list[Config]:
        survey = Survey(gemm, count)
        with contextlib.suppress(TuningError):  # That is how a run without trials ends.
            self.search_with(call, strategy=survey, provider=Timings(gemm.device), handlers=(), **settings)
        return survey.found
