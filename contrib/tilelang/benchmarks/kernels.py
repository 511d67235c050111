"""A pipelined fp16 matmul with 200 configs, as a target: `tunefork tune kernels.py:matmul`."""

import tilelang
import tilelang.language as T
import torch

import tunefork

VALUES = {
    "block_M": [64, 128],
    "block_N": [32, 64, 128, 192, 256],
    "block_K": [32, 64],
    "num_stages": [1, 2, 3, 4, 5],
    "threads": [128, 256],
}
SHAPE = {"M": 4096, "N": 3072, "K": 4096}


def product(block_M, block_N, block_K, num_stages, threads, M=SHAPE["M"], N=SHAPE["N"], K=SHAPE["K"]):
    @T.prim_func
    def main(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float16")):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (column, row):
            left = T.alloc_shared((block_M, block_K), "float16")
            right = T.alloc_shared((block_K, block_N), "float16")
            sums = T.alloc_fragment((block_M, block_N), "float32")
            T.clear(sums)
            for step in T.Pipelined(T.ceildiv(K, block_K), num_stages=num_stages):
                T.copy(A[row * block_M, step * block_K], left)
                T.copy(B[step * block_K, column * block_N], right)
                T.gemm(left, right, sums)
            T.copy(sums, C[row * block_M, column * block_N])

    return main


def make_args(shape, dtype, place):
    sizes = [(shape["M"], shape["K"]), (shape["K"], shape["N"])]
    return [torch.randn(each, dtype=torch.float16, device=place) for each in sizes]


matmul = tunefork.Kernel(
    fn=tilelang.jit(product, out_idx=[-1]),
    space=tunefork.Space(**VALUES),
    shape=SHAPE,
    dtypes=["float16"],
    make_args=make_args,
    reference=torch.matmul,
    op="matmul",
    flops=lambda shape: 2 * shape["M"] * shape["N"] * shape["K"],
)
