"""Pickles a jitted function as its Python function and its source, for a process that may not have its file.

The copy has the same file name, text and line numbers, and shares its globals with the other functions of its module.
"""

from __future__ import annotations

import functools
import linecache
import types
from collections.abc import Mapping
from typing import Any

import triton.language

from tunefork.kit import resolve

from .internals import jit
from .sources import dotted_names, is_tritons, parse


def reduce(value: Any) -> tuple[Any, ...] | None:
    if not jit.is_jitted(value):
        return None
    fn = value.fn
    if is_tritons(fn.__module__) and "<" not in fn.__qualname__:
        return resolve, (f"{fn.__module__}:{fn.__qualname__}",)
    lines, first_line = jit.source_of(value)
    options, text = jit.jit_settings(value)
    # The rest goes in afterwards, as state, since kernels may refer to each other.
    state = _reader_of_globals(value), getattr(value, "pre_run_hooks", [])
    return _rebuild, (type(value), fn, lines, first_line, options, text), state, None, None, _fill


def _reader_of_globals(jitted: Any) -> types.FunctionType:
    """A function that names all that the kernel's source does, so that those globals travel.

    Triton reads the source, which may name more than the bytecode: it has annotations, and may have been patched.
    """
    fn = jitted.fn
    variables = {*fn.__code__.co_varnames, *fn.__code__.co_freevars, *fn.__code__.co_cellvars}
    names = sorted({".".join(path) for path in dotted_names(parse(jitted)) if path[0] not in variables})
    return types.FunctionType(_compiled("\n".join(names)), fn.__globals__)


@functools.lru_cache(maxsize=256)
def _compiled(text: str) -> types.CodeType:
    return compile(text, "<names>", "exec")


def _rebuild(
    kind: Any, fn: Any, lines: list[str], first_line: int, options: Mapping[str, Any], text: str | None
) -> Any:
    file = fn.__code__.co_filename
    # The interpreter looks for triton.language among the globals, even of a function that does not use it.
    fn.__globals__["__language__"] = triton.language
    # Triton reads the source through `inspect`. An entry with no time stamp is never checked against the disk.
    known = list(linecache.getlines(file))
    if known[first_line - 1 : first_line - 1 + len(lines)] != lines:
        known += ["\n"] * (first_line + len(lines) - len(known))
        known[first_line - 1 : first_line - 1 + len(lines)] = lines
        # The next line must end the function. It may be the first of another kernel that is there already.
        if not known[after := first_line - 1 + len(lines)].lstrip().startswith(("@", "def ")):
            known[after] = "pass\n"
        linecache.cache[file] = (0, None, known, file)
    return jit.remake(kind, fn, options, text)


def _fill(jitted: Any, state: tuple[object, list[Any]]) -> None:
    for hook in state[1]:
        jitted.add_pre_run_hook(hook)
