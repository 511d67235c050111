"""The ready kernel `rmsnorm`: its spaces and arguments."""

from collections.abc import Mapping
from typing import Any

import attrs

from tunefork import Device, Kernel, KernelSource, Space, pow2

from .variants import cdiv, common, random_tensors

_EPS = 1e-6


@attrs.frozen
class RmsNorm(KernelSource):
    """RMS normalisation of M rows of N elements, with a weight."""

    def build(self, device: Device) -> Kernel:
        from . import references

        kernel = Kernel(
            fn=None,
            space=None,
            make_args=_arguments,
            reference=references.rmsnorm,
            peer=references.torch_rmsnorm,
            op="rmsnorm",
            elements_moved=lambda shape: (2 * shape["M"] + 1) * shape["N"],
            **common(device),
        )
        if device.kind == "cpu":
            from . import blocked

            return attrs.evolve(
                kernel,
                fn=blocked.rmsnorm,
                shape={"M": 1024, "N": 1024},
                space=Space(ROWS=pow2(16, 1024), BLOCK=pow2(256, 2048)),
                default={"ROWS": 16, "BLOCK": 256},
            )
        from . import gpu

        return attrs.evolve(
            kernel,
            fn=gpu.rmsnorm,
            grid=lambda meta: (cdiv(meta["M"], meta["ROWS"]),),
            shape={"M": 4096, "N": 4096},
            # At most 128 elements for each thread: more would spill, and take long to compile.
            space=Space(ROWS=pow2(1, 32), BLOCK=pow2(128, 8192), KEEP=[False, True], num_warps=pow2(1, 16)).where(
                lambda ROWS, BLOCK, num_warps: 128 * 32 * num_warps >= ROWS * BLOCK
            ),
            default={"ROWS": 1, "BLOCK": 1024, "KEEP": False, "num_warps": 4},
        )


def _arguments(shape: Mapping[str, int], dtype: str, place: str) -> tuple[Any, ...]:
    m, n = shape["M"], shape["N"]
    x, weight = random_tensors([(m, n), (n,)], dtype, place)
    return x, weight, x.new_zeros(m, n), m, n, _EPS
