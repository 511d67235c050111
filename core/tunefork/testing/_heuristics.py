"""The contract for heuristics, which advise a search."""

from __future__ import annotations

import math
import random
from itertools import islice
from typing import Any

import attrs
import pytest

from .._model.config import Config, as_config
from .._model.contracts import Heuristic
from .._model.device import Device
from .._model.kernel import Kernel
from .._model.problem import Problem
from .._model.result import Trial
from .._run.describe import describe_call
from .._run.plan import Plan
from .._run.settings import Settings
from ._common import Contract, tune_strictly
from ._scripted import MATMUL, ODD_SPACES, SCRIPTED_DEVICE, ScriptedProvider, anything, steady_cost


class HeuristicContract(Contract):
    """The tests that every heuristic must pass.

    Give it a fixture `heuristic`: a spelling or an instance.

    It must apply to the fixtures `kernel` and `device`. Override them unless it suits a matmul on any GPU.
    """

    _kind = Heuristic

    @pytest.fixture
    def make(self, heuristic: str | Heuristic) -> Any:
        return self._maker(heuristic)

    @pytest.fixture
    def kernel(self) -> Kernel:
        """It is never run."""
        return MATMUL

    @pytest.fixture
    def device(self) -> Device:
        return SCRIPTED_DEVICE

    @pytest.fixture
    def problem(self, make: Any, kernel: Kernel, device: Device) -> Problem:
        dtype = next(iter(kernel.dtypes), "float32")
        args = tuple(kernel.make_args(kernel.shape, dtype, "cpu"))
        bound = attrs.evolve(kernel, device=device)
        settings = Settings(heuristics=[make()], store=False)
        advice = Plan(bound, describe_call(bound, args, {}, settings, shape=kernel.shape, dtype=dtype), settings).advice
        assert advice.names, "it does not apply to the fixtures kernel and device, so override them"
        return advice.problem

    def _sample(self, problem: Problem) -> list[Config]:
        return list(islice(problem.space.sample(random.Random(0)), 200))

    def test_its_answers_are_of_the_right_kinds(self, make: Any, problem: Problem) -> None:
        heuristic = make()
        assert isinstance(heuristic.priority(problem.device), int | None)
        for config in self._sample(problem):
            reason, guess = heuristic.reject(problem, config), heuristic.estimate(problem, config)
            assert reason is None or (isinstance(reason, str) and reason), "a rejection gives its reason"
            assert guess is None or 0 < guess < math.inf
            assert heuristic.defer(problem, config) in (True, False)
            assert all(isinstance(name, str) for name in dict(heuristic.derive(problem, config)))

    def test_it_leaves_something_to_try_and_rejects_none_of_its_suggestions(self, make: Any, problem: Problem) -> None:
        heuristic = make()
        assert not all(heuristic.reject(problem, config) for config in self._sample(problem))
        suggested = map(as_config, islice(heuristic.suggest(problem), 50))
        assert [each for each in suggested if each in problem.space and heuristic.reject(problem, each)] == []

    def test_the_same_question_gets_the_same_advice(self, make: Any, problem: Problem) -> None:
        def advice(heuristic: Heuristic) -> list[Any]:
            questions = (heuristic.reject, heuristic.defer, heuristic.estimate, heuristic.derive)
            answers = [ask(problem, config) for config in self._sample(problem) for ask in questions]
            return [*map(dict, islice(heuristic.suggest(problem), 50)), *answers]

        assert advice(make()) == advice(make()), "ranks in frozen mode must agree"

    def test_it_can_learn_from_failed_and_revised_trials(self, make: Any, problem: Problem) -> None:
        heuristic = make()
        for at, config in enumerate(self._sample(problem)[:30]):
            metrics = {"shared": 1024.0 * at, "regs": 40.0, "spills": 0.0} if at % 3 else {}
            heuristic.observe(
                problem, Trial(config, "ok", 1.0 + at, compile_s=0.5 if at % 2 else None, metrics=metrics)
            )
            heuristic.observe(problem, Trial(config, "wrong" if at % 2 else "compile_error", error="scripted"))
            assert heuristic.defer(problem, config) in (True, False)

    @pytest.mark.parametrize("name", ODD_SPACES)
    @pytest.mark.parametrize("limits", ["known", "unknown"])
    def test_it_spoils_no_problem_that_it_was_not_made_for(
        self, make: Any, device: Device, kernel: Kernel, name: str, limits: str
    ) -> None:
        if limits == "unknown":
            device = Device(device.kind, vendor=device.vendor, arch=device.arch)
        settings = {"provider": ScriptedProvider(steady_cost, device), "strategy": "model", "max_trials": 3}
        assert tune_strictly(anything, space=ODD_SPACES[name], op=kernel.op, heuristics=[make()], **settings).ranked
