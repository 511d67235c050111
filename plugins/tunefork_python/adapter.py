"""The adapter for any callable, and the runtime that calls it in a worker."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from typing import Any

import attrs

from tunefork import Adapter, Launch, Problem, Program, Runtime, UsageError
from tunefork.kit import Tuner

from . import record
from .autotuned import Autotuned
from .chooser import Chooser, searched_name
from .internals import tracing
from .recursion import Candidate


@attrs.frozen
class PythonAdapter(Adapter):
    """Any callable. The config arrives as keyword arguments."""

    def priority(self, fn: Any) -> int | None:
        return 0 if callable(fn) else None

    def program(self, problem: Problem) -> Program:
        if problem.grid is not None:
            raise UsageError(f"grid= is for Triton kernels, and {problem.name} is a Python function")
        _refuse_wrong_call(problem)
        if problem.space.explicit and any(getattr(config.origin, "pre_hook", None) for config in problem.space):
            raise UsageError("a config's pre_hook is for Triton kernels: a function can do that work itself")
        # On a GPU, convolutions and Triton's dot compute fp32 in TF32 unless told otherwise.
        precision = "tfloat32" if problem.device.kind == "cuda" else None
        candidate = Candidate(_bare(problem.fn), searched_name(_bare(problem.fn)))
        return Program(fn=candidate, runtime=f"{__name__}:PythonRuntime", precision=precision)

    def unwrap(self, fn: Any) -> Any:
        return _bare(fn)

    def configs(self, fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return fn.tuner.describe(tuple(args), kwargs).space if isinstance(fn, Autotuned) else None

    def toolchain(self, fn: Any) -> str:
        return _toolchain()

    def identify(self, value: object) -> object | None:
        if isinstance(value, Chooser):
            return value.implementations
        return [value.fn] if isinstance(value, Autotuned) else None

    def autotune(self, fn: Any, configs: Any, options: Mapping[str, Any], settings: Mapping[str, Any]) -> Autotuned:
        return Autotuned(fn, configs, options, settings)

    def why_untunable(self, values: Sequence[Any]) -> str | None:
        return tracing.why_untunable(values)

    def tuner(self, value: object) -> Tuner | None:
        return value.tuner if isinstance(value, Autotuned) else None

    def reduce(self, value: object) -> tuple[Any, ...] | None:
        return value.by_value() if isinstance(value, Autotuned) else None

    def note(self, value: object, inner: Callable[[Any], Any]) -> Any:
        return record.note(value)

    def rebuild(self, data: Any, inner: Callable[[Any], Any]) -> Any:
        return record.rebuild(data)

    def choose(
        self, implementations: Mapping[str, Any], key: Any, groups: Sequence[Any], settings: Mapping[str, Any]
    ) -> Chooser:
        return Chooser(implementations, key, groups, settings)


class PythonRuntime(Runtime):
    """Calls a Python function, in a worker or in the caller's process."""

    def bind_reference(self, call: Callable[[], Any]) -> Callable[[], Any]:
        """Wrap a call of the reference, so that it starts no search if it calls the tuned function."""
        candidate: Candidate = self.fn
        return candidate.bind(call, None)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Callable[[], Any]:
        candidate: Candidate = self.fn
        return candidate.bind(functools.partial(candidate.fn, *args, **kwargs, **launch.kwargs), launch.kwargs)


def _bare(fn: Any) -> Any:
    return fn.fn if isinstance(fn, Autotuned) else fn


@functools.cache
def _toolchain() -> str:
    python = f"python {sys.version_info.major}.{sys.version_info.minor}"
    try:
        return f"{python}, torch {metadata.version('torch')}"
    except metadata.PackageNotFoundError:
        return python


def _refuse_wrong_call(problem: Problem) -> None:
    """Refuse at once a call that no config could make."""
    try:
        signature = inspect.signature(_bare(problem.fn), follow_wrapped=False)
    except (TypeError, ValueError):
        return
    try:
        signature.bind_partial(*problem.args, **problem.kwargs, **dict.fromkeys(problem.space.tunables))
    except TypeError as error:
        raise UsageError(f"{problem.name} cannot take these arguments and tunables: {error}") from None
