"""A `__global__` function, with how it is launched."""

from __future__ import annotations

import inspect
import os
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from tunefork import Config, UsageError

from .compiling.cache import Cache
from .compiling.cubin import Cubin
from .compiling.declaration import Declaration, words_of
from .compiling.source import Source
from .compiling.unit import Unit
from .launching.arrays import is_array, kind_of
from .launching.geometry import Rule
from .launching.launcher import Launcher

Dimensions = int | Sequence[int] | Callable[..., int | Sequence[int]]
_NO_CONFIG = Config()


class CudaKernel:
    """A CUDA C++ kernel. Call it with its arguments and a config to launch it, or give it to `tune` or `autotune`.

    A tunable, or any other keyword argument, is passed at run time if the kernel has a parameter of that name. If not,
    it is a template argument if the template has one of that name, and else a macro.

    Args:
        source: The path of a .cu file, or the text itself. It and its headers are read now, once.
        name: The `__global__` function, with its namespace if it has one.
        grid: The number of blocks in up to three dimensions, or a function that gives it. That takes any tunables
            and arguments by name, as in `lambda n, BLOCK: cdiv(n, BLOCK)`.
        block: The threads of a block, likewise.
        shared: The bytes of dynamic shared memory, likewise.
        constants: Macros and template arguments that hold unless a config or a call gives another value.
        include_dirs: Folders of headers, beside the source's own and the toolkit's.
        options: Fields of `cuda.core.ProgramOptions`, such as `{"use_fast_math": True}`.
        parameters: The names of the kernel's parameters, in order, where they cannot be read from its declaration.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        name: str,
        *,
        grid: Dimensions,
        block: Dimensions,
        shared: int | Callable[..., int] = 0,
        constants: Mapping[str, Any] | None = None,
        include_dirs: Sequence[str | os.PathLike[str]] | str | os.PathLike[str] = (),
        options: Mapping[str, Any] | None = None,
        parameters: Sequence[str] | None = None,
    ) -> None:
        if not re.fullmatch(r"([A-Za-z_]\w*::)*[A-Za-z_]\w*", name, re.ASCII):
            raise UsageError(f"a kernel's name is a C++ name, with no template arguments: it is {name!r}")
        self.name = name
        self.__name__ = self.__qualname__ = name.rpartition("::")[2]
        # As for a function, the store notes the module that defines it, and `tunefork prepare` looks for it there.
        self.__module__ = sys._getframe(1).f_globals.get("__name__", "__main__")
        folders = [include_dirs] if isinstance(include_dirs, str | os.PathLike) else include_dirs
        self.source = Source.read(source, self.__name__, folders, options or {})
        code = self.source.code
        self.declaration = Declaration.find(code, name, parameters)
        self.parameters = self.declaration.parameters
        self.rules = (Rule("grid", grid), Rule("block", block), Rule("shared", shared))
        self.constants = dict(constants or {})
        self.__signature__ = _signature(self.parameters, self.constants)
        self._words = words_of(code)
        self._launchers: dict[Hashable, Launcher] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        """Launch it on the current stream. The keyword arguments hold the config."""
        arguments = self.name_arguments(args, kwargs)
        self.launcher(self.kinds_of(arguments), arguments, _NO_CONFIG)(arguments)

    def compile(self, arch: str, /, **constants: Any) -> Cubin:
        """Compile for an architecture such as "sm_90", with no GPU. The result has `registers` and `local_bytes`."""
        self.refuse_unknown(constants)
        return Cache.default().find_or_compile(self.source, self.unit({**self.constants, **constants}), arch)

    def __repr__(self) -> str:
        return f"CudaKernel({self.source.name!r}, {self.name!r})"

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as in a worker that runs a function which launches it, loads its own binaries."""
        return {**vars(self), "_launchers": {}}

    # The rest is for the adapter.

    def name_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        arguments = dict(zip(self.parameters, args, strict=False))
        if kwargs:
            arguments.update(kwargs)
        if len(arguments) == len(args) + len(kwargs):
            return arguments
        if twice := [name for name in self.parameters[: len(args)] if name in kwargs]:
            raise UsageError(f"{self.name} got {twice[0]} twice: by position and by name")
        listed = ", ".join(self.parameters)
        raise UsageError(f"{self.name} takes {len(self.parameters)} arguments, but got {len(args)}: they are {listed}")

    def kinds_of(self, arguments: Mapping[str, Any]) -> tuple[Any, ...]:
        """What calls have in common that one launcher serves: their parameters' kinds, and their constants."""
        parameters = self.parameters
        return tuple(
            [
                (name, kind_of(value)) if name in parameters else (name, type(value), _constant(name, value))
                for name, value in arguments.items()
            ]
        )

    def launcher(self, kinds: Hashable, arguments: Mapping[str, Any], config: Config) -> Launcher:
        key = (kinds, config, *[type(value) for _, value in config.items()])  # In C++, 1 is not 1.0.
        if (launcher := self._launchers.get(key)) is None:
            self.refuse_unknown(arguments)
            self.refuse_missing([*arguments, *config])
            fixed = {**self.constants, **config}
            unit = self.unit({**fixed, **arguments})
            launcher = Launcher(self.source, unit, self.rules, self.parameters, fixed, arguments)
            self._launchers[key] = launcher
        return launcher

    def unit(self, values: Mapping[str, Any]) -> Unit:
        """Only the values that the source mentions are compiled in, so configs that differ in others share a binary."""
        constants = {
            name: value
            for name, value in values.items()
            if name not in self.parameters and (name in self._words or name in self.constants)
        }
        for element, pointer in self.declaration.pointers_to.items():
            if element not in constants and is_array(array := values.get(pointer)):
                constants[element] = array.dtype  # type: ignore[union-attr]
        return Unit.of(self.name, self.declaration.template, constants)

    def refuse_unknown(self, names: Iterable[str]) -> None:
        """A misspelt tunable would define a macro that changes nothing."""
        for name in names:
            is_known = name in self._words or name in self.parameters or name in self.constants
            if not (is_known or any(rule.takes(name) for rule in self.rules)):
                raise UsageError(f"{name} is used by neither the source of {self.name} nor its grid, block or shared")

    def refuse_missing(self, names: Sequence[str]) -> None:
        if missing := [name for name in self.parameters if name not in names and name not in self.constants]:
            raise UsageError(f"{self.name} lacks {', '.join(missing)}: its parameters are {', '.join(self.parameters)}")


def _signature(parameters: Sequence[str], constants: Mapping[str, Any]) -> inspect.Signature:
    """What tunefork takes for the function's. Constants show as defaults, so that a space can see them."""
    make = inspect.Parameter
    others = {name: value for name, value in constants.items() if name not in parameters}
    try:
        keywords = [make(name, make.KEYWORD_ONLY, default=value) for name, value in others.items()]
    except ValueError as error:
        raise UsageError(f"a constant needs a name that Python takes too: {error}") from None
    return inspect.Signature([*(make(name, make.POSITIONAL_OR_KEYWORD) for name in parameters), *keywords])


def _constant(name: str, value: object) -> object:
    """What is worked out from a constant is kept, so it must be a value that cannot change."""
    if type(value).__hash__ is None or is_array(value):
        raise UsageError(f"{name} is no parameter, so it is a constant, and cannot be a {type(value).__name__}")
    return value.hex() if isinstance(value, float) else value  # To Python, -0.0 equals 0.0.
