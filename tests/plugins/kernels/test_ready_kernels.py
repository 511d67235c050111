import os
import subprocess
import sys

import pytest

import tunefork
from support.card.compiling import compiler
from support.problems import H100
from tunefork import KernelSource

AWKWARD = {
    "matmul": "M=37,N=53,K=71",
    "splitk_matmul": "M=19,N=45,K=301",
    "attention": "B=2,H=3,S=77,D=24",
    "attention:causal=false": "B=1,H=2,S=45,D=16",
    "fused_moe": "M=11,E=2,N=37,K=45",
    "rmsnorm": "M=37,N=301",
}


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("name", AWKWARD)
def test_on_the_cpu_every_config_matches_pytorch_at_an_awkward_shape(name, dtype):
    result = tunefork.tune(name, shape=AWKWARD[name], dtype=dtype, provider="cpu", strategy="random", max_trials=6)
    assert [trial.status for trial in result.trials] == ["ok"] * 6
    assert result.checked == "reference"
    assert result.peer_us > 0
    assert "blocked PyTorch implementation on the CPU" in result.notes[0]


@pytest.mark.parametrize("name", AWKWARD)
def test_the_triton_kernel_compiles_for_an_h100(name):
    kernel = tunefork.lookup(KernelSource, name).build(H100)
    shape = dict.fromkeys(kernel.shape, 32)
    args = kernel.make_args(shape, "bfloat16", "cpu")
    default = kernel.default(shape) if callable(kernel.default) else kernel.default
    assert default in kernel.space
    with compiler(kernel.fn, args, kernel.grid) as compile_config:
        assert compile_config(**default).precision == "bfloat16"


INTERPRETED = """
import sys, attrs, tunefork
from tunefork import Device, KernelSource
for name, shape in zip(sys.argv[1::2], sys.argv[2::2]):
    kernel = tunefork.lookup(KernelSource, name).build(Device("cuda"))
    kernel = attrs.evolve(kernel, peer=lambda *args: None)
    result = tunefork.tune(kernel, shape=shape, dtype="fp32", provider="cpu", max_trials=2)
    print(name, result.checked, *(trial.error or trial.status for trial in result.trials))
"""


def test_under_the_interpreter_the_triton_kernels_match_pytorch_at_awkward_shapes():
    arguments = [part for pair in AWKWARD.items() for part in pair]
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    done = subprocess.run(
        [sys.executable, "-c", INTERPRETED, *arguments], env=environment, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == [f"{name} reference ok ok" for name in AWKWARD], done.stderr


HOPPER = """
import torch, tunefork
def right(name, shape, change=lambda args: args, **config):
    kernel = tunefork.lookup(tunefork.KernelSource, name).build(tunefork.Device("cuda", processors=3))
    actual, expected = (change(kernel.make_args(shape, "float32", "cpu")) for _ in range(2))
    config.update(BM=16, BN=32, TMA=True)
    kernel.fn[kernel.grid({**shape, **config, "Q": actual[0]})](*actual, **config)
    kernel.reference(*expected)
    print(all(a.allclose(e, atol=1e-3) for a, e in zip(actual, expected) if torch.is_tensor(a)))
for persistent in (False, True):
    right("matmul", dict(M=37, N=48, K=48), BK=32, PERSISTENT=persistent)
    right("matmul", dict(M=5, N=17, K=19), BK=16, PERSISTENT=persistent)
right("matmul", dict(M=0, N=16, K=16), BK=16, PERSISTENT=False)
odd_stride = lambda args: (args[0].as_strided((1, 16), (1, 1)), *args[1:])
right("matmul", dict(M=1, N=16, K=16), odd_stride, BK=16, PERSISTENT=False)
right("attention", dict(B=1, H=2, S=37, D=48))
"""


def test_under_the_interpreter_tma_and_persistent_grids_are_right_at_edges_and_where_rows_are_unaligned():
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", HOPPER], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * 7, done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
@pytest.mark.parametrize(("name", "shape"), [("matmul", "M=1301,N=1416,K=328"), ("attention", "B=2,H=3,S=333,D=40")])
def test_on_the_gpu_tma_and_persistent_grids_match_pytorch_at_ragged_edges(name, shape, dtype):
    matmul = {"BK": 32, "PERSISTENT": [False, True]} if name == "matmul" else {}
    space = tunefork.Space(BM=64, BN=[64, 128], TMA=[False, True], num_stages=2, **matmul)
    result = tunefork.tune(name, shape=shape, dtype=dtype, space=space)
    assert result.checked == "reference"
    assert {trial.status for trial in result.trials} <= {"ok", "duplicate"}
    assert any(trial.config["TMA"] for trial in result.ranked)


EVERY_TABLE = """
import tunefork
kernel = tunefork.lookup(tunefork.KernelSource, "fused_moe").build(tunefork.Device("cuda"))
for shape in ({"M": 1, "E": 8, "N": 21, "K": 40, "TOPK": 1}, {"M": 70, "E": 3, "N": 21, "K": 40, "TOPK": 2}):
    for height, group in zip(tunefork.pow2(16, 256), (4, 1, 16, 2, 64)):
        actual, expected = (kernel.make_args(shape, "float32", "cpu") for _ in range(2))
        config = dict(BLOCK_SIZE_M=height, BLOCK_SIZE_N=32, BLOCK_SIZE_K=32, GROUP_SIZE_M=group)
        kernel.fn[kernel.grid({**shape, **config})](*actual, **config)
        kernel.reference(*expected)
        print(all(actual[at].allclose(expected[at], atol=1e-4) and expected[at].all() for at in (2, 5)))
"""


def test_under_the_interpreter_fused_moe_is_right_for_every_block_height():
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", EVERY_TABLE], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * 10, done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("name", AWKWARD)
def test_on_the_gpu_every_config_matches_pytorch_at_an_awkward_shape(name, dtype):
    result = tunefork.tune(name, shape=AWKWARD[name], dtype=dtype, strategy="random", max_trials=8)
    assert result.device.kind == "cuda"
    assert result.checked == "reference"
    assert [(t.config, t.error) for t in result.trials if t.status in ("wrong", "unstable", "crash")] == []
