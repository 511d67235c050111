"""Reads from PTX how precisely a kernel computes, which the judge's tolerance follows."""

from __future__ import annotations

import re
from collections.abc import Iterable

import attrs

# Narrowest first.
_TYPES = (("e5m2", "float8_e5m2"), ("e4m3", "float8_e4m3fn"), ("bf16", "bfloat16"), ("f16", "float16"))
# What a product on tensor cores may be off by. They cut their sums short, and those of fp8 keep only about 14 bits.
_PRODUCT_ERRORS = {"e5m2": 3e-2, "e4m3": 3e-2, "tf32": 8e-3, "bf16": 1e-3, "f16": 1e-3}
_COMMENT = re.compile(r"//.*")
_INSTRUCTION = re.compile(r"(?<![\w.%$])[a-z][a-z0-9]*(?:\.[\w:]+)+")
_ARITHMETIC = frozenset({"add", "sub", "mul", "fma", "ex2", "tanh"})
_PRODUCTS = frozenset({"mma", "mma_async"})


@attrs.frozen
class Precision:
    """The fields of these names in `tunefork.Binary`."""

    precision: str | None
    rounds_to: str | None
    product_error: float
    narrow_atomics: bool


def read_precision(ptx: str) -> Precision:
    """A kernel that only loads and stores a narrow type, and computes in fp32, rounds nothing along the way."""
    names = set(_INSTRUCTION.findall(_COMMENT.sub("", ptx)))
    instructions = [[re.sub(r"x\d$", "", part) for part in name.split(".")] for name in names]
    products = [parts for parts in instructions if _PRODUCTS & set(parts[:2])]
    # A conversion names its result's type first, and so does a product.
    results = [_types(parts)[:1] for parts in instructions if parts[0] == "cvt"]
    operands = {kind for parts in products for kind in _types(parts)}
    if any(parts[0] == "wmma" and set(_types(parts)) == {"f32"} for parts in products):
        operands.add("f16")  # For halves, wmma names only the types of its sums.
    rounded = [
        *(parts for parts in instructions if parts[0] in _ARITHMETIC),
        *(_types(parts)[:1] for parts in products),
        *(result for result in results if operands & set(result)),
    ]
    narrowest = _narrowest(instructions)
    return Precision(
        precision="tfloat32" if "tf32" in operands and narrowest in (None, "float16") else narrowest,
        rounds_to=_narrowest(rounded),
        product_error=max((_PRODUCT_ERRORS.get(kind, 0.0) for kind in operands), default=0.0),
        narrow_atomics=bool(_narrowest(parts for parts in instructions if parts[0] in ("atom", "red"))),
    )


def _types(parts: list[str]) -> list[str]:
    return [part for part in parts if re.fullmatch(r"(b?f|tf|[su])\d+|e\dm\d", part)]


def _narrowest(instructions: Iterable[list[str]]) -> str | None:
    present = {part for parts in instructions for part in parts}
    return next((dtype for name, dtype in _TYPES if name in present), None)
