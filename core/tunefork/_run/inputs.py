"""Lists the files that a run reads and writes, so that it can be kept from writing over an input."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import attrs

from .._model.contracts import Handler
from .._model.problem import Problem
from .._plugins.registry import lookup
from .settings import Settings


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
    for plugin in settings.search_plugins():
        yield from paths_in(plugin)


def paths_in(plugin: Any) -> list[Path]:
    """The paths among a plugin's options."""
    fields = attrs.fields(type(plugin)) if attrs.has(type(plugin)) else ()
    values = (getattr(plugin, field.name, None) for field in fields)
    return [Path(value) for value in values if isinstance(value, os.PathLike)]
