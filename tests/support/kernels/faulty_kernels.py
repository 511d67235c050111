"""One Triton kernel with every fault that a candidate can have. FAULT picks one, and "none" computes Y = 2 X + 1."""

import triton
import triton.language as tl

_PTXAS = """#!/bin/sh
for argument; do
    case $argument in *.ptx)
        grep -q "// compiler_abort" "$argument" && kill -ABRT $PPID
        grep -q "// compiler_hang" "$argument" && exec sleep 3600
    esac
done
exec "{real}" "$@"
"""


def touchy_ptxas(folder):
    """The variables for a ptxas that aborts its caller, or hangs, on the configs that ask for it."""
    (script := folder / "ptxas").write_text(_PTXAS.format(real=triton.knobs.nvidia.ptxas.path))
    script.chmod(0o755)
    # Since Triton 3.9, Hopper uses the second too.
    return dict.fromkeys(["TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"], str(script))


@triton.jit
def faulty(X, Y, Zero, n, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    tl.static_assert(FAULT != "compiler_error", "this tile is not supported")
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    y = 2 * tl.load(X + at, inside) + 1
    if FAULT == "compiler_abort":
        y = tl.inline_asm_elementwise("mov.b32 $0, $1; // compiler_abort", "=r,r", [y], tl.float32, False, 1)
    if FAULT == "compiler_hang":
        y = tl.inline_asm_elementwise("mov.b32 $0, $1; // compiler_hang", "=r,r", [y], tl.float32, False, 1)
    if FAULT == "wrong":
        y += 0.01
    if FAULT == "one_wrong_element":
        y = tl.where(at == n - 2, y + 1, y)
    if FAULT == "nan":
        y = tl.where(at == 7, float("nan"), y)
    if FAULT == "race":
        clock = tl.inline_asm_elementwise("mov.u32 $0, %clock;", "=r,r", [at], tl.int32, False, 1)
        y += (clock & 1023).to(tl.float32)
    if FAULT == "skips_the_tail":
        inside = at < n - 5
    if FAULT == "writes_nothing":
        inside = at < 0
    if FAULT == "past_the_end":
        inside = at < n + 3
    if FAULT == "before_the_start":
        tl.store(Y - 1, 1.0)
    if FAULT == "corrupts_its_input":
        tl.store(X + at, y, inside)
    if FAULT == "illegal_access":
        tl.store(Y + at.to(tl.int64) * 4096 + (1 << 42), y)
    if FAULT == "device_assert":
        tl.device_assert(at < 0, "the index is out of range")
    if FAULT == "endless":
        while tl.load(Zero, volatile=True) == 0:
            y += 1
    if FAULT == "too_much_shared_memory":
        tile = tl.arange(0, 64)[:, None] * 256 + tl.arange(0, 256)[None, :]
        total = tl.zeros((64, 64), tl.float32)
        for start in tl.range(0, n, 16384, num_stages=8):
            total = tl.dot(tl.load(X + start + tile), tl.trans(tl.load(Y + start + tile)), total)
        y += tl.sum(total)
    if FAULT == "out_of_memory":
        # Each program gets scratch memory for a descriptor, and the grid for this fault is vast.
        y += tl.sum(tl.make_tensor_descriptor(X, [64, 64], [64, 1], [16, 16]).load([0, 0]))
    tl.store(Y + at, y, inside)


def grid(meta):
    return (2**31 - 1, 16) if meta["FAULT"] == "out_of_memory" else (triton.cdiv(meta["n"], meta["BLOCK"]),)


def reference(x, y, zero, n):
    y.copy_(2 * x + 1)
