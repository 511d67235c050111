"""The ready kernels `matmul` and `splitk_matmul`: their spaces and arguments."""

from collections.abc import Mapping
from typing import Any

import attrs

from tunefork import Device, Kernel, KernelSource, Space, pow2

from .variants import cdiv, common, random_tensors, tma_choices


@attrs.frozen
class Matmul(KernelSource):
    """C = A @ B, with sizes M, N and K."""

    def build(self, device: Device) -> Kernel:
        from . import references

        kernel = Kernel(
            fn=None,
            space=None,
            make_args=_arguments,
            reference=references.matmul,
            peer=references.torch_matmul,
            op="matmul",
            flops=lambda shape: 2 * shape["M"] * shape["N"] * shape["K"],
            **common(device),
        )
        if device.kind == "cpu":
            from . import blocked

            return attrs.evolve(
                kernel,
                fn=blocked.matmul,
                shape={"M": 512, "N": 512, "K": 512},
                space=Space(BM=pow2(64, 512), BN=pow2(64, 512), BK=pow2(128, 512)),
                default={"BM": 64, "BN": 64, "BK": 128},
            )
        from . import gpu

        processors = device.processors or 1
        return attrs.evolve(
            kernel,
            fn=gpu.matmul,
            grid=lambda meta: (min(_tiles(meta), processors) if meta["PERSISTENT"] else _tiles(meta),),
            shape={"M": 2048, "N": 4096, "K": 4096},
            space=Space(
                BM=pow2(16, 256),
                BN=pow2(32, 256),
                BK=pow2(32, 256),
                GROUP_M=[1, 4, 8, 16],
                TMA=tma_choices(device),
                PERSISTENT=[False, True],
                num_warps=[2, 4, 8],
                num_stages=range(2, 8),
                # A persistent block has a processor to itself, which a small tile cannot keep busy.
            ).where(lambda BM, BN, PERSISTENT: 8192 * PERSISTENT <= BM * BN <= 32768),
            default={
                "BM": 64,
                "BN": 64,
                "BK": 32,
                "GROUP_M": 8,
                "TMA": False,
                "PERSISTENT": False,
                "num_warps": 4,
                "num_stages": 3,
            },
        )


@attrs.frozen
class SplitKMatmul(KernelSource):
    """C += A @ B in fp32, with K split among blocks that add atomically. It suits a small M and N and a long K."""

    def build(self, device: Device) -> Kernel:
        from . import references

        kernel = attrs.evolve(
            Matmul().build(device),
            make_args=_accumulating_arguments,
            reference=references.splitk_matmul,
            peer=references.torch_splitk_matmul,
        )
        if device.kind == "cpu":
            from . import blocked

            return attrs.evolve(
                kernel,
                fn=blocked.splitk_matmul,
                shape={"M": 64, "N": 128, "K": 8192},
                space=Space(BM=pow2(16, 64), BN=pow2(32, 128), SPLIT_K=pow2(1, 16)),
                default={"BM": 16, "BN": 32, "SPLIT_K": 4},
            )
        from . import gpu

        return attrs.evolve(
            kernel,
            fn=gpu.splitk_matmul,
            grid=lambda meta: (_tiles(meta), meta["SPLIT_K"]),
            shape={"M": 64, "N": 1024, "K": 16384},
            space=Space(
                BM=pow2(16, 128),
                BN=pow2(32, 128),
                BK=pow2(32, 256),
                SPLIT_K=pow2(1, 32),
                num_warps=[2, 4, 8],
                num_stages=range(2, 6),
            ),
            default={"BM": 64, "BN": 64, "BK": 32, "SPLIT_K": 4, "num_warps": 4, "num_stages": 3},
        )


def _tiles(meta: Mapping[str, int]) -> int:
    return cdiv(meta["M"], meta["BM"]) * cdiv(meta["N"], meta["BN"])


def _arguments(shape: Mapping[str, int], dtype: str, place: str) -> tuple[Any, ...]:
    m, n, k = shape["M"], shape["N"], shape["K"]
    a, b = random_tensors([(m, k), (k, n)], dtype, place)
    return a, b, a.new_zeros(m, n), m, n, k


def _accumulating_arguments(shape: Mapping[str, int], dtype: str, place: str) -> tuple[Any, ...]:
    a, b, c, *sizes = _arguments(shape, dtype, place)
    return a, b, c.float(), *sizes
