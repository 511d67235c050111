"""A bench for a device whose arguments and results pass through the host."""

from __future__ import annotations

import copy
import functools
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tunefork._errors import Unrepeatable
from tunefork._model.config import Config
from tunefork._model.problem import Problem
from tunefork._model.result import Findings

from .bench import Bench, Build, finished_build
from .failure import Failure
from .pickling.packer import Packer
from .pickling.stand_ins import Unpacker

if TYPE_CHECKING:
    from .checks.checker import Checker
    from .checks.observer import Candidate
    from .checks.on_host import HostObserver


class HostBench(Bench):
    """A bench that needs only `run`, and perhaps `compile`.

    It copies the arguments, and checks by reference or by vote. It works in the caller's process, one config at a time.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._copier = _Copier(problem)
        self.programs: dict[Config, Any] = {}
        """What `compile` gave for each config."""

    def compile(self, config: Config) -> Any:
        """What `run` needs for a config, which has its derived arguments too. An exception is a `compile_error`."""
        return functools.partial(self.problem.fn, **config)

    @abstractmethod
    def run(self, program: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, float]:
        """Run once on fresh copies. Gives the return value and the microseconds. An exception is a `launch_error`."""

    def build(self, config: Config, derived: Mapping[str, Any]) -> Build:
        started = time.monotonic()
        try:
            self.programs[config] = self.compile(Config(config, **derived))
        except Exception as error:
            raise Failure.of("compile_error", error) from None
        return finished_build(seconds=time.monotonic() - started)

    def sample(self, config: Config, count: int) -> Sequence[float]:
        return [self._run(config, *self._copier.fresh())[1] for _ in range(count)]

    def check(self, config: Config) -> None:
        if self._checker is not None:
            self._checker.inspect(self._candidate(config))

    def end_search(self) -> None:
        if self._checker is not None:
            self._checker.conclude()

    def confirm(self, config: Config, runs: int) -> None:
        if self._checker is not None:
            self._checker.confirm(self._candidate(config), runs, tolerate_errors=False)

    def dissenters(self) -> Mapping[Config, str]:
        return self._checker.dissenters() if self._checker else {}

    def trusted(self, config: Config) -> bool:
        return self._checker is None or self._checker.trusted(config)

    def findings(self) -> Findings:
        return self._checker.findings() if self._checker else Findings()

    @functools.cached_property
    def _observer(self) -> HostObserver:
        # Every worker imports this module, and none of them judges.
        from .checks.on_host import HostObserver

        return HostObserver(self.problem, self._copier.fresh)

    @functools.cached_property
    def _checker(self) -> Checker | None:
        return None if self.problem.check is False else self._observer.make_checker()

    def _candidate(self, config: Config) -> Candidate:
        return self._observer.candidate(config, lambda args, kwargs: self._run(config, args, kwargs)[0])

    def _run(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, float]:
        try:
            return self.run(self.programs[config], args, kwargs)
        except Exception as error:
            raise Failure.of("launch_error", error) from None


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
        if not hasattr(type(value), "__deepcopy__"):
            return None
        self._copyable[id(value)] = value
        return id(value)
