import json
import shlex

import pytest

from support.command import tunefork
from support.pages import examples

TRITON = """
import torch, triton, triton.language as tl
from tunefork import Kernel, Space

def prune(configs, named, **kwargs):
    if named["n"] == 1:
        raise ValueError("too short")
    return [config for config in configs if config.kwargs["MASKED"] or named["n"] % config.kwargs["BLOCK"] == 0]

@triton.jit
def double(x, out, n, BLOCK: tl.constexpr, MASKED: tl.constexpr):
    tl.static_assert(BLOCK < 16)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = at < (n if MASKED else n // BLOCK * BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, mask), mask)

space = Space(BLOCK=[6, 8, 16], MASKED=[True, False])
common = dict(
    make_args=lambda shape, dtype, device: (torch.randn(shape["N"]), torch.zeros(shape["N"]), shape["N"]),
    shape={"N": 16},
    grid=lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),),
    reference=lambda x, out, n: 2 * x,
)
tuned = triton.autotune([triton.Config(dict(each)) for each in space], ["n"], {"early_config_prune": prune})(double)
bare = Kernel(fn=double, space=space, **common)
own = Kernel(fn=tuned, space=None, **common)
given = Kernel(fn=tuned, space=space, **common)
"""

PLAIN = """
import signal
from tunefork import Kernel, Space

def make_args(shape, dtype, device):
    print("making")
    if shape["N"] == 1:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
        signal.raise_signal(signal.SIGINT)
    return (shape["N"],)

def fn(n, WAY):
    if WAY != "right":
        raise ValueError("\\x1b[2J[bold]")
    return n

common = dict(fn=fn, make_args=make_args, shape={"N": 8}, reference=lambda n: n)
faulty = Kernel(space=Space(WAY=["right", "it's, $(wrong)"]), **common)
sound = Kernel(space=Space(WAY=["right"]), **common)
"""


@pytest.fixture
def verify(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (tmp_path / "kernels.py").write_text(TRITON)
    (tmp_path / "my plain.py").write_text(PLAIN)
    return lambda *arguments: tunefork("verify", *arguments, cwd=tmp_path)


def test_a_triton_fault_is_shrunk_and_its_command_repeats_it(verify):
    done = verify("kernels.py:bare", "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["ok"]) == (1, False)
    (failure,) = found["failures"]
    assert (failure["config"], failure["shape"]) == ({"BLOCK": 8, "MASKED": False}, {"N": 1})
    assert {each["config"]["BLOCK"] for each in found["unusable"]} == {6, 16}
    again = verify(*shlex.split(failure["command"])[2:])
    assert again.returncode == 1
    assert failure["command"] in again.stdout


@pytest.mark.parametrize("name", ["own", "given"])
def test_the_pruner_of_an_autotuned_kernel_applies(verify, name):
    done = verify(f"kernels.py:{name}", "--provider", "cpu:isolate=false")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped 1 shape, N=1: the kernel refuses it: ValueError: too short" in done.stdout


def test_users_text_stays_text_and_is_quoted_for_the_shell(verify):
    done = verify("my plain.py:faulty", "--shape", "N=8", "--seed", "3", "--check", "rtol=1e-3", "--timeout", "1m")
    assert "\\x1b[2J[bold]" in done.stdout
    command = done.stdout.splitlines()[-1]
    assert "--seed 3 --check rtol=0.001 --timeout 60 --witness WAY=right" in command
    again = verify(*shlex.split(command)[2:])
    assert (again.returncode, again.stdout.splitlines()[-1]) == (1, command)


@pytest.mark.parametrize(("name", "verdict"), [("faulty", "failed"), ("sound", "inconclusive")])
def test_ctrl_c_prints_what_is_known(verify, name, verdict):
    done = verify(f"my plain.py:{name}", "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["stopped"], found["verdict"]) == (1, "interrupted", verdict)


def test_nothing_checked_exits_with_1_and_a_usage_error_with_2(verify):
    done = verify("my plain.py:sound", "--shape", "N=8", "--check", "off")
    assert done.returncode == 1
    assert "nothing was checked" in done.stderr
    assert verify("my plain.py:sound", "--shape", "M=8").returncode == 2


def test_the_manuals_faulty_kernel_fails_as_shown(verify, tmp_path):
    (shown,) = examples("docs/write/verify.md", "text", tmp_path)
    first, *lines, _ = shown.splitlines()
    done = verify(*shlex.split(first)[3:])
    assert (done.returncode, done.stdout.splitlines()) == (1, lines)
