"""Works out how precisely a kernel computes, which the judge's tolerance follows."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

import attrs

# Narrowest first: how a type's name starts in the IR, and PyTorch's name for it.
_NARROW = {"float8_e5m2": "float8_e5m2", "float8_e4m3": "float8_e4m3fn", "bfloat16": "bfloat16", "float16": "float16"}
# The template arguments of a product on tensor cores name the types of its operands, and then that of its sums.
_PRODUCT = re.compile(r"\btl::\w*mma\w*<([^<>]*)>")
_TYPE = re.compile(r"DataType::k(\w+)")
# Tensor cores cut their sums short. Those of fp8 keep only about 14 bits, and fp32 operands are cut to TF32.
_PRODUCT_ERRORS = {"float8": 3e-2, "tensorfloat32": 8e-3, "float32": 8e-3, "bfloat16": 1e-3, "float16": 1e-3}


@attrs.frozen
class Usage:
    """The types in a kernel's lowered IR, such as "float16x8", by what it does with them."""

    loaded: set[str] = attrs.Factory(set)
    computed: set[str] = attrs.Factory(set)
    """Those of the results of casts and arithmetic."""
    added_atomically: set[str] = attrs.Factory(set)


def read_precision(usage: Usage, source: str) -> dict[str, Any]:
    """The fields of `tunefork.Binary` on precision. `source` is the kernel's CUDA."""
    products = [[name.lower() for name in _TYPE.findall(each)] for each in _PRODUCT.findall(source)]
    operands = {name for types in products for name in types[:2]}
    rounded = usage.computed | usage.added_atomically | {name for types in products for name in types[2:3]}
    narrowest = _narrowest(usage.loaded | rounded | operands)
    is_tf32 = bool(operands & {"tensorfloat32", "float32"}) and narrowest in (None, "float16")
    errors = [error for start, error in _PRODUCT_ERRORS.items() if any(name.startswith(start) for name in operands)]
    return {
        "precision": "tfloat32" if is_tf32 else narrowest,
        "rounds_to": _narrowest(rounded),
        "product_error": max(errors, default=0.0),
        "narrow_atomics": _narrowest(usage.added_atomically) is not None,
    }


def _narrowest(types: Collection[str]) -> str | None:
    return next((dtype for start, dtype in _NARROW.items() if any(name.startswith(start) for name in types)), None)
