"""Analytical guesses at a config's time, from occupancy, waves and traffic. They only ever order candidates."""

from __future__ import annotations

import functools
import math

from .machine import CACHE_BYTES, LATENCY, LAUNCH, MATRIX_FLOPS, MEMORY_BYTES, Machine, blend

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
    (m, n, k), (bm, bn, bk) = sizes, tile
    threads, loaded = warps * machine.warp_size, (bm + bn) * bk * itemsize
    shared, registers = loaded * buffers(bm, warps, stages), _BASE_REGISTERS + (bm * bn + loaded / 16) / threads
    steps = math.ceil(k / (bk * split))
    step = blend(_matrix_cycles(bm, bn, bk, warps, itemsize), loaded / CACHE_BYTES)
    store = bm * bn * itemsize * (1 if split == 1 else 4) / CACHE_BYTES
    # A block alone waits for each load, less what its pipeline has fetched ahead.
    waiting = steps * (blend(step, LATENCY / max(0.5, stages - 1)) + _STEP) + 2 * LATENCY + store
    blocks = math.ceil(m / bm) * math.ceil(n / bn) * split
    busy = machine.in_waves(blocks, machine.resident(warps, shared, registers), steps * step + store, waiting)
    memory = (m * k + k * n + m * n) * itemsize / (MEMORY_BYTES * machine.processors)
    return LAUNCH + blend(busy, memory) * machine.penalty(warps, shared, registers)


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
