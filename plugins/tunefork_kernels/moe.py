"""The ready kernel `fused_moe`: its spaces and arguments, for our kernel or an installed one."""

from collections.abc import Mapping
from typing import Any

import attrs

from tunefork import Device, Kernel, KernelSource, Space, UsageError, pow2

from .moe_default import VllmDefault
from .variants import cdiv, common, random_tensors

_MIXTRAL = {"M": 512, "E": 8, "N": 14336, "K": 4096, "TOPK": 2}
_SMALL = {"M": 64, "E": 8, "N": 256, "K": 128, "TOPK": 2}
_SPACE = Space(
    BLOCK_SIZE_M=pow2(16, 256),
    BLOCK_SIZE_N=pow2(32, 256),
    BLOCK_SIZE_K=pow2(64, 256),
    GROUP_SIZE_M=[1, 16, 32, 64],
    num_warps=[4, 8],
    num_stages=range(2, 6),
).where(lambda BLOCK_SIZE_M, BLOCK_SIZE_N: BLOCK_SIZE_M * BLOCK_SIZE_N <= 32768)


@attrs.frozen
class FusedMoe(KernelSource):
    """Both products of a mixture-of-experts layer as vLLM tiles them: M tokens of size K, to TOPK of E experts of N."""

    kernel: str | None = attrs.field(
        default=None, metadata={"help": "tune an installed fused_experts in place of ours, as module:function"}
    )
    override: str | None = attrs.field(
        default=None, metadata={"help": "what sets its config, as module:function; by default its override_config"}
    )
    shipped: str | None = attrs.field(
        default=None, metadata={"help": "the folder of vLLM's config files to beat; by default the installed vLLM's"}
    )

    def build(self, device: Device) -> Kernel:
        from . import moe_references

        default = VllmDefault.find(device, self.shipped)
        kernel = Kernel(
            fn=None,
            space=_SPACE,
            default=default,
            make_args=_arguments,
            shape=_SMALL if device.kind == "cpu" else _MIXTRAL,
            reference=moe_references.products,
            peer=moe_references.torch_products,
            name="fused_moe",
            op="fused_moe",
            flops=lambda shape: 6 * shape["M"] * shape["TOPK"] * shape["N"] * shape["K"],
            **common(device),
        )
        if self.kernel is not None:
            from .moe_installed import Installed

            installed = Installed.find(self.kernel, self.override)
            asks_library = installed.has_own_choice and self.shipped is None
            return attrs.evolve(
                kernel,
                fn=installed,
                default=installed.own_choice if asks_library else default,
                make_args=_layer_arguments,
                reference=moe_references.layer,
                peer=moe_references.torch_layer,
                note=None,
            )
        if self.override is not None:
            raise UsageError("fused_moe: override= is for an installed kernel, so give kernel= too")
        if device.kind == "cpu":
            from . import blocked

            # The last two do nothing here. With them, a result has all that a config file needs.
            fixed = {"num_warps": 4, "num_stages": 3}
            tiles = {"BLOCK_SIZE_M": pow2(16, 64), "BLOCK_SIZE_N": pow2(64, 256), "BLOCK_SIZE_K": pow2(64, 128)}
            return attrs.evolve(
                kernel,
                fn=blocked.fused_moe,
                space=Space(**tiles, GROUP_SIZE_M=[1, 16], **fixed),
                default={"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1, **fixed},
            )
        from . import gpu

        return attrs.evolve(kernel, fn=gpu.fused_moe, grid=_grid, note=kernel.note or default.note)


def _grid(meta: Mapping[str, int]) -> tuple[int]:
    """Enough blocks for any routing, as a server cannot wait to learn the true number."""
    slots, height, width = meta["M"] * meta["TOPK"], meta["BLOCK_SIZE_M"], meta["BLOCK_SIZE_N"]
    row_blocks = min(slots, cdiv(slots + meta["E"] * (height - 1), height))
    return (row_blocks * (cdiv(2 * meta["N"], width) + cdiv(meta["K"], width)),)


def _layer_arguments(shape: Mapping[str, int], dtype: str, place: str) -> tuple[Any, ...]:
    from .moe_routing import route

    m, e, n, k, topk = (shape[size] for size in _MIXTRAL)
    if topk > e:
        raise UsageError(f"fused_moe cannot send a token to TOPK={topk} of E={e} experts")
    # The weights are drawn first, so that they are the same for every token count.
    w1, w2, x = random_tensors([(e, 2 * n, k), (e, k, n), (m, k)], dtype, place)
    gates, choices = route(m, e, topk)
    return x, w1.mul_(k**-0.5), w2.mul_(n**-0.5), gates.to(place), choices.to(place)


def _arguments(shape: Mapping[str, int], dtype: str, place: str) -> tuple[Any, ...]:
    from .moe_routing import tables

    m, e, n, k, topk = (shape[size] for size in _MIXTRAL)
    x, w1, w2, gates, choices = _layer_arguments(shape, dtype, place)
    (hidden,) = random_tensors([(m * topk, n)], dtype, place)
    up, down = x.new_zeros(m * topk, 2 * n), x.new_zeros(m * topk, k)
    routing = [table.to(place) for table in tables(choices.cpu(), e)]
    return x, w1, up, hidden, w2, down, gates, choices, *routing, m, e, n, k, topk
