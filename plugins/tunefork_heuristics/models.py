"""Analytical guesses at a config's time, from occupancy, waves and traffic. They only ever order candidates."""

from __future__ import annotations

import functools
import math
import statistics

from .machine import CACHE_BYTES, L2_BYTES, LATENCY, LAUNCH, MATRIX_FLOPS, MEMORY_BYTES, Machine, blend

_BASE_REGISTERS = 32
_STEP = 60
"""Cycles for a loop's barriers and addresses."""


def buffers(rows: int, warps: int, stages: int) -> int:
    """How many stages lie in shared memory. Only asynchronous matrix units read the last one from there too."""
    return stages if rows >= 64 and warps >= 4 else max(1, stages - 1)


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
    step = blend(_matrix_cycles(bm, bn, bk, warps, itemsize), (rows + bn) * bk * itemsize / CACHE_BYTES)
    store = rows * bn * itemsize * (1 if split == 1 else 4) / CACHE_BYTES
    # A block alone waits for each load, less what its pipeline has fetched ahead.
    waiting = steps * (blend(step, LATENCY / max(0.5, stages - 1)) + _STEP) + 2 * LATENCY + store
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
    softmax = bm * (8 * bn + depth) / 128 / min(1.0, warps / 4)
    step, steps = repeats * blend(products, softmax, loaded / CACHE_BYTES), math.ceil(length / bn)
    # Within a block the softmax and the products wait for each other.
    waiting = steps * (blend(repeats * (products + softmax), LATENCY / max(0.5, stages - 1)) + 4 * _STEP) + 2 * LATENCY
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
    waiting = 2 * steps * LATENCY + issue * max(1.0, 4 / warps) + LATENCY
    traffic = 2 * min(rows, m) * n * itemsize / CACHE_BYTES
    busy = machine.in_waves(math.ceil(m / rows), machine.resident(warps, 0, registers), blend(issue, traffic), waiting)
    memory = 2 * m * n * itemsize / (MEMORY_BYTES * machine.processors)
    return LAUNCH + blend(busy, memory) * machine.penalty(warps, 0, registers)
