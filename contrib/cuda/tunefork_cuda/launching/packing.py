"""Turns a call's arguments into the bytes of the kernel's parameters, and refuses any that would arrive changed."""

from __future__ import annotations

import ctypes
import math
import numbers
import struct
from collections.abc import Callable, Sequence
from typing import Any

from tunefork import UsageError

from ..compiling.probe import ParameterType
from ..compiling.unit import dtype_name
from .arrays import address_getter, is_array

Reader = Callable[[Any], Any]
_INTEGERS = {
    "bool": "?",
    "char": "b",
    "int8": "b",
    "uint8": "B",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
}
_FLOATS = {"float16": "e", "bfloat16": "H", "float32": "f", "float64": "d"}
# Beside its own dtype, a pointer to bytes takes these.
_ALSO_TAKEN = {"char": ("int8", "uint8", "bool"), "int8": ("bool",), "uint8": ("bool",)}
_SLOT_BYTES = 16
_MISFITS = (struct.error, OverflowError, ValueError)


class Packer:
    """The parameters of one kernel in memory, for calls whose values are of the same kinds as those it was made with.

    Making one checks the kinds, and `pack` the values. `pointers` is what the driver takes, until the next `pack`.
    """

    def __init__(
        self, kernel: str, names: Sequence[str], types: Sequence[ParameterType], values: Sequence[Any]
    ) -> None:
        if len(types) != len(names):
            raise UsageError(
                f"{kernel} has {len(types)} parameters once it is compiled, not {len(names)} ({', '.join(names)}): "
                "give their names in order as parameters="
            )
        self._labels, self._types = [f"the argument {name} of {kernel}" for name in names], types
        passing = [_passing(*each) for each in zip(self._labels, types, values, strict=True)]
        self._codes, self._readers = [code for code, _ in passing], [reader for _, reader in passing]
        layout, offsets = "<", []
        for code in self._codes:
            offsets.append(struct.calcsize(layout))
            layout += f"{code}{-struct.calcsize('<' + code) % _SLOT_BYTES}x"
        self._struct = struct.Struct(layout)
        self._memory = ctypes.create_string_buffer(self._struct.size)
        self.pointers = (ctypes.c_void_p * len(offsets))(*(ctypes.addressof(self._memory) + at for at in offsets))

    def pack(self, values: Sequence[Any]) -> None:
        try:
            read = [reader(value) for reader, value in zip(self._readers, values, strict=True)]
            self._struct.pack_into(self._memory, 0, *read)
        except _MISFITS:
            self._blame(values)
            raise

    def _blame(self, values: Sequence[Any]) -> None:
        for at, value in enumerate(values):
            try:
                struct.pack("<" + self._codes[at], self._readers[at](value))
            except _MISFITS:
                raise UsageError(f"{self._labels[at]} {_misfit(self._types[at], value)}") from None


def _misfit(kind: ParameterType, value: Any) -> str:
    if kind.is_pointer:
        return f"must be aligned to {kind.size} bytes: it is a view that starts elsewhere"
    if isinstance(value, bytes):
        return f"must be {kind.size} bytes: it is {len(value)}"
    return f"does not fit its parameter's type, {kind.element}: it is {value!r}"


def _passing(label: str, kind: ParameterType, value: Any) -> tuple[str, Reader]:
    """The parameter's code for `struct`, and a function from a value like this one to what that packs."""
    if kind.is_pointer:
        return "Q", _pointer_reader(label, kind, value)
    code = _INTEGERS.get(kind.element) or _FLOATS.get(kind.element)
    is_integer = isinstance(value, numbers.Integral) or type(value).__name__ in ("bool", "bool_")  # Or NumPy's bool.
    if code is None or struct.calcsize("<" + code) != kind.size:  # A struct, a vector or an fp8.
        wanted = f"its parameter's {kind.size} bytes, as bytes"
        if isinstance(value, bytes):
            return f"{kind.size}s", lambda value: _of_size(value, kind.size)
    elif kind.element in _INTEGERS:
        wanted = f"an integer, for a parameter of type {kind.element}"
        if is_integer:
            return code, _flag if kind.element == "bool" else int
    else:
        wanted = f"a number, for a parameter of type {kind.element}"
        if is_integer or isinstance(value, numbers.Real):
            return code, _bfloat16_bits if kind.element == "bfloat16" else float
    raise UsageError(f"{label} must be {wanted}: it is of type {type(value).__name__}")


def _pointer_reader(label: str, kind: ParameterType, value: Any) -> Reader:
    if value is None:
        return lambda value: 0
    if kind.element == "pointer":
        raise UsageError(f"{label} is a table of pointers, which tuning cannot copy: pass one array and offsets")
    if not is_array(value):
        found = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
        raise UsageError(f"{label} must be a PyTorch or CuPy array, or None, for a pointer: it is of type {found}")
    dtype = dtype_name(value.dtype)
    if kind.element not in (dtype, "void", "struct") and dtype not in _ALSO_TAKEN.get(kind.element, ()):
        raise UsageError(f"{label} has dtype {dtype}, but its parameter points to {kind.element}: convert or view it")
    address_of, alignment = address_getter(value), kind.size

    def aligned_address(array: Any) -> int:
        if (address := address_of(array)) % alignment:
            raise ValueError("misaligned")
        return address

    return aligned_address


def _of_size(value: bytes, size: int) -> bytes:
    if len(value) != size:
        raise ValueError("struct would pad or cut it")
    return value


def _flag(value: Any) -> bool:
    if value not in (0, 1):
        raise ValueError("it is neither true nor false")
    return bool(value)


def _bfloat16_bits(value: Any) -> int:
    """Rounded to the nearest, with ties to even."""
    if math.isnan(value):
        return 0x7FC0
    bits = int.from_bytes(struct.pack("<f", value), "little")
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    if rounded & 0x7FFF == 0x7F80 and math.isfinite(value):
        raise OverflowError("it would become infinite")
    return rounded
