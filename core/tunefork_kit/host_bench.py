"""A bench for a device whose arguments and results pass through the host."""

from __future__ import annotations

import copy
import functools
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from tunefork._errors import Unrepeatable
from tunefork._model.config import Config
from tunefork._model.problem import Problem
from tunefork._model.program import Binary
from tunefork._model.result import Findings

from .bench import Bench
from .checks.values import mismatch
from .checks.vote import Vote
from .failure import Failure
from .pickling.packer import Packer
from .pickling.stand_ins import Unpacker

_RETURN = "return"


class HostBench(Bench):
    """Give it `run`, and perhaps `compile`. It copies the arguments, and checks by reference or by vote.

    It works in the caller's process, one config at a time.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._copier = _Copier(problem)
        self.programs: dict[Config, Any] = {}
        """What `compile` gave for each config."""
        self._vote: Vote[Config] = Vote(lambda a, b: not self._mismatch(a, b), copy.copy, problem.arguments.get)

    def compile(self, config: Config) -> Any:
        """What `run` needs for a config, which has its derived arguments too. An exception is a `compile_error`."""
        return functools.partial(self.problem.fn, **config)

    @abstractmethod
    def run(self, program: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, float]:
        """Run once on fresh copies. Gives the return value and the microseconds. An exception is a `launch_error`."""

    def build(self, config: Config, derived: Mapping[str, Any]) -> Future[tuple[Binary | None, float | None]]:
        started = time.monotonic()
        try:
            self.programs[config] = self.compile(Config(config, **derived))
        except Exception as error:
            raise Failure.of("compile_error", error) from None
        future: Future[tuple[Binary | None, float | None]] = Future()
        future.set_result((None, time.monotonic() - started))
        return future

    def sample(self, config: Config, count: int) -> Sequence[float]:
        return [self._run(config, *self._fresh())[1] for _ in range(count)]

    def check(self, config: Config) -> None:
        if self.problem.check is False:
            return
        outputs = self._outputs(lambda args, kwargs: self._run(config, args, kwargs)[0])
        if self._expected is None:
            self._vote.cast(config, outputs)
        elif problem := self._difference(outputs, self._expected):
            raise Failure("wrong", problem)

    def confirm(self, config: Config, runs: int) -> None:
        vote = self._vote
        expected = self._expected or {name: vote.truth(name) for name in vote.outputs if vote.majority(name)}
        for _ in range(runs * (self.problem.check is not False)):
            outputs = self._outputs(lambda args, kwargs: self._run(config, args, kwargs)[0])
            if problem := self._difference(outputs, expected := expected or outputs):
                raise Failure("unstable", f"it varies from run to run, and once {problem}")

    def dissenters(self) -> Mapping[Config, str]:
        reason = "{} differs from what most configs give"
        return {config: reason.format(name) for name in self._vote.outputs for config in self._vote.dissenters(name)}

    def trusted(self, config: Config) -> bool:
        return all(config in self._vote.majority(name) for name in self._vote.outputs)

    def findings(self) -> Findings:
        undecided = tuple(name for name in self._vote.outputs if not self._vote.majority(name))
        if self._expected:
            return Findings(checked="reference")
        return Findings(checked="vote" if len(undecided) < len(self._vote.outputs) else None, left_out=undecided)

    @functools.cached_property
    def _expected(self) -> dict[str, Any] | None:
        if (reference := self.problem.reference) is None or self.problem.check is False:
            return None
        return self._outputs(lambda args, kwargs: reference(*args, **kwargs))

    def _fresh(self) -> tuple[Sequence[Any], Mapping[str, Any]]:
        return self._copier.fresh()

    def _run(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, float]:
        try:
            return self.run(self.programs[config], args, kwargs)
        except Exception as error:
            raise Failure.of("launch_error", error) from None

    def _outputs(self, call: Callable[[Sequence[Any], Mapping[str, Any]], Any]) -> dict[str, Any]:
        """The return value, and the arrays and containers that the call changed."""
        args, kwargs = self._fresh()
        returned, before = call(args, kwargs), self.problem.arguments
        found = {
            name: value
            for name, value in zip(before, [*args, *kwargs.values()], strict=True)
            if (hasattr(value, "tolist") or isinstance(value, list | tuple | dict))
            and mismatch(value, before[name], {"rtol": 0}, None)
        }
        found = found if returned is None else {**found, _RETURN: returned}
        return {name: value for name, value in found.items() if name in (_RETURN, *(self.problem.outputs or found))}

    def _difference(self, outputs: Mapping[str, Any], expected: Mapping[str, Any]) -> str | None:
        for name, wanted in expected.items():
            if name == _RETURN and name not in outputs:  # The answer must be in an argument, then.
                if all(self._mismatch(value, wanted) for value in outputs.values()):
                    return "the reference's return value was neither returned nor written"
            elif problem := self._mismatch(outputs.get(name, self.problem.arguments.get(name)), wanted):
                return f"{'the return value' if name == _RETURN else name} {problem}"
        return None

    def _mismatch(self, actual: Any, expected: Any) -> str | None:
        return mismatch(actual, expected, self.problem.check, self.problem.dtype)


class _Copier:
    """Copies a call's arguments, and keeps the identity of their classes and constants. It refuses what use changes."""

    def __init__(self, problem: Problem) -> None:
        self._copyable: dict[int, Any] = {}
        packer = Packer(problem.adapter)
        for name, value in problem.arguments.items():
            packer.survey(f"the argument {name}", value, self._reference)
        packer.pack_code(problem.name, problem.fn, self._reference)
        if refusal := packer.refusal or packer.refusal_here:
            raise Unrepeatable(refusal)
        self._call, self._table = packer.pack((problem.args, dict(problem.kwargs)), self._reference), packer.table

    def fresh(self) -> tuple[Sequence[Any], Mapping[str, Any]]:
        memo: dict[int, Any] = {}
        args, kwargs = Unpacker(self._call, self._table, lambda key: copy.deepcopy(self._copyable[key], memo)).unpack()
        return args, kwargs

    def _reference(self, value: object) -> int | None:
        """What knows how to copy itself, as an array does, is left to do so."""
        return id(self._copyable.setdefault(id(value), value)) if hasattr(type(value), "__deepcopy__") else None
