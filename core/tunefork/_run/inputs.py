"""Keeps a run or a command from writing over a file that it reads."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import attrs

from .._errors import UsageError
from .._model.contracts import Handler, Heuristic, Provider, Strategy
from .._model.problem import Problem
from .._plugins.registry import lookup
from .._text import printable
from .settings import Settings


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise `UsageError` if a file to be written is one that was read, under whatever name or link."""
    existing = [path for path in outputs if os.path.isfile(path)]
    for source in set(inputs) if existing else ():
        for path in existing:
            with contextlib.suppress(OSError):
                if path.samefile(source):
                    raise UsageError(printable(f"writing {path} would replace the input {source}: name another file"))


def outputs_of(handlers: Iterable[str | Handler]) -> list[Path]:
    """The files that handlers write. By convention, a handler's is its option `path`."""
    paths = (getattr(lookup(Handler, each), "path", None) for each in handlers)
    return [Path(path) for path in paths if isinstance(path, str | os.PathLike)]


def inputs_of(problem: Problem, settings: Settings) -> Iterator[Path]:
    """The files that a run reads: the program, the functions' sources, a pin file, and those in plugins' options."""
    for code in (sys.modules.get("__main__"), problem.adapter.unwrap(problem.fn), problem.reference):
        with contextlib.suppress(TypeError, OSError):  # It has no source file.
            yield Path(inspect.getfile(code))  # type: ignore[arg-type]
    if settings.store is not None:
        yield settings.store
    if settings.provider is not None:
        yield from paths_in(lookup(Provider, settings.provider))
    yield from paths_in(lookup(Strategy, settings.strategy))
    for heuristic in settings.heuristics or ():
        yield from paths_in(lookup(Heuristic, heuristic))


def paths_in(plugin: Any) -> list[Path]:
    """The paths among a plugin's options."""
    fields = attrs.fields(type(plugin)) if attrs.has(type(plugin)) else ()
    values = (getattr(plugin, field.name, None) for field in fields)
    return [Path(value) for value in values if isinstance(value, os.PathLike)]


def shape_files(shapes: object) -> list[Path]:
    """The files that the shapes of a sweep may have come from."""
    items = shapes if isinstance(shapes, list | tuple) else [shapes]
    names = (os.fspath(item) for item in items if isinstance(item, str | os.PathLike))
    return [Path(os.path.expanduser(name.removeprefix("@"))) for name in names]
