"""The kernels and lists of configs that both sides of a race get."""

import torch
import triton
import triton.language as tl

import tunefork
from tunefork import Space, pow2
from tunefork_kernels import references


@triton.jit
def plain_matmul(A, B, C, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP_M: tl.constexpr = 8):
    """As most people write it: pointer loads, and one tile for each block. BK must divide K."""
    band_tiles = GROUP_M * tl.cdiv(N, BN)
    band_top = tl.program_id(0) // band_tiles * GROUP_M
    band_height = tl.minimum(GROUP_M, tl.cdiv(M, BM) - band_top)
    in_band = tl.program_id(0) % band_tiles
    rows = (band_top + in_band % band_height) * BM + tl.arange(0, BM)
    columns = in_band // band_height * BN + tl.arange(0, BN)
    left = A + (rows % M)[:, None] * K + tl.arange(0, BK)[None, :]
    right = B + tl.arange(0, BK)[:, None] * N + (columns % N)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, K, BK):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left += BK
        right += BK * N
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(C + rows[:, None] * N + columns[None, :], total.to(C.dtype.element_ty), inside)


def tiles(meta):
    return (triton.cdiv(meta["M"], meta["BM"]) * triton.cdiv(meta["N"], meta["BN"]),)


def matmul_arguments(M, N=4096, K=4096):
    a, b = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in ((M, K), (K, N)))
    return a, b, a.new_zeros(M, N), M, N, K


def assert_right(reference, args):
    """After a launch on `args`."""
    expected = [each.clone() if isinstance(each, torch.Tensor) else each for each in args]
    reference(*expected)
    for actual, wanted in zip(args, expected, strict=True):
        if isinstance(actual, torch.Tensor):
            assert (actual.float() - wanted.float()).norm() <= 0.01 * wanted.float().norm()


def product(**values):
    """Not by `to_triton`: importing that plugin here would take its cost out of the cold race."""
    rows = [dict(config) for config in Space(**values)]
    options = [{name: row.pop(name) for name in ("num_warps", "num_stages") if name in row} for row in rows]
    return [triton.Config(row, **each) for row, each in zip(rows, options, strict=True)]


LISTS = {
    "matmul": product(BM=(64, 128), BN=(64, 128, 256), BK=(32, 64), num_warps=(4, 8), num_stages=(3, 4)),
    "attention": product(BM=(64, 128), BN=(32, 64, 128), num_warps=(4, 8), num_stages=(2, 3, 4)),
    "rmsnorm": product(ROWS=(1, 2, 4), BLOCK=(512, 1024, 2048, 4096), KEEP=(False, True), num_warps=(4, 8)),
}


SPACE = Space(
    BM=pow2(16, 256), BN=pow2(32, 256), BK=pow2(32, 256), num_warps=[2, 4, 8], num_stages=range(2, 6), GROUP_M=[1, 8]
)
SHAPE = {"M": 512, "N": 4096, "K": 4096}
SHAPES = ["M=16..4096,192,384,768,N=4096,K=4096", "M=1024,N=1024,K=1024", "M=8192,N=768,K=768"]


def ready(name):
    device = tunefork.lookup(tunefork.Provider, "cuda").find_device(None)
    return tunefork.lookup(tunefork.KernelSource, name).build(device)


def listed(name):
    """The function, grid, arguments and reference that go with one of the lists."""
    if name == "matmul":
        return plain_matmul, tiles, matmul_arguments(2048), references.matmul
    kernel = ready(name)
    return kernel.fn, kernel.grid, kernel.make_args(kernel.shape, "bfloat16", "cuda"), kernel.reference
