import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from tunefork import Adapter, Launch, Problem, Program, Runtime, UsageError

from .chooser import Chooser


@attrs.frozen
class PythonAdapter(Adapter):
    """Any callable. The config arrives as keyword arguments."""

    def priority(self, fn: Any) -> int | None:
        return 0 if callable(fn) else None

    def program(self, problem: Problem) -> Program:
        if problem.grid is not None:
            raise UsageError(f"grid= is for Triton kernels, and {problem.name} is a Python function")
        _check_call(problem)
        # On a GPU, convolutions and Triton's dot compute fp32 in TF32 unless told otherwise.
        precision = "tfloat32" if problem.device.kind == "cuda" else None
        return Program(fn=problem.fn, runtime=f"{__name__}:PythonRuntime", precision=precision)

    def choose(
        self, implementations: Mapping[str, Any], key: Any, groups: Sequence[Any], settings: Mapping[str, Any]
    ) -> Chooser:
        return Chooser(implementations, key, groups, settings)


class PythonRuntime(Runtime):
    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Callable[[], Any]:
        return functools.partial(self.fn, *args, **kwargs, **launch.kwargs)


def _check_call(problem: Problem) -> None:
    """Refuse at once a call that no config could make."""
    try:
        signature = inspect.signature(problem.fn, follow_wrapped=False)
    except (TypeError, ValueError):
        return
    try:
        signature.bind_partial(*problem.args, **problem.kwargs, **dict.fromkeys(problem.space.tunables))
    except TypeError as error:
        raise UsageError(f"{problem.name} cannot take these arguments and tunables: {error}") from None
