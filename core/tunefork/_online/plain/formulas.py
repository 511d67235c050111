"""Grids in pyproject.toml, such as ["cdiv(n, BLOCK)", "B * H"]. They are parsed, and never run as code."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from ..._errors import UsageError

_MAX_LENGTH = 200
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"cdiv": lambda a, b: -(-a // b), "min": min, "max": max}
_Formula = Callable[[Mapping[str, Any]], int]


@attrs.frozen
class GridFormulas:
    """A grid function, made from a formula of the kernel's arguments for each axis."""

    texts: tuple[str, ...]
    _axes: tuple[_Formula, ...] = attrs.field(eq=False, repr=False)

    @classmethod
    def read(cls, value: object) -> GridFormulas:
        axes = value if isinstance(value, list) else [value]
        if not 1 <= len(axes) <= 3 or not all(type(axis) in (str, int) for axis in axes):
            raise UsageError(f'grid takes one to three formulas, as in ["cdiv(n, BLOCK)"], not {value!r}')
        texts = tuple(str(axis).strip() for axis in axes)
        return cls(texts, tuple(map(_parsed, texts)))

    def __call__(self, meta: Mapping[str, Any]) -> tuple[int, ...]:
        try:
            return tuple(axis(meta) for axis in self._axes)
        except KeyError as error:
            raise UsageError(f"the grid {list(self.texts)} names {error}, which is no argument of the kernel") from None


def _parsed(text: str) -> _Formula:
    if len(text) > _MAX_LENGTH:
        raise UsageError(f"a formula in a grid may have {_MAX_LENGTH} characters, and one has {len(text)}")
    try:
        return _formula(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, MemoryError):
        allowed = "arguments, whole numbers, +, -, *, //, cdiv(a, b), min(a, b) and max(a, b)"
        raise UsageError(f"cannot read {text!r} in a grid: a formula is made of {allowed}") from None


def _formula(node: ast.expr) -> _Formula:
    match node:
        case ast.Constant(value=int(number)):
            return lambda meta: number
        case ast.Name(id=name):
            return lambda meta: operator.index(meta[name])
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
            combine = _OPERATORS[type(sign)]
        case ast.Call(func=ast.Name(id=name), args=[left, right], keywords=[]) if name in _FUNCTIONS:
            combine = _FUNCTIONS[name]
        case _:
            raise ValueError
    first, second = _formula(left), _formula(right)
    return lambda meta: combine(first(meta), second(meta))
