"""A function under `@tilelang.jit`, and how the calls that tunefork tunes map to it."""

from __future__ import annotations

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from inspect import Parameter
from itertools import islice
from typing import Any, TypeVar

from tunefork import Config, UsageError

from ._internals import settings, tracing
from ._internals.kinds import kind_of
from ._internals.tracing import Trace

# So many configs are traced in search of one that the factory accepts.
_MAX_TRIED = 256
_T = TypeVar("_T")


class Factory:
    """Stands for the user's function wherever tunefork wants a name or a signature. It keeps no state.

    A call has *values*, which the kernel gets at run time, and *constants*, from which its code is made. An eager
    function is called as it is written. A lazy one returns the kernel, so `f(M=m)(a, b)` is spelled `(a, b, M=m)`.
    """

    def __init__(self, jit: Any) -> None:
        if kind_of(jit) == "autotuner":
            raise UsageError("this function has @tilelang.autotune: take that off, and give its configs to tunefork")
        if kind_of(jit) != "jit":
            raise UsageError(f"a function under @tilelang.jit is needed, not a {type(jit).__name__}")
        function = tracing.python_function(jit)
        self.jit, self.name = jit, function.__name__
        self.__name__, self.__qualname__, self.__module__ = self.name, function.__qualname__, function.__module__
        self.own_signature = inspect.signature(function)
        own = self.own_signature.parameters.values()
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in own):
            raise UsageError(f"{self.name} takes *args or **kwargs: name each of its parameters")
        self._run_time = tracing.run_time_parameters(jit)
        self.is_eager = bool(self._run_time)
        self.constants = {each.name: each for each in own if each.name not in self._run_time}
        """The parameters that are compiled in."""
        self.__signature__ = self.own_signature if self.is_eager else self._lazy_signature()
        parameters = self.__signature__.parameters.values()
        self._positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Launch it as TileLang would."""
        values, constants = self.split(args, kwargs)
        return self.jit(*args, **kwargs) if self.is_eager else self.jit(**constants)(*values)

    def named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """A call's arguments, under the names that tunefork gives them."""
        names = self._positional
        if len(args) > len(names) and "args" not in self.__signature__.parameters:
            advice = "" if self.is_eager else ": give the factory's own arguments by name"
            raise UsageError(f"{self.name} takes {', '.join(names)} by position, but got {len(args)} arguments{advice}")
        given = {names[at] if at < len(names) else f"args[{at}]": value for at, value in enumerate(args)}
        if twice := given.keys() & kwargs.keys():
            raise UsageError(f"{self.name} got {min(twice)} twice: by position and by name")
        return {**given, **kwargs}

    def split(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """A call's values in the kernel's order, and the constants that it gives."""
        if not self.is_eager:
            return list(args), dict(kwargs)
        constants, values = self.named(args, kwargs), []
        for name in self._run_time:
            values.append(constants.pop(name, self.own_signature.parameters[name].default))
            if values[-1] is Parameter.empty:
                raise UsageError(f"{self.name} lacks its argument {name}")
        return values, constants

    def arguments(self, values: Sequence[Any], constants: Mapping[str, Any]) -> dict[str, Any]:
        """What the user's function itself is called with."""
        return {**dict(zip(self._run_time, values, strict=False)), **constants}

    def refuse_unfit(self, constants: Collection[str], tunables: Collection[str]) -> None:
        """Raise for what would fail every config. An eager function also takes its `T.const` sizes by name."""
        settings.refuse_unhandled(self.jit, self.name)
        listed = ", ".join(self.constants)
        for name in (*tunables, *(() if self.is_eager else constants)):
            if name not in self.constants:
                raise UsageError(f"{name} is no compile-time parameter of {self.name}, which has {listed}")
        for name, parameter in self.constants.items():
            if parameter.default is parameter.empty and name not in constants and name not in tunables:
                raise UsageError(f"{self.name} lacks {name}: give it by name, or make it a tunable")

    def trace(self, values: Sequence[Any], constants: Mapping[str, Any]) -> Trace:
        return tracing.trace(self.jit, self.arguments(values, constants))

    def first_trace(
        self, values: Sequence[Any], constants: Mapping[str, Any], configs: Iterable[Config]
    ) -> tuple[Config, Trace]:
        return first_accepted(configs, lambda config: self.trace(values, {**constants, **config}))

    def _lazy_signature(self) -> inspect.Signature:
        """The kernel's inputs, as far as the source shows their names, and then the factory's own parameters."""
        names, out_idx = _kernel_parameters(tracing.source_of(self.jit)), self.jit.out_idx
        inputs = [Parameter("args", Parameter.VAR_POSITIONAL)]
        if names and self.constants.keys().isdisjoint(names):
            outputs = {index % len(names) for index in ([out_idx] if isinstance(out_idx, int) else out_idx or ())}
            inputs = [Parameter(n, Parameter.POSITIONAL_OR_KEYWORD) for at, n in enumerate(names) if at not in outputs]
        keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in self.constants.values()]
        return inspect.Signature([*inputs, *keywords])


def first_accepted(configs: Iterable[Config], attempt: Callable[[Config], _T]) -> tuple[Config, _T]:
    """The first config that `attempt` does not raise for, with its result. With none, it raises the first error."""
    errors = []
    for config in islice(configs, _MAX_TRIED):
        try:
            return config, attempt(config)
        except Exception as error:
            errors.append(error)
    raise errors[0] if errors else UsageError("the space is empty for this call")


@functools.lru_cache(maxsize=256)
def _kernel_parameters(source: str) -> tuple[str, ...]:
    """The parameters of the `T.prim_func` inside a factory. It is empty unless all such functions agree."""
    found = {
        tuple(each.arg for each in node.args.args)
        for node in ast.walk(ast.parse(f"if True:\n{textwrap.indent(source, ' ')}"))
        if isinstance(node, ast.FunctionDef)
        and any(ast.unparse(each).endswith("prim_func") for each in node.decorator_list)
    }
    return found.pop() if len(found) == 1 else ()
