"""Analytical guesses at a config's time, from occupancy, waves and traffic. They only ever order candidates."""

from __future__ import annotations

import functools
import math
import statistics

from .machine import CACHE_BYTES, L2_BYTES, LATENCY, LAUNCH, MATRIX_FLOPS, MEMORY_BYTES, Machine, blend

_BASE_REGISTERS = 32
_LINE_BYTES = 128
_BAND, _UNGROUPED = 8, 0.1
_STEP = 60
"""Cycles for a loop's barriers and addresses."""


def buffers(rows: int, warps: int, stages: int) -> int:
    """How many stages lie in shared memory. Only asynchronous matrix units read the last one from there too."""
    return stages if rows >= 64 and warps >= 4 else max(1, stages - 1)


def _fetch_cycles(lines: float, length: int) -> float:
    """Loading so many runs of `length` bytes from L2. One that leaves part of a cache line pays half for that part."""
    return lines * (length + max(length, _LINE_BYTES)) / 2 / CACHE_BYTES


def _pipelined(fetch: float, use: float, stages: int) -> float:
    """The time of one step of a loop, for a block that has a processor to itself.

    A buffer is asked for, filled and used before it is free again, and `stages - 1` of them make that round at once.
    """
    return blend(fetch, use, (LATENCY + fetch + use) / max(1, stages - 1))


