"""The kernels of the tests. All configs of `scale` have one cubin, so only the first compile waits for nvcc."""

import tilelang
import tilelang.language as T
import torch

WRONG, CRASH, IDLE, OVERRUN = 3, 4, 5, 6
"""Values of `rows` for which the scripted driver misbehaves."""
OFFSET = 0


@T.macro
def scale_block(X, Y, factor, n, block, width):
    for i in T.Parallel(width):
        if block * width + i < n:
            Y[block * width + i] = X[block * width + i] * factor


@tilelang.jit(out_idx=[-1])
def scale(width=128, rows=1):
    assert rows > 0, "it needs a row"
    n = T.dynamic("n")

    @T.prim_func
    def scale(X: T.Tensor((n,), "float32"), factor: T.float32, Y: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, width) + OFFSET, rows, threads=width) as (block, _):
            scale_block(X, Y, factor, n, block, width)

    return scale


def _eager():
    @tilelang.jit
    def scale(X, factor: T.float32, width=128, rows=1):
        n = T.dynamic("n")
        X: T.Tensor((n,), "float32")
        Y = T.empty((n,), "float32")
        with T.Kernel(T.ceildiv(n, width), rows, threads=width) as (block, _):
            scale_block(X, Y, factor, n, block, width)
        return Y

    return scale


eager_scale = _eager()


@tilelang.jit
def transpose(A, tile=32):
    M, N = T.const("M, N")
    A: T.Tensor((M, N), "float32")
    B = T.empty((N, M), "float32")
    with T.Kernel(T.ceildiv(M, tile), T.ceildiv(N, tile), threads=128) as (row, column):
        for i, j in T.Parallel(tile, tile):
            B[column * tile + j, row * tile + i] = A[row * tile + i, column * tile + j]
    return B


@tilelang.jit(out_idx=-1, pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True}, compile_flags="-DTUNED=1")
def matmul(M, N, K, dtype="float16", block_M=64, block_N=64, block_K=64, num_stages=2):
    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=128) as (column, row):
            left, right = T.alloc_shared((block_M, block_K), dtype), T.alloc_shared((block_K, block_N), dtype)
            sums = T.alloc_fragment((block_M, block_N), "float32")
            T.annotate_layout({left: tilelang.layout.make_swizzled_layout(left)})
            T.clear(sums)
            for step in T.Pipelined(T.ceildiv(K, block_K), num_stages=num_stages):
                T.copy(A[row * block_M, step * block_K], left)
                T.copy(B[step * block_K, column * block_N], right)
                T.gemm(left, right, sums)
            T.copy(sums, C[row * block_M, column * block_N])

    return main


def arguments(n=1000, place="cpu"):
    return torch.arange(1.0, n + 1, device=place), 2.0


def reference(X, factor):
    return X * factor
