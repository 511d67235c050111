"""Reads from a compiled kernel's IR how precisely it computes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import attrs

from tunefork import Binary

# Narrowest first.
_TYPES = (
    ("f8E5M2", "float8_e5m2"),
    ("f8E4M3", "float8_e4m3fn"),
    (r"bf16(?!x\d)", "bfloat16"),
    (r"(?<!b)f16", "float16"),
)
# What a product may be off by. Tensor cores cut their sums short, and those of fp8 keep only about 14 bits.
_TF32, _THREE_BF16, _OF_16_BITS, _OF_8_BITS = 8e-3, 5e-4, 1e-3, 3e-2
_PRODUCTS = re.compile(r"\b(tt\.dot|tt\.dot_scaled|ttng\.warp_group_dot|ttng\.tc_gen5_mma\w*) ")
_OPERATION = re.compile(r"\s*(%[\w.$-]+)(?::\d+)? = \"?([\w.]+)")
_ROUNDING = re.compile(
    r"arith\.(truncf|[su]itofp|addf|subf|mulf|divf)|math\.|tt\.(fp_to_fp|dot|extern_el|elementwise_in)"
)
_MOVING = re.compile(r"tt\.(reshape|trans|splat|broadcast|expand_dims|bitcast)|ttg\.convert_layout|arith\.select")
_STORING = re.compile(r"\s*(%\S+ = )?tt\.(store|descriptor_store|descriptor_scatter|descriptor_reduce|atomic_rmw) ")


def read_precision(compiled: Any, binary: Binary) -> Binary:
    """The binary, with its fields on precision filled in."""
    if (text := compiled.asm.get("ttir") or compiled.asm.get("ttgir")) is None:
        # Only the binary was kept, so a product in TF32 cannot be ruled out.
        return attrs.evolve(binary, precision="tfloat32", rounds_to="bfloat16", product_error=_TF32)
    lines = re.sub(r"loc\(.*|@[\w.$]+", "", text).splitlines()
    errors = [_product_error(line) for line in lines if _PRODUCTS.search(line)]
    narrowest = _narrowest("\n".join(lines))
    adds = (line for line in lines if re.search("atomic_rmw fadd|descriptor_reduce add", line))
    return attrs.evolve(
        binary,
        precision="tfloat32" if _TF32 in errors and narrowest in (None, "float16") else narrowest,
        rounds_to=_narrowest(" ".join(_rounded_types(lines))),
        product_error=max(errors, default=0.0),
        narrow_atomics=any(re.search(r"[x<]b?f16[>,]", line) for line in adds),
    )


def _narrowest(text: str) -> str | None:
    text = re.sub(r'"[^"]*"|%[\w.$-]+', "", text)  # Names may hold anything.
    return next((dtype for pattern, dtype in _TYPES if re.search(pattern, text)), None)


def _product_error(line: str) -> float:
    operands = _narrowest(line.partition("->")[0].rpartition(" : ")[2])
    if operands is not None or "scaled" in line:
        return _OF_16_BITS if operands in ("bfloat16", "float16") else _OF_8_BITS
    if "xf32" not in line.partition("->")[0]:
        return 0.0
    if "ttng." in line:  # Gluon names the tensor cores' instruction itself, and for fp32 that has only TF32.
        return _TF32
    named = re.search(r"inputPrecision = (\w+)", line)
    return {"tf32": _TF32, "bf16x3": _THREE_BF16}.get(named[1], 0.0) if named else 0.0


def _rounded_types(lines: list[str]) -> Iterator[str]:
    """The types of the values that are rounded to a narrow float, and then used for more than a store."""
    rounded: dict[str, str] = {}
    for line in lines:
        match = _OPERATION.match(line)
        used = [
            rounded[name] for name in re.findall(r"%[\w.$-]+", line[match.end() if match else 0 :]) if name in rounded
        ]
        if match:
            rounded.pop(match[1], None)  # Another block may use the name again.
        if used and match and _MOVING.match(match[2]):
            rounded[match[1]] = used[0]
        elif not _STORING.match(line):
            yield from used
        result = re.split(r" to |->| : ", line)[-1]
        if match and _ROUNDING.match(match[2]) and _narrowest(result):
            rounded[match[1]] = result
