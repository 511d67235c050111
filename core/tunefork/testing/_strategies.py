"""The contract for strategies, which choose the configs to try."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import pytest

from .._model.contracts import Heuristic, Strategy
from .._model.problem import Problem
from .._model.result import Result, TuningError
from .._model.space import Space
from ._common import Contract, tried, tune_strictly
from ._scripted import MATMUL, ODD_SPACES, ScriptedProvider, anything, steady_cost


@attrs.frozen
class _Endless(Heuristic):
    """Suggests one config after another, and defers them all."""

    def suggest(self, problem: Problem) -> Iterator[Mapping[str, Any]]:
        return iter(problem.space)

    def defer(self, problem: Problem, config: Any) -> bool:
        return True


class StrategyContract(Contract):
    """The tests that every strategy must pass.

    Give it a fixture `strategy`: a spelling or an instance.
    """

    _kind = Strategy

    @pytest.fixture
    def make(self, strategy: str | Strategy) -> Any:
        return self._maker(strategy)

    def _search(self, make: Any, space: Space, provider: ScriptedProvider | None = None, **settings: Any) -> Result:
        settings = {"heuristics": [], "provider": provider or ScriptedProvider(steady_cost), **settings}
        result = tune_strictly(anything, space=space, strategy=make(), **settings)
        assert [trial.config for trial in result.trials if trial.status == "rejected"] == [], "it left the space"
        return result

    @pytest.mark.parametrize("name", ODD_SPACES)
    def test_it_searches_any_space_and_stays_inside(self, make: Any, name: str) -> None:
        assert self._search(make, ODD_SPACES[name], max_trials=12).ranked

    @pytest.mark.parametrize("width", [1, 8])
    def test_it_goes_on_past_failures_while_trials_end_out_of_order(self, make: Any, width: int) -> None:
        assert len(self._search(make, MATMUL.space, ScriptedProvider(width=width), max_trials=20).trials) > 1

    def test_a_seed_repeats_it(self, make: Any) -> None:
        first, second = (self._search(make, MATMUL.space, ScriptedProvider(), max_trials=20, seed=7) for _ in range(2))
        assert list(tried(first)) == list(tried(second)), "draw all randomness from search.rng"

    def test_with_no_budget_it_ends(self, make: Any) -> None:
        assert self._search(make, Space(x=range(6), y=range(4))).stopped == "done"

    def test_it_does_not_raise_when_every_config_fails(self, make: Any) -> None:
        with pytest.raises(TuningError):
            self._search(make, Space(x=range(30)), ScriptedProvider(lambda x: "crash"), max_trials=20)

    def test_advice_cannot_stall_it(self, make: Any) -> None:
        assert self._search(make, ODD_SPACES["vast"], heuristics=[_Endless()], max_trials=3).ranked
