"""Tells TileLang's objects from others, without importing it."""

from __future__ import annotations

_KINDS = {
    ("tilelang.jit", "JITImpl"): "jit",
    ("tilelang.autotuner.tuner", "AutoTuneImpl"): "autotuner",
    ("tilelang.language.eager.builder", "Macro"): "macro",
    ("tvm.tirx.function", "PrimFunc"): "ir",
}


def kind_of(value: object) -> str | None:
    """One of "jit", "autotuner", "macro" and "ir", or None for anything else."""
    kind = type(value)
    return _KINDS.get((kind.__module__, kind.__name__))
