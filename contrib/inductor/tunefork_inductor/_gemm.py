"""One of Inductor's matrix products, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from tunefork import Config, Device, Space, pow2

TILE = ("BLOCK_M", "BLOCK_N", "BLOCK_K")
TUNABLES = (*TILE, "num_warps", "num_stages")


@attrs.frozen
class Template:
    """A Triton template for one operation. It stands where the store expects a kernel."""

    name: str
    source: str

    @property
    def __name__(self) -> str:
        return self.name


@attrs.frozen
class Operand:
    """Tells heuristics the dtype and the place. While a graph is lowered there are no tensors."""

    shape: tuple[int, ...]
    dtype: str
    device: str


@attrs.frozen(kw_only=True, eq=False)
class Gemm:
    """One matrix product that Inductor is lowering, with one template and the configs that it allows."""

    template: Template
    device: Device
    key: Mapping[str, Any]
    """M, N, K and dtype, B for a batch, and whatever else changes the kernel's speed."""
    stock: tuple[Config, ...]
    """What Inductor would time."""
    admits: Callable[[Config], bool] | None = None
    """Whether Inductor accepts a config that is not among those. None where it has no others."""
    exhaustive: bool = False
    """Whether the user asked Inductor to time everything."""
    has_fallback: bool = True
    """Whether ATen is a candidate, so that the compile survives if all of ours fail."""

    @property
    def space(self) -> Space:
        if self.admits is None:
            return Space.of(self.stock)
        usual = {**dict.fromkeys(TILE, pow2(16, 256)), "num_warps": (2, 4, 8), "num_stages": range(1, 6)}
        return Space(**{name: sorted({*usual[name], *(each[name] for each in self.stock)}) for name in TUNABLES})

    def allows(self, config: Config) -> bool:
        return config in self.stock or (self.admits is not None and self.admits(config))
