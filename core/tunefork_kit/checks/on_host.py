"""Brings the runs of a `HostBench` before the judge. They have no arena, so all their outputs are values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tunefork._model.config import Config
from tunefork._model.problem import Problem

from ..arguments.copies import Copies
from ..arguments.packed_call import Arguments
from .by_reference import ByReference
from .by_vote import ByVote
from .compare import Expected
from .judge import Judge
from .observer import Candidate, Observer, Run, wanted_outputs
from .outputs import COMPARABLE, RETURN
from .tolerance import Tolerance, rtol_of

Call = Callable[[Sequence[Any], Mapping[str, Any]], Any]
"""Runs something on (args, kwargs), and gives its return value."""

_EXACT = Tolerance(rtol=0.0)


class HostObserver(Observer):
    """Observes calls on the copies that `fresh_call` gives. A `HostBench` makes one at its first check.

    The judge gets arrays as nested lists, so that any library's will do and torch is not imported. Only the user's own
    `check` function gets them as they are.
    """

    def __init__(self, problem: Problem, fresh_call: Callable[[], Arguments]) -> None:
        self._fresh_call = fresh_call
        self._originals = {
            name: Expected(_as_lists(value))
            for name, value in problem.arguments.items()
            if hasattr(value, "tolist") or isinstance(value, (tuple, *COMPARABLE))
        }
        wanted = wanted_outputs(problem, self._originals)
        super().__init__(problem, Copies.of_nothing(), [*wanted, RETURN] if wanted else None)
        # What a board computes in is not known. If no argument says, it is taken for float32.
        self._tolerance = Tolerance.of(problem.check, [problem.dtype if rtol_of(problem.dtype) else "float32"])

    def make_judge(self) -> Judge:
        """The judge of this problem. If there is a reference, it runs now."""
        reference = self._problem.reference
        if reference is None:
            return Judge(self, ByVote(self, self._tolerance, clobbered=()))
        return Judge(self, ByReference(self, self._outputs(lambda args, kwargs: reference(*args, **kwargs))))

    def candidate(self, config: Config, call: Call) -> Candidate:
        return Candidate(config, lambda: Run(self._outputs(call), None), lambda known: None, self._tolerance)

    def untouched(self, name: str) -> Any:
        return self._for_judge(super().untouched(name))

    def _outputs(self, call: Call) -> dict[str, Any]:
        """Run on fresh copies. Gives the return value, and the arrays and containers that the call changed."""
        args, kwargs = self._fresh_call()
        returned = call(args, kwargs)
        outputs = {}
        for name, value in zip(self._problem.arguments, [*args, *kwargs.values()], strict=True):
            if name in self._originals and self._originals[name].mismatch(_as_lists(value), _EXACT):
                outputs[name] = self._for_judge(value)
        if returned is not None:
            outputs[RETURN] = self._for_judge(returned)
        return outputs

    def _for_judge(self, value: Any) -> Any:
        return value if self._tolerance.custom is not None else _as_lists(value)


def _as_lists(value: Any) -> Any:
    """The value with each array in it turned into nested lists."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _as_lists(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_as_lists, value))
    if isinstance(value, list):
        return list(map(_as_lists, value))
    return value
