"""Which arguments a kernel may write, read from real compiles for sm_90."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from support.problems import make_problem
from tunefork import Space


@triton.jit
def stores(A, B, C, n):
    tl.store(B, tl.load(A) + tl.load(C))


@triton.jit
def adds_atomically(A, B, C, n):
    tl.atomic_add(C + tl.load(A).to(tl.int32), tl.load(B))


@triton.jit
def chooses(A, B, C, n):
    tl.store(tl.where(n > 4, A, B), tl.load(C))


@triton.jit
def branches(A, B, C, n):
    target = B
    if n > 4:
        target = C + tl.load(A).to(tl.int32)
    tl.store(target, 1.0)


@triton.jit
def swaps_in_a_loop(A, B, C, n):
    source, target = A, B
    for _ in range(n):
        tl.store(target, tl.load(source) + tl.load(C))
        source, target = target, source


@triton.jit
def swaps_while(A, B, C, n):
    source, target = A, B
    while tl.load(source) < n:
        tl.store(target, tl.load(C, volatile=True))
        source, target = target, source


@triton.jit
def advances(A, B, C, n):
    for _ in range(n):
        tl.store(A, tl.load(C))
        A += 1
        n += 1


@triton.jit(noinline=True)
def put(target, value):
    tl.store(target, value)


@triton.jit
def calls(A, B, C, n):
    put(A, tl.load(B))


@triton.jit
def has_assembly(A, B, C, n):
    tl.inline_asm_elementwise("st.global.b32 [$1], 0; mov.b32 $0, 0;", "=r,l", [C], tl.int32, False, 1)


@triton.jit
def makes_a_descriptor(A, B, C, n):
    tile = tl.load(A + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :])
    tl.make_tensor_descriptor(B, [n, n], [n, 1], [16, 16]).store([0, 0], tile)


@triton.jit
def makes_a_pointer(A, B, C, n):
    tl.store(tl.load(A).to(tl.int64).to(tl.pointer_type(tl.float32)), 1.0)


@triton.jit
def takes_descriptors(A, pair, n):
    pair[1].store([0, 0], A.load([0, 0]) + tl.load(pair[0]))


def written(kernel, *args):
    problem = make_problem(Space(), "triton", fn=kernel, args=args, grid=(1,), parameters=tuple(kernel.arg_names))
    return problem.adapter.program(problem).writes({})


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (stores, "B"),
        (adds_atomically, "C"),
        (chooses, "AB"),
        (branches, "BC"),
        (swaps_in_a_loop, "AB"),
        (swaps_while, "AB"),
        (advances, "A"),
        (calls, "A"),
        (has_assembly, "C"),
        (makes_a_descriptor, "B"),
        (makes_a_pointer, "ABC"),
    ],
    ids=lambda each: getattr(each, "__name__", each),
)
def test_the_pointers_that_a_kernel_may_write_through(kernel, expected):
    tensors = {name: torch.zeros(16, 16) for name in "ABC"}
    found = written(kernel, *tensors.values(), 16)
    assert "".join(name for name, tensor in tensors.items() if any(each is tensor for each in found)) == expected


def test_descriptors_count_also_inside_tuples():
    source, target = (TensorDescriptor.from_tensor(torch.zeros(16, 16), [16, 16]) for _ in range(2))
    (found,) = written(takes_descriptors, source, (torch.zeros(1), target), 16)
    assert found.base is target.base
