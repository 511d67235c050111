"""One set of constants, spelled as C++."""

from __future__ import annotations

import hashlib
import json
import math
import numbers
import re
from collections.abc import Mapping, Sequence

import attrs

from tunefork import UsageError

C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned int",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
    "float8_e4m3fn": "__nv_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2",
}
"""By PyTorch's name for a dtype."""
# Each of these could take the next line of the generated code with it.
_BEYOND_ONE_LINE = re.compile(r"[\x00-\x1f\\]|//|/\*")


@attrs.frozen
class Unit:
    """With a source, all that decides a binary."""

    expression: str
    """The kernel's name, with its template arguments."""
    macros: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, kernel: str, template: Sequence[str], constants: Mapping[str, object]) -> Unit:
        """The constants that the template names become its arguments, and the others macros."""
        spelled = {name: _spell(name, value) for name, value in sorted(constants.items())}
        given = [name for name in template if name in spelled]
        if skipped := [name for name in template[: len(given)] if name not in spelled]:
            raise UsageError(f"{kernel} needs its template argument {skipped[0]}, as {given[-1]} comes after it")
        arguments = ", ".join(map(spelled.pop, given))
        return cls(f"{kernel}<{arguments}>" if template else kernel, tuple(spelled.items()))

    def key(self, source_digest: str, arch: str, toolchain: str) -> str:
        """The name of its binary in a cache or a bundle."""
        parts = [source_digest, self.expression, self.macros, arch, toolchain]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def __str__(self) -> str:
        return " ".join([self.expression, *(f"{name}={value}" for name, value in self.macros)])


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def _spell(name: str, value: object) -> str:
    if not (name.isidentifier() and name.isascii()):
        raise UsageError(f"a constant needs a name that C++ takes, not {name!r}")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, numbers.Integral):
        return _integer(name, int(value))
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return repr(float(value))
    if isinstance(value, str) and value.lstrip().startswith(('"/', "</")):
        raise UsageError(f"the constant {name} is an absolute path, whose file no key would cover: write an #include")
    if isinstance(value, str) and not _BEYOND_ONE_LINE.search(value):
        return value
    if type(value).__name__.lower().endswith("dtype") and dtype_name(value) in C_TYPES:
        return C_TYPES[dtype_name(value)]
    raise UsageError(f"the constant {name} must be a finite number, a dtype, or one line of plain C++: it is {value!r}")


def _integer(name: str, value: int) -> str:
    if not -(2**63) <= value < 2**64:  # The compiler would only warn.
        raise UsageError(f"the constant {name} does not fit in 64 bits: it is {value}")
    # C++ has no negative literals, and 2**63 is unsigned, so its negation would be positive.
    return f"({value + 1}LL - 1)" if value == -(2**63) else str(value)
