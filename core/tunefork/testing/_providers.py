"""The contract for providers, which turn configs into trials."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import pytest

from .._model.contracts import Heuristic, Provider, Strategy
from .._model.device import Device
from .._model.diagnosis import Diagnosis
from .._model.kernel import Kernel
from .._model.result import Result
from .._model.search import Search
from .._model.space import space_at
from ._common import Contract, tried, tune_strictly


def add_up(values: list[int], totals: list[int], chunk: int, skip: int = 0) -> None:
    totals.append(sum(sum(values[at : at + chunk]) for at in range(skip, len(values), chunk)))


_ADD_UP = Kernel(
    fn=add_up,
    space=[{"chunk": 1}, {"chunk": 0}, {"chunk": 500}, {"chunk": 2000, "skip": 9}, {"chunk": 50}],
    make_args=lambda shape, dtype, place: (list(range(2000)), []),
    reference=lambda values, totals: totals.append(sum(values)),
)


@attrs.frozen
class _OneByOne(Strategy):
    """Waits for each trial before it proposes the next."""

    def propose(self, search: Search) -> Iterator[Mapping[str, Any] | None]:
        for config in search.space:
            while search.pending:
                yield None
            yield config


@attrs.frozen
class _Deriving(Heuristic):
    """Supplies an argument that the configs lack."""

    arguments: Mapping[str, Any]

    def derive(self, problem: Any, config: Any) -> Mapping[str, Any]:
        return self.arguments


class ProviderContract(Contract):
    """The tests that every provider must pass.

    Give it a fixture `provider`: a spelling or an instance.

    The problem is a Python function of lists. For a provider that cannot run that, override `kernel` and `faulty`.
    """

    _kind = Provider

    @pytest.fixture
    def make(self, provider: str | Provider) -> Any:
        return self._maker(provider)

    @pytest.fixture
    def kernel(self) -> Kernel:
        """A few configs, of which the first works."""
        return _ADD_UP

    @pytest.fixture
    def faulty(self) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        """The configs that are "failing", and the "wrong" ones, which only a check of the outputs finds."""
        return {"failing": [{"chunk": 0}], "wrong": [{"chunk": 2000, "skip": 9}]}

    def _tune(self, make: Any, kernel: Kernel, **settings: Any) -> Result:
        return tune_strictly(kernel, provider=make(), **{"heuristics": [], "strategy": "exhaustive", **settings})

    def _configs(self, kernel: Kernel) -> list[Any]:
        return list(space_at(kernel.space, kernel.shape))

    def test_each_config_gets_a_trial_and_a_fault_costs_only_its_own(
        self, make: Any, kernel: Kernel, faulty: Any
    ) -> None:
        result = self._tune(make, kernel)
        assert (list(tried(result)), result.stopped) == (self._configs(kernel), "done")
        failed = [trial for trial in result.trials if trial.time_us is None]
        expected = [*faulty.get("failing", ()), *(faulty.get("wrong", ()) if result.checked else ())]
        assert [trial.config for trial in failed] == [each for each in tried(result) if each in expected], (
            "not as in faulty"
        )
        assert all(trial.error for trial in failed), "a failure names its cause"

    def test_it_asks_again_when_the_strategy_was_waiting(self, make: Any, kernel: Kernel) -> None:
        result = self._tune(make, kernel, strategy=_OneByOne(), max_trials=3)
        assert list(tried(result)) == self._configs(kernel)[:3]

    def test_the_callers_arguments_are_left_as_they_were(self, make: Any, kernel: Kernel) -> None:
        kept: list[Any] = []

        def make_args(*how: Any) -> Any:
            args = kernel.make_args(*how)
            kept.extend([args, _contents(args)])
            return args

        self._tune(make, attrs.evolve(kernel, make_args=make_args), max_trials=1)
        assert _contents(kept[0]) == kept[1], "run candidates on copies"

    def test_it_passes_derived_arguments_on(self, make: Any, kernel: Kernel, faulty: Any) -> None:
        if kernel is not _ADD_UP:
            pytest.skip("it needs the contract's own kernel")
        bare = attrs.evolve(kernel, space=[{"skip": 0}])
        assert self._tune(make, bare, heuristics=[_Deriving({"chunk": 500})]).ranked

    def test_it_claims_no_device_that_it_cannot_know(self, make: Any) -> None:
        provider = make()
        assert provider.find_device("nonesuch:3") is None
        assert provider.priority(Device("nonesuch")) is None
        assert all(isinstance(each, Diagnosis) for each in provider.diagnose())


def _contents(args: Sequence[Any]) -> str:
    return repr([each.tolist() if hasattr(each, "tolist") else each for each in args])
