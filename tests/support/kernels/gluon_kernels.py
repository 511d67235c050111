"""Two Gluon kernels that compute 2x + 1: one whose layout is a tunable, and one that moves its tiles by TMA."""

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from tunefork import Space


def layout(elements, warps):
    return gl.BlockedLayout([elements], [32], [warps], [0])


LAYOUTS = Space(LAYOUT=[layout(1, 4), layout(4, 4), layout(4, 8)], num_warps=[4, 8], BLOCK=[1024]).where(
    lambda LAYOUT, num_warps: LAYOUT.warps_per_cta[0] == num_warps
)


@gluon.jit
def flat(X, Y, n, BLOCK: gl.constexpr, LAYOUT: gl.constexpr, SHIFT: gl.constexpr = 1):
    at = gl.program_id(0) * BLOCK + gl.arange(0, BLOCK, layout=LAYOUT)
    gl.store(Y + at, 2 * gl.load(X + at, at < n) + SHIFT, at < n)


def flat_grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


@gluon.jit
def tiled(source, target, ROWS: gl.constexpr, LAYOUT: gl.constexpr):
    corner = [gl.program_id(0) * ROWS, 0]
    tile = gl.allocate_shared_memory(source.dtype, source.block_type.shape, source.layout)
    arrived = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(arrived, count=1)
    mbarrier.expect(arrived, source.block_type.nbytes)
    tma.async_copy_global_to_shared(source, corner, arrived, tile)
    mbarrier.wait(arrived, phase=0)
    mbarrier.invalidate(arrived)
    tile.store(2 * tile.load(LAYOUT) + 1)
    fence_async_shared()
    tma.async_copy_shared_to_global(target, corner, tile)
    tma.store_wait(0)


def descriptor(tensor, rows=8):
    tile = [rows, tensor.shape[1]]
    return TensorDescriptor.from_tensor(tensor, tile, gl.NVMMASharedLayout.get_default_for(tile, gl.float32))


def set_tiles(named):
    for each in (named["source"], named["target"]):
        fitting = descriptor(each.base, named["ROWS"])
        each.block_shape, each.layout = fitting.block_shape, fitting.layout


TILES = [
    triton.Config({"ROWS": rows, "LAYOUT": gl.BlockedLayout([1, each], [2, 16], [4, 1], [1, 0])}, pre_hook=set_tiles)
    for rows, each in ((16, 1), (16, 4), (64, 4))
]


def tiled_grid(meta):
    return (triton.cdiv(meta["source"].shape[0], meta["ROWS"]),)
