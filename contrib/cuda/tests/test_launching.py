"""Launches in the caller's process, as the scripted driver receives them."""

import struct
import sys
import types

import numpy
import pytest
import torch
from scripted_card import STREAM, arguments, axpy
from tunefork_cuda import CudaKernel

from tunefork import UsageError

TYPES = "struct __half { short x; }; struct __nv_bfloat16 { short x; }; struct Pair { int a, b; };\n"
X = torch.zeros(8)


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise NotImplementedError


def echo(kind, **more):
    more = {"grid": 1, "block": 1, **more}
    return CudaKernel(f"{TYPES}__global__ void echo(void* x, {kind} value) {{}}", "echo", **more)


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("int", -2, struct.pack("i", -2)),
        ("int", numpy.int64(7), struct.pack("i", 7)),
        ("unsigned long long", 2**64 - 1, b"\xff" * 8),
        ("float", 3, struct.pack("f", 3)),
        ("double", numpy.float32(0.5), struct.pack("d", 0.5)),
        ("__half", 0.1, numpy.float16(0.1).tobytes()),
        *(
            ("__nv_bfloat16", each, torch.tensor([each]).bfloat16().view(torch.uint8).numpy().tobytes())
            for each in (0.1, 257.0, 259.0, -float("inf"))
        ),
        ("bool", True, b"\x01"),
        ("Pair", struct.pack("ii", 1, 2), struct.pack("ii", 1, 2)),
        ("float*", None, b""),
    ],
)
def test_a_value_arrives_in_its_parameters_own_type(kind, value, expected, launches):
    echo(kind)(X, value)
    assert launches()[0].split()[-2:] == [f"{X.data_ptr():x}", f"{int.from_bytes(expected, 'little'):x}"]


@pytest.mark.parametrize(
    ("kind", "good", "bad", "cause"),
    [
        ("int", 1, 2**31, "does not fit its parameter's type, int32: it is 2147483648"),
        ("unsigned long long", 1, -1, "does not fit"),
        ("int", 1, 2.0, "must be an integer, for a parameter of type int32: it is of type float"),
        ("int", 1, torch.tensor(1), "must be an integer"),
        ("float", 1.0, 1e39, "does not fit"),
        ("float", 1.0, torch.tensor(1.0), "must be a number"),
        ("__half", 1.0, 70000.0, "does not fit"),
        ("__nv_bfloat16", 1.0, 3.4e38, "does not fit"),
        ("bool", 1, 2, "does not fit"),
        ("Pair", bytes(8), bytes(4), "must be 8 bytes: it is 4"),
        ("float*", X, X.half(), "has dtype float16, but its parameter points to float32"),
        ("int*", X.int(), X.long(), "has dtype int64, but its parameter points to int32"),
        ("float*", X, X.data_ptr(), "must be a PyTorch or CuPy array"),
        ("float*", X, X.numpy(), "it is of type numpy.ndarray"),
        ("float4*", X[4:], X[1:], "must be aligned to 16 bytes"),
        ("float**", None, X.long(), "is a table of pointers"),
    ],
)
def test_a_value_that_would_arrive_changed_is_refused_also_after_a_good_one(kind, good, bad, cause, launches):
    kernel = echo(kind)
    kernel(X, good)
    with pytest.raises(UsageError, match=f"^the argument value of echo .*{cause}"):
        kernel(X, bad)
    assert len(launches()) == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: echo("int")(X), "lacks value"),
        (lambda: echo("int")(X, 1, 2), "takes 2 arguments, but got 3"),
        (lambda: echo("int")(X, 1, value=1), "got value twice"),
        (lambda: echo("int")(X, 1, BLOCK=1), "BLOCK is used by neither"),
        (lambda: echo("int", grid=lambda sizes: sizes)(X, 1, sizes=[1]), "a constant, and cannot be a list"),
        (lambda: echo("int", parameters=["x"])(X), "has 2 parameters once it is compiled, not 1"),
        (lambda: echo("int")(None, 1), "needs a PyTorch or CuPy array"),
        (lambda: echo("float*")(X, X.to("meta")), "must be on one GPU"),
        (lambda: echo("int")(X.to("meta"), 1), "needs arrays on an NVIDIA GPU"),
        (lambda: echo("int")(X.as_subclass(Wrapper), 1), "Wrapper, which has no memory"),
        (lambda: echo("int", grid=lambda value: value / 2)(X, 4), "grid must be one to three integers: it is 2.0"),
        (lambda: echo("int", grid=lambda value: 2**32 + value)(X, 1), "grid must be from 0 to"),
        (lambda: echo("int", grid=lambda meta: 1)(X, 1), "grid takes 'meta', which is none of x, value"),
        (lambda: echo("int", block=(32, 32))(X, 1), "out of threads: a block has 1024"),
        (lambda: echo("int", shared=232449)(X, 1), "out of shared memory"),
    ],
)
def test_a_wrong_call_is_refused_before_the_driver_sees_it(call, cause, launches):
    with pytest.raises(UsageError, match=cause):
        call()
    assert launches() == []


def test_the_geometry_follows_each_call_and_an_empty_grid_launches_nothing(launches):
    kernel = echo(
        "int", grid=lambda x, value: (value, len(x)), block=lambda T: (T, 2), shared=lambda value: value << 10
    )
    for value in (3, 0, 100):
        kernel(X, value=value, T=16)
    assert [line.split(" ", 2)[2].partition(f" stream {STREAM} ")[0] for line in launches()] == [
        "grid 3,8,1 block 16,2,1 shared 3072",
        "grid 100,8,1 block 16,2,1 shared 102400",
    ]


def test_a_templates_type_follows_the_array(launches):
    kernel = CudaKernel("template <class T, int N> __global__ void k(const T* x) {}", "k", grid=1, block=1)
    kernel(X, N=2)
    kernel(X.int(), N=3)
    assert [line.split()[1] for line in launches()] == ["_Z1kIfLi2EEvPKT_", "_Z1kIiLi3EEvPKT_"]


def test_a_cupy_array_is_launched_on_cupys_current_stream(launches, monkeypatch):
    x, y, a, n = arguments()
    space, kind = types.SimpleNamespace, type("ndarray", (), {"__module__": "cupy", "dtype": numpy.dtype("float32")})
    monkeypatch.setitem(sys.modules, "cupy", space(cuda=space(get_current_stream=lambda index: space(ptr=5 + index))))
    arrays = [kind(), kind()]
    for array, tensor in zip(arrays, (x, y), strict=True):
        array.data, array.device = space(ptr=tensor.data_ptr()), space(id=0)
    axpy()(*arrays, a, n, BLOCK=64)
    assert launches()[0].endswith("stream 5")
    assert torch.equal(y, 1 + 2 * x)
