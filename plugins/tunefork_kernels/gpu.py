"""The ready kernels in Triton. They take contiguous tensors of any size, also past 2**31 elements."""

from collections.abc import Callable, Mapping
from typing import Any

import triton
import triton.language as tl

from .descriptors import descriptor


@triton.jit
def _tile_product(
    A: tl.tensor,
    B: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    first: tl.tensor,
    step: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    EVEN_K: tl.constexpr,
) -> tl.tensor:
    """The sum over blocks of K, from `first` in strides of `step`. Rows and columns must lie inside A and B."""
    inner = tl.arange(0, BK)
    width = tl.cast(N, tl.int64)
    left = A + rows.to(tl.int64)[:, None] * K + (first + inner)[None, :]
    right = B + (first + inner)[:, None] * width + columns[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(first, K, step):
        if EVEN_K:
            a = tl.load(left)
            b = tl.load(right)
        else:
            a = tl.load(left, inner[None, :] < K - start, 0.0)
            b = tl.load(right, inner[:, None] < K - start, 0.0)
        total = tl.dot(a, b, total)
        left += step
        right += step * width
    return total


@triton.jit
def _matmul_tile(
    tile: tl.tensor,
    A: tl.tensor,
    B: tl.tensor,
    C: tl.tensor,
    M: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    GROUP_M: tl.tensor,
    TilesA: tl.tensor,
    TilesB: tl.tensor,
) -> None:
    # Tiles go down a band of GROUP_M tile rows before they go across, so that those in flight share data in L2.
    band_tiles = GROUP_M * tl.cdiv(N, BN)
    band_top = tile // band_tiles * GROUP_M
    band_height = tl.minimum(GROUP_M, tl.cdiv(M, BM) - band_top)
    in_band = tile % band_tiles
    top = (band_top + in_band % band_height) * BM
    left = in_band // band_height * BN

    rows = top + tl.arange(0, BM)
    columns = left + tl.arange(0, BN)
    if TilesA is not None:
        total = tl.zeros((BM, BN), tl.float32)
        for start in range(0, K, BK):
            total = tl.dot(TilesA.load([top, start]), TilesB.load([start, left]), total)
    else:
        total = _tile_product(A, B, rows % M, columns % N, N, K, 0, BK, BM, BN, BK, K % BK == 0)
    target = C + rows.to(tl.int64)[:, None] * N + columns[None, :]
    tl.store(target, total.to(C.dtype.element_ty), (rows[:, None] < M) & (columns[None, :] < N))


@triton.heuristics(
    {
        "TilesA": lambda named: descriptor(named, "AB", "A", named["BM"], named["BK"]),
        "TilesB": lambda named: descriptor(named, "AB", "B", named["BK"], named["BN"]),
    }
)
@triton.jit(do_not_specialize=["M", "GROUP_M"])
def matmul(
    A: tl.tensor,
    B: tl.tensor,
    C: tl.tensor,
    M: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    GROUP_M: tl.tensor = 8,
    TMA: tl.constexpr = False,
    PERSISTENT: tl.constexpr = False,
    TilesA: tl.tensor = None,
    TilesB: tl.tensor = None,
) -> None:
    """N and K are compiled in, as the sizes of weights do not change. One binary serves every M."""
    if PERSISTENT:
        # Flattened, the loads of one tile overlap the store of the one before.
        for tile in tl.range(tl.program_id(0), tl.cdiv(M, BM) * tl.cdiv(N, BN), tl.num_programs(0), flatten=True):
            _matmul_tile(tile, A, B, C, M, N, K, BM, BN, BK, GROUP_M, TilesA, TilesB)
    else:
        _matmul_tile(tl.program_id(0), A, B, C, M, N, K, BM, BN, BK, GROUP_M, TilesA, TilesB)


@triton.jit
def splitk_matmul(
    A: tl.tensor,
    B: tl.tensor,
    C: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    SPLIT_K: tl.tensor,
    EVEN_K: tl.constexpr = False,
) -> None:
    across = tl.cdiv(N, BN)
    rows = tl.program_id(0) // across * BM + tl.arange(0, BM)
    columns = tl.program_id(0) % across * BN + tl.arange(0, BN)
    first = tl.program_id(1) * BK
    total = _tile_product(A, B, rows % M, columns % N, N, K, first, SPLIT_K * BK, BM, BN, BK, EVEN_K)
    target = C + rows.to(tl.int64)[:, None] * N + columns[None, :]
    tl.atomic_add(target, total, (rows[:, None] < M) & (columns[None, :] < N), sem="relaxed")


@triton.jit
def _attend(
    queries: tl.tensor,
    K: tl.tensor,
    V: tl.tensor,
    TilesK: tl.tensor,
    TilesV: tl.tensor,
    head: tl.tensor,
    mixed: tl.tensor,
    peak: tl.tensor,
    weight: tl.tensor,
    rows: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    S: tl.tensor,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    BN: tl.constexpr,
    CAUSAL: tl.constexpr,
    EDGE: tl.constexpr,
) -> tl.tuple:
    """Fold the keys from `begin` to `end` into a running softmax. Only blocks at an EDGE need masks."""
    depth = tl.arange(0, WIDTH)
    for start in range(begin, end, BN):
        columns = start + tl.arange(0, BN)
        offsets = tl.cast(start, tl.int64) * D + (tl.arange(0, BN)[:, None] * D + depth[None, :])
        present = depth[None, :] < D
        if EDGE:
            present = present & (columns[:, None] < S)
        if TilesK is not None:
            keys = TilesK.load([head, start, 0]).reshape(BN, WIDTH)
        else:
            keys = tl.load(K + offsets, present, 0.0)
        scores = tl.dot(queries, tl.trans(keys)) * (1.4426950408889634 * D**-0.5)  # log2(e), for exp2
        if EDGE:
            visible = columns[None, :] <= rows[:, None] if CAUSAL else columns[None, :] < S
            scores = tl.where(visible, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        fade = tl.exp2(peak - new_peak)
        shares = tl.exp2(scores - new_peak[:, None])
        if TilesV is not None:
            values = TilesV.load([head, start, 0]).reshape(BN, WIDTH)
        else:
            values = tl.load(V + offsets, present, 0.0)
        mixed = tl.dot(shares.to(values.dtype), values, mixed * fade[:, None])
        weight = weight * fade + tl.sum(shares, 1)
        peak = new_peak
    return mixed, peak, weight


def _key_tiles(name: str) -> Callable[[Mapping[str, Any]], Any]:
    return lambda named: descriptor(named, "KV", name, 1, named["BN"], max(16, triton.next_power_of_2(named["D"])))


@triton.heuristics({"TilesK": _key_tiles("K"), "TilesV": _key_tiles("V")})
@triton.jit
def attention(
    Q: tl.tensor,
    K: tl.tensor,
    V: tl.tensor,
    Out: tl.tensor,
    S: tl.tensor,
    D: tl.constexpr,
    CAUSAL: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    TMA: tl.constexpr = False,
    TilesK: tl.tensor = None,
    TilesV: tl.tensor = None,
) -> None:
    # D, rounded up to a power of two of at least 16.
    WIDTH: tl.constexpr = 16 << ((D > 16) + (D > 32) + (D > 64) + (D > 128) + (D > 256) + (D > 512))
    tl.static_assert(D <= WIDTH, "the head size D must be at most 1024")
    # Late rows have the most keys to see, so they start first.
    row_blocks = tl.cdiv(S, BM)
    top = (row_blocks - 1 - tl.program_id(0) % row_blocks) * BM
    head = tl.program_id(0) // row_blocks
    first = head.to(tl.int64) * S * D
    rows = top + tl.arange(0, BM)
    offsets = first + rows.to(tl.int64)[:, None] * D + tl.arange(0, WIDTH)[None, :]
    present = (rows[:, None] < S) & (tl.arange(0, WIDTH)[None, :] < D)
    queries = tl.load(Q + offsets, present, 0.0)
    mixed = tl.zeros((BM, WIDTH), tl.float32)
    peak = tl.full((BM,), float("-inf"), tl.float32)
    weight = tl.zeros((BM,), tl.float32)
    edge = (top if CAUSAL else S) // BN * BN
    end = tl.minimum(top + BM, S) if CAUSAL else S
    K += first
    V += first
    mixed, peak, weight = _attend(
        queries, K, V, TilesK, TilesV, head, mixed, peak, weight, rows, 0, edge, S, D, WIDTH, BN, CAUSAL, False
    )
    mixed, peak, weight = _attend(
        queries, K, V, TilesK, TilesV, head, mixed, peak, weight, rows, edge, end, S, D, WIDTH, BN, CAUSAL, True
    )
    tl.store(Out + offsets, (mixed / weight[:, None]).to(Out.dtype.element_ty), present)


@triton.jit
def rmsnorm(
    X: tl.tensor,
    W: tl.tensor,
    Y: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    eps: tl.tensor,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    KEEP: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    offsets = rows.to(tl.int64)[:, None] * N + tl.arange(0, BLOCK)[None, :]
    energy = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in range(0, N, BLOCK):
        present = (rows[:, None] < M) & (tl.arange(0, BLOCK)[None, :] < N - start)
        # KEEP asks the cache to hold a row for the second pass.
        x = tl.load(X + start + offsets, present, 0.0, eviction_policy="evict_last" if KEEP else "").to(tl.float32)
        energy += x * x
    gain = tl.rsqrt(tl.sum(energy, 1) / N + eps)[:, None]
    for start in range(0, N, BLOCK):
        in_row = tl.arange(0, BLOCK) < N - start
        present = (rows[:, None] < M) & in_row[None, :]
        x = tl.load(X + start + offsets, present, 0.0, eviction_policy="evict_first" if KEEP else "").to(tl.float32)
        weight = tl.load(W + start + tl.arange(0, BLOCK), in_row).to(tl.float32)
        tl.store(Y + start + offsets, (x * gain * weight[None, :]).to(Y.dtype.element_ty), present)


# Triton would compile again for a value of 1 and for multiples of 16. This way one binary serves every token count.
@triton.jit(do_not_specialize=["M", "E", "TOPK", "GROUP_SIZE_M"])
def fused_moe(
    X: tl.tensor,
    W1: tl.tensor,
    Up: tl.tensor,
    Hidden: tl.tensor,
    W2: tl.tensor,
    Down: tl.tensor,
    Gates: tl.tensor,
    Choices: tl.tensor,
    Slots: tl.tensor,
    Experts: tl.tensor,
    Padded: tl.tensor,
    M: tl.tensor,
    E: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    TOPK: tl.tensor,
    BLOCK_SIZE_M: tl.constexpr,
    BLOCK_SIZE_N: tl.constexpr,
    BLOCK_SIZE_K: tl.constexpr,
    GROUP_SIZE_M: tl.tensor,
) -> None:
    """The tiles of Up = X @ W1[expert].T, and then those of Down = Gates * Hidden @ W2[expert].T, for every slot.

    Hidden stands for the activation of Up, so no tile waits for another. Choices is there for the reference.
    """
    TABLE: tl.constexpr = 0 + (BLOCK_SIZE_M > 16) + (BLOCK_SIZE_M > 32) + (BLOCK_SIZE_M > 64) + (BLOCK_SIZE_M > 128)
    tl.static_assert(BLOCK_SIZE_M == 16 << TABLE, "BLOCK_SIZE_M must be a power of two from 16 to 256")
    count = M * TOPK
    row_blocks = tl.minimum(count, tl.cdiv(count + E * (BLOCK_SIZE_M - 1), BLOCK_SIZE_M))
    # Both products share one loop, which halves the compile time.
    first_tiles = row_blocks * tl.cdiv(2 * N, BLOCK_SIZE_N)
    second = tl.program_id(0) >= first_tiles
    tile = tl.program_id(0) - tl.where(second, first_tiles, 0)
    width = tl.where(second, K, 2 * N)
    depth = tl.where(second, N, K)

    band_tiles = GROUP_SIZE_M * tl.cdiv(width, BLOCK_SIZE_N)
    band_top = tile // band_tiles * GROUP_SIZE_M
    band_height = tl.minimum(GROUP_SIZE_M, row_blocks - band_top)
    in_band = tile % band_tiles
    block = band_top + in_band % band_height
    if block * BLOCK_SIZE_M < tl.load(Padded + TABLE):
        table_length = count + E * 256
        slots = tl.load(Slots + TABLE * table_length + block * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M))
        expert = tl.load(Experts + TABLE * (table_length // 16) + block).to(tl.int64)
        real = slots < count
        rows = (slots // tl.where(second, 1, TOPK)).to(tl.int64)
        columns = in_band // band_height * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)
        inner = tl.arange(0, BLOCK_SIZE_K)
        left = tl.where(second, Hidden, X) + rows[:, None] * depth + inner[None, :]
        right = tl.where(second, W2, W1) + (expert * width + columns % width)[None, :] * depth + inner[:, None]
        total = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
        for step in range(tl.cdiv(depth, BLOCK_SIZE_K)):
            rest = depth - step * BLOCK_SIZE_K
            a = tl.load(left, real[:, None] & (inner[None, :] < rest), 0.0)
            b = tl.load(right, inner[:, None] < rest, 0.0)
            total = tl.dot(a, b, total)
            left += BLOCK_SIZE_K
            right += BLOCK_SIZE_K
        total *= tl.load(Gates + slots, slots < tl.where(second, count, 0), 1.0)[:, None]
        target = tl.where(second, Down, Up) + slots.to(tl.int64)[:, None] * width + columns[None, :]
        tl.store(target, total.to(Up.dtype.element_ty), real[:, None] & (columns[None, :] < width))
