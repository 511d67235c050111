"""The ready kernel `attention`: its spaces and arguments."""

from collections.abc import Mapping
from typing import Any

import attrs

from tunefork import Device, Kernel, KernelSource, Space, pow2

from .variants import cdiv, common, random_tensors, tma_choices


@attrs.frozen
class Attention(KernelSource):
    """Flash attention, forward: B batches of H heads, with S tokens of size D."""

    causal: bool = attrs.field(default=True, metadata={"help": "whether a token sees only those up to itself"})

    def build(self, device: Device) -> Kernel:
        from . import references

        kernel = Kernel(
            fn=None,
            space=None,
            make_args=self._arguments,
            reference=references.attention,
            peer=references.torch_attention,
            op="attention",
            flops=lambda shape: (2 if self.causal else 4) * shape["B"] * shape["H"] * shape["S"] ** 2 * shape["D"],
            **common(device),
        )
        if device.kind == "cpu":
            from . import blocked

            return attrs.evolve(
                kernel,
                fn=blocked.attention,
                shape={"B": 1, "H": 4, "S": 512, "D": 64},
                space=Space(BM=pow2(32, 512), BN=pow2(32, 512)),
                default={"BM": 32, "BN": 32},
            )
        from . import gpu

        return attrs.evolve(
            kernel,
            fn=gpu.attention,
            grid=lambda meta: (cdiv(meta["S"], meta["BM"]) * meta["Q"].shape[0] * meta["Q"].shape[1],),
            shape={"B": 1, "H": 32, "S": 2048, "D": 128},
            space=Space(
                BM=pow2(16, 256), BN=pow2(16, 256), TMA=tma_choices(device), num_warps=[2, 4, 8], num_stages=range(1, 5)
            ),
            default={"BM": 64, "BN": 32, "TMA": False, "num_warps": 4, "num_stages": 2},
        )

    def _arguments(self, shape: Mapping[str, int], dtype: str, place: str) -> tuple[Any, ...]:
        q, k, v = random_tensors([[shape[size] for size in "BHSD"]] * 3, dtype, place)
        return q, k, v, q.new_zeros(q.shape), shape["S"], shape["D"], self.causal
