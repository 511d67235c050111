"""Reads a kernel's source: the names that it uses, and what decides how it behaves."""

from __future__ import annotations

import ast
import copy
import functools
import sys
import textwrap
import types
from collections.abc import Iterator
from typing import Any

import triton.language as tl

from .internals import autotuner, jit


def parse(jitted: Any) -> ast.FunctionDef:
    """The tree is shared, so leave it as it is."""
    return _parsed(jit.jit_settings(jitted)[1] or textwrap.dedent("".join(jit.source_of(jitted)[0])))


@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> ast.FunctionDef:
    return next(node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef))


@functools.lru_cache(maxsize=256)
def dotted_names(function: ast.FunctionDef) -> tuple[tuple[str, ...], ...]:
    """Each `name` and `name.attribute...` in a function, less its decorators and its parameters."""
    local = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    found = []
    for part in (function.args, *function.body):
        for node in ast.walk(part):
            steps: list[str] = []
            while isinstance(node, ast.Attribute):
                steps.insert(0, node.attr)
                node = node.value
            if isinstance(node, ast.Name) and (part is function.args or node.id not in local):
                found.append((node.id, *steps))
    return tuple(found)


@functools.lru_cache(maxsize=256)
def extents(function: ast.FunctionDef) -> frozenset[str]:
    """The names that a function passes to `arange` as they are. They are the sides of its tiles."""
    calls = (node for node in ast.walk(function) if isinstance(node, ast.Call))
    ranges = (call for call in calls if ast.unparse(call.func).rpartition(".")[2] == "arange")
    return frozenset(node.id for call in ranges for node in call.args if isinstance(node, ast.Name))


def cells_of(fn: Any) -> dict[str, Any]:
    return dict(zip(fn.__code__.co_freevars, (cell.cell_contents for cell in fn.__closure__ or ()), strict=True))


def is_tritons(module: object) -> bool:
    return str(module).partition(".")[0] == "triton"


def identify(value: Any) -> object | None:
    """Comments, layout, decorators and the line number do not count. Called kernels and constants do."""
    if isinstance(value, tl.constexpr):
        return ["constexpr", value.value]
    if isinstance(value, tl.dtype):
        return repr(value)
    if (jit.is_jitted(value) or isinstance(value, types.FunctionType)) and is_tritons(
        getattr(value, "fn", value).__module__
    ):
        return f"triton's {getattr(value, 'fn', value).__qualname__}"
    if not jit.is_jitted(value):
        return [autotuner.layers(value)[-1]] if jit.is_kernel(value) and hasattr(value, "fn") else None
    function = parse(value)
    return [_bare(function), dict(sorted(_references(value, function).items())), value.fn.__defaults__]


@functools.lru_cache(maxsize=256)
def _bare(function: ast.FunctionDef) -> ast.FunctionDef:
    """A function without its decorators and its docstring."""
    bare = copy.copy(function)
    bare.decorator_list = []
    if ast.get_docstring(bare) is not None:
        bare.body = bare.body[1:] or [ast.Pass()]
    return bare


def makes_pointers(jitted: Any) -> bool:
    """Whether a kernel, or one that it calls, may turn a number into an address."""
    return any(_casts_to_pointer(function) for function, _ in _reached(jitted))


def is_named_by_hash(jitted: Any) -> bool:
    """Whether Triton would give a kernel another binary if the program changed a value that the kernel reads."""
    return all(
        (jit.HASHES_CONSTANTS and "." not in name) if isinstance(value, tl.constexpr) else callable(value)
        for _, references in _reached(jitted)
        for name, value in references.items()
    )


def _reached(jitted: Any) -> Iterator[tuple[ast.FunctionDef, dict[str, Any]]]:
    """The tree and the references of a kernel, and of each of the user's functions that it calls."""
    todo, seen = [jitted], {id(jitted)}
    while todo:
        function = parse(current := todo.pop())
        yield function, (references := _references(current, function))
        for value in references.values():
            if jit.is_jitted(value) and id(value) not in seen and not is_tritons(value.fn.__module__):
                seen.add(id(value))
                todo.append(value)


@functools.lru_cache(maxsize=256)
def _casts_to_pointer(function: ast.FunctionDef) -> bool:
    body = "\n".join(map(ast.unparse, function.body))
    return "pointer_type" in body or "pi32_t" in body


def _references(jitted: Any, function: ast.FunctionDef) -> dict[str, Any]:
    """The globals and closure variables that it reads. Of a class or a user's module, only attributes."""
    scope = {**jitted.fn.__globals__, **cells_of(jitted.fn)}
    found = {}
    for first, *steps in dotted_names(function):
        if first in scope and first not in jitted.fn.__code__.co_varnames:
            name, value = first, scope[first]
            while steps and (is_users_module(value) or isinstance(value, type)) and hasattr(value, steps[0]):
                name, value = f"{name}.{steps[0]}", getattr(value, steps.pop(0))
            if not isinstance(value, types.ModuleType):
                found[name] = value
    return found


def is_users_module(value: object) -> bool:
    return isinstance(value, types.ModuleType) and not (
        is_tritons(value.__name__) or value.__name__ in sys.stdlib_module_names
    )
