"""Ready kernels. Each is a Triton kernel on a GPU, and a blocked PyTorch function on the CPU.

A kernel source builds the `Kernel` for a device: its function, space and arguments, the reference that gives the right
answer, and the peer, which is PyTorch's fastest way to the same result.

Read `rmsnorm` first, the shortest source. The functions are in `gpu` and `blocked`, and the references and peers in
`references`. The files named `moe` belong to the mixture of experts.
"""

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