def _matrix_cycles(rows: int, columns: int, depth: int, warps: int, itemsize: int) -> float:
    """One product of tiles. Matrix units reach their peak only with four warps on 64 rows, and with wide tiles."""
    share = (1.0 if rows >= 64 and warps >= 4 else 0.6) * min(1.0, warps / 4)
    # Operands come from shared memory at 128 bytes a cycle, and each group of four warps reads its own.
    operands = (
        (rows * max(1, warps * 16 // rows) + columns * max(1, min(rows // 64, warps // 4))) * depth * itemsize / 128
    )
    return blend(rows * columns * depth * itemsize / (MATRIX_FLOPS * share), operands)


@functools.lru_cache(maxsize=4096)  # Configs often differ only in what the model leaves out.
def matmul(
    machine: Machine,
    sizes: tuple[int, int, int],
    tile: tuple[int, int, int],
    warps: int,
    stages: int,
    split: int,
    itemsize: int,
) -> float:
    (m, n, k), (bm, bn, _) = sizes, tile
    blocks = math.ceil(m / bm) * math.ceil(n / bn) * split
    busy, _, penalty = _product(machine, blocks, k, tile, bm, warps, stages, split, itemsize)
    memory = (m * k + k * n + m * n) * itemsize / (MEMORY_BYTES * machine.processors)
    return LAUNCH + blend(busy, memory) * penalty


def ungrouped(row_blocks: int, group: int) -> float:
    """The factor by which a matmul is slower for launching too few rows of tiles together, which would share loads."""
    wanted = min(row_blocks, _BAND)
    return 1 + _UNGROUPED * (1 / min(group, wanted) - 1 / wanted)


def _product(
    machine: Machine,
    blocks: float,
    k: int,
    tile: tuple[int, int, int],
    rows: float,
    warps: int,
    stages: int,
    split: int,
    itemsize: int,
) -> tuple[float, int, float]:
    """The processors' time for tiles that have so many real rows, the blocks that each holds, and the penalty."""
    bm, bn, bk = tile
    threads, loaded = warps * machine.warp_size, (bm + bn) * bk * itemsize
    shared, registers = loaded * buffers(bm, warps, stages), _BASE_REGISTERS + (bm * bn + loaded / 16) / threads
    steps = math.ceil(k / (bk * split))
    fetch = _fetch_cycles(rows, bk * itemsize) + _fetch_cycles(bk, bn * itemsize)
    use = _matrix_cycles(bm, bn, bk, warps, itemsize)
    step = blend(fetch, use)
    store = rows * bn * itemsize * (1 if split == 1 else 4) / CACHE_BYTES
    # A block alone waits for each load, less what its pipeline has fetched ahead.
    waiting = steps * (_pipelined(fetch, use, stages) + _STEP) + 2 * LATENCY + store
    resident = machine.resident(warps, shared, registers)
    busy = machine.in_waves(blocks, resident, steps * step + store, waiting)
    return busy, resident, machine.penalty(warps, shared, registers)


def expert_rows(tokens: int, experts: int, topk: int) -> tuple[float, float]:
    """The mean and the standard deviation of an expert's rows, under a router with no favourites."""
    share = min(1.0, topk / experts)
    return tokens * share, math.sqrt(tokens * share * (1 - share))


@functools.lru_cache(maxsize=256)
def _expert_blocks(tokens: int, experts: int, topk: int, height: int) -> tuple[float, float]:
    """How many experts get any row, and how many blocks of rows they need together."""
    mean, deviation = expert_rows(tokens, experts, topk)
    active = experts * (1 - (1 - mean / tokens) ** tokens)
    if deviation > height:  # The last block is then half empty on average.
        return active, experts * (mean / height + 0.5)
    # An expert needs one more block for each multiple of the height that its rows pass.
    sure = max(0, int((mean - 4 * deviation - 1) / height))
    rows = statistics.NormalDist(mean, max(deviation, 0.01))
    more = sure + sum(1 - rows.cdf(count * height + 0.5) for count in range(sure + 1, sure + 11))
    return active, active + experts * more


def fused_moe(
    machine: Machine,
    sizes: tuple[int, int, int, int, int],
    tile: tuple[int, int, int],
    warps: int,
    stages: int,
    group: int,
    itemsize: int,
) -> float:
    """Both products of a layer of experts. Each block of rows meets all the weights of one expert."""
    (m, e, n, k, topk), (bm, bn, _) = sizes, tile
    active, blocks = _expert_blocks(m, e, topk, bm)
    rows, band, total = min(bm, m * topk / blocks), min(group, blocks), 0.0
    for width, depth in ((2 * n, k), (k, n)):
        across = math.ceil(width / bn)
        busy, resident, penalty = _product(machine, blocks * across, depth, tile, rows, warps, stages, 1, itemsize)
        wave = resident * machine.processors
        # Blocks share weights if they are in one band or one wave. A band too large for L2 is read by every wave.
        sharing = blocks if width * depth * itemsize < L2_BYTES else max(band, wave / across)
        passes = 1 if band * rows * depth * itemsize < L2_BYTES else max(1, across * band / wave)
        moved = (active + (blocks - active) / sharing) * width * depth + m * topk * (passes * depth + width)
        total += LAUNCH + blend(busy, moved * itemsize / (MEMORY_BYTES * machine.processors)) * penalty
    return total


def attention(
    machine: Machine, heads: int, length: int, depth: int, tile: tuple[int, int], warps: int, stages: int, itemsize: int
) -> float:
    (bm, bn), threads = tile, warps * machine.warp_size
    loaded = 2 * bn * depth * itemsize
    shared, registers = (
        bm * depth * itemsize + loaded * buffers(bm, warps, stages),
        _BASE_REGISTERS + bm * (depth + 1.5 * bn) / threads,
    )
    # Warps divide the rows, 16 to each. Any more only repeat the work.
    repeats = max(1.0, 16 * warps / bm)
    products = _matrix_cycles(bm, bn, depth, warps, itemsize) + _matrix_cycles(bm, depth, bn, warps, itemsize)
    softmax = bm * (8 * bn + depth + 4 * _STEP) / 128 / min(1.0, warps / 4)
    step, steps = repeats * blend(products, softmax, loaded / CACHE_BYTES), math.ceil(length / bn)
    # The softmax and the products of four warps wait for each other, but not for those of another four.
    alone = step + (repeats * (products + softmax) - step) / max(1.0, warps / 4)
    # Keys and values are each in use only for their own product.
    loading = _pipelined(loaded / CACHE_BYTES, products / 2, stages) + (alone if stages == 1 else 0)
    waiting = steps * (blend(alone, loading) + 4 * _STEP) + 2 * LATENCY
    blocks = heads * math.ceil(length / bm)
    busy = machine.in_waves(blocks, machine.resident(warps, shared, registers), steps * step, waiting)
    return LAUNCH + busy * machine.penalty(warps, shared, registers)


def rowwise(machine: Machine, sizes: tuple[int, int], tile: tuple[int, int], warps: int, itemsize: int) -> float:
    (m, n), (rows, width) = sizes, tile
    threads, steps = warps * machine.warp_size, math.ceil(n / width)
    each = max(1.0, rows * width / threads)
    registers = _BASE_REGISTERS / 2 + 2 * each
    # A thread moves at most 16 bytes at a time, and one with fewer pays as much for them. Masked lanes cost the same.
    issue = steps * warps * (8 * max(each, 16 / itemsize) + _STEP) / 4
    # A scheduler needs about four warps to issue in every cycle.
    waiting = 2 * steps * LATENCY + issue * max(1.0, 16 / warps) + LATENCY
    traffic = 2 * min(rows, m) * n * itemsize / CACHE_BYTES
    blocks, resident = math.ceil(m / rows), machine.resident(warps, 0, registers)
    busy = machine.in_waves(blocks, resident, blend(issue, traffic), waiting)
    # A row that takes several steps is read twice. The more rows are under way, the less of it is still in L2.
    under_way = min(m, resident * machine.processors * rows) * n * itemsize
    passes = 2 + (min(1.0, under_way / L2_BYTES) if steps > 1 else 0)
    memory = passes * m * n * itemsize / (MEMORY_BYTES * machine.processors)
    return LAUNCH + blend(busy, memory) * machine.penalty(warps, 0, registers)
