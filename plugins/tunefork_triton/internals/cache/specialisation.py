"""One specialisation of a kernel as JSON data: its signature, constants, attributes and launch options.

Triton names a binary by the text of its constants. So only values that their text tells apart are kept or read: if "1"
could pass for 1, a damaged file could put another binary under a launch's name.
"""

from __future__ import annotations

import keyword
from collections.abc import Iterator, Mapping
from typing import Any

import triton
import triton.language as tl
from triton.compiler import ASTSource

_DTYPES = frozenset([*tl.dtype.SINT_TYPES, *tl.dtype.UINT_TYPES, *tl.dtype.FP_TYPES])
_LIKE_NUMBERS = ("inf", "nan")


def to_data(source: Any, options: Mapping[str, Any]) -> Any:
    """Raises `ValueError` for a launch with a constant that is no plain value, such as a function."""
    if type(source) is not ASTSource:
        raise ValueError("it is written in another language")
    return {
        "signature": [[name, _nested(kind, list)] for name, kind in source.signature.items()],
        "constants": [[list(path), _constant_data(value)] for path, value in source.constants.items()],
        "attributes": [[list(path), value] for path, value in source.attrs.items()],
        "options": _plain(options),
    }


def from_data(data: Any, kernel: Any, target: Any) -> tuple[Any, dict[str, Any]]:
    """The source and the options that the launch would be compiled from."""
    signature = {name: _nested(kind, tuple) for name, kind in data["signature"]}
    constants = {tuple(path): _constant(value) for path, value in data["constants"]}
    if list(signature) != kernel.arg_names or sorted(constants) != sorted(_constant_paths(tuple(signature.values()))):
        raise ValueError("it is for another kernel")
    source = ASTSource(kernel, signature, constants, {tuple(path): value for path, value in data["attributes"]})
    return source, dict(vars(triton.compiler.make_backend(target).parse_options(_plain(data["options"]))))


def spell(source: Any, options: Mapping[str, Any]) -> dict[str, str]:
    """The same in words, by what each is about, to tell how two binaries differ."""
    words = {f"the option {name}": str(value) for name, value in _plain(options).items()}
    if isinstance(source, ASTSource):
        words["the hash of the source"] = str(source.fn.cache_key)
        for index, (name, kind) in enumerate(source.signature.items()):
            values = [str(value) for path, value in source.constants.items() if path[0] == index]
            marks = [str(mark) for path, each in source.attrs.items() if path[0] == index for mark in each]
            marks = ["divisible by 16" if mark == "['tt.divisibility', 16]" else mark for mark in marks]
            words[f"the argument {name}"] = " ".join([*([] if kind == "constexpr" else [str(kind)]), *values, *marks])
    return words


def _plain(options: Mapping[str, Any]) -> dict[str, Any]:
    """The numbers and flags. The other options name files and passes, and are left to their defaults."""
    return {name: value for name, value in options.items() if type(value) in (bool, int)}


def _nested(kind: Any, sequence: type) -> Any:
    if isinstance(kind, str):
        return kind
    if type(kind) not in (tuple, list):
        raise ValueError("an argument is of a class of the user's")
    return sequence(_nested(each, sequence) for each in kind)


def _constant_paths(kinds: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[int, ...]]:
    if kinds == "constexpr":
        yield path
    elif isinstance(kinds, tuple):
        for index, kind in enumerate(kinds):
            yield from _constant_paths(kind, (*path, index))


def _constant_data(value: Any) -> Any:
    if type(value) is tl.dtype:
        return {"dtype": str(value)}
    if type(value) is tuple:
        return [_scalar(each) for each in value]
    return _scalar(value)


def _constant(data: Any) -> Any:
    if type(data) is dict and data["dtype"] in _DTYPES:
        return tl.dtype(data["dtype"])
    return tuple(map(_scalar, data)) if type(data) is list else _scalar(data)


def _scalar(value: Any) -> Any:
    is_word = type(value) is str and value.isidentifier() and not keyword.iskeyword(value)
    is_number = type(value) in (bool, int, float) and value - value == 0
    if value is None or is_number or (is_word and value not in _DTYPES and value not in _LIKE_NUMBERS):
        return value
    raise ValueError(f"a constant is of type {type(value).__name__}")
