"""Ready kernels. Each is a Triton kernel on a GPU, and a blocked PyTorch function on the CPU."""

from tunefork import KernelSource, hookimpl

from .attention import Attention
from .matmul import Matmul, SplitKMatmul
from .moe import FusedMoe
from .rmsnorm import RmsNorm


@hookimpl
def tunefork_kernels() -> dict[str, type[KernelSource]]:
    return {
        "attention": Attention,
        "fused_moe": FusedMoe,
        "matmul": Matmul,
        "rmsnorm": RmsNorm,
        "splitk_matmul": SplitKMatmul,
    }
