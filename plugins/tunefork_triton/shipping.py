"""Pickles a kernel as its source, with the kernels and constants that it uses.

Importing the user's module in a worker would import torch, and is impossible for a notebook or a closure. The copy has
the same name, text and line number, so Triton gives it the same hash and the two share cached binaries.
"""

from __future__ import annotations

import linecache
import sys
import types
from collections.abc import Mapping
from typing import Any

import triton.language

from tunefork.kit import resolve

from .internals import jit
from .sources import cells_of, dotted_names, is_tritons, is_users_module, parse


def reduce(value: Any) -> tuple[Any, ...] | None:
    if not jit.is_jitted(value):
        return None
    fn = value.fn
    if is_tritons(fn.__module__) and "<" not in fn.__qualname__:
        return resolve, (f"{fn.__module__}:{fn.__qualname__}",)
    lines, first_line = jit.source_of(value)
    options, text = jit.jit_settings(value)
    paths, cells = list(dotted_names(parse(value))), cells_of(fn)
    used = {path[0] for path in paths}
    module_level = {name: fn.__globals__[name] for name in sorted(used) if name in fn.__globals__ and name not in cells}
    parts = (fn.__code__, fn.__module__, fn.__qualname__, fn.__defaults__, fn.__kwdefaults__, fn.__annotations__)
    # The names go in afterwards, as state, since kernels may refer to each other.
    state = [{name: _slim(item, paths, (name,)) for name, item in scope.items()} for scope in (module_level, cells)]
    return _rebuild, (type(value), parts, lines, first_line, options, text), state, None, None, _fill


def _rebuild(
    kind: Any, parts: tuple[Any, ...], lines: list[str], first_line: int, options: Mapping[str, Any], text: str | None
) -> Any:
    code, module, qualname, defaults, keyword_defaults, annotations = parts
    closure = tuple(types.CellType(None) for _ in code.co_freevars)
    # The interpreter looks for triton.language among the globals, even of a function that does not use it.
    scope = {"__name__": module, "__builtins__": __builtins__, "__language__": triton.language}
    fn = types.FunctionType(code, scope, None, defaults, closure)
    fn.__qualname__, fn.__kwdefaults__, fn.__annotations__ = qualname, keyword_defaults, annotations
    # Triton reads the source through `inspect`. An entry with no time stamp is never checked against the disk.
    known = list(linecache.getlines(code.co_filename))
    if known[first_line - 1 : first_line - 1 + len(lines)] != lines:
        known += ["\n"] * (first_line + len(lines) - len(known))
        known[first_line - 1 : first_line - 1 + len(lines)] = lines
        # The next line must end the function. It may be the first of another kernel that is there already.
        if not known[after := first_line - 1 + len(lines)].lstrip().startswith(("@", "def ")):
            known[after] = "pass\n"
        linecache.cache[code.co_filename] = (0, None, known, code.co_filename)
    return jit.remake(kind, fn, options, text)


def _fill(jitted: Any, state: list[dict[str, Any]]) -> None:
    module_level, cells = state
    fn = jitted.fn
    fn.__globals__.update(module_level)
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        cell.cell_contents = cells[name]


def _slim(value: Any, paths: list[tuple[str, ...]], prefix: tuple[str, ...]) -> Any:
    """A user's module travels as only the attributes that the kernel reads. Tensors that merely share a name stay."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return None
    if not is_users_module(value):
        return value
    depth = len(prefix)
    names = sorted({path[depth] for path in paths if path[:depth] == prefix and len(path) > depth})
    attributes = {name: _slim(getattr(value, name), paths, (*prefix, name)) for name in names if hasattr(value, name)}
    return _ModulePart(value.__name__, attributes)


class _ModulePart:
    def __init__(self, name: str, attributes: dict[str, Any]) -> None:
        self._name, self._attributes = name, attributes

    def __reduce__(self) -> tuple[Any, ...]:
        return types.ModuleType, (self._name,), self._attributes
