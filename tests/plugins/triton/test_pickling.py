"""Jitted functions in the worker of an interpreted kernel, or of a Python function that launches them."""

import os
import subprocess
import sys

HELPERS = """import triton
import triton.language as tl

print("helpers", file=open("imports", "a"))
@triton.jit
def scaled(x):
    return x * GAIN

GAIN = tl.constexpr(1)
"""
PROGRAM = """import torch, triton, triton.language as tl, tunefork, helpers


@triton.jit
def kernel(X, KINDS: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    if KINDS[0] is tl.bfloat16:
        tl.store(X + at, helpers.scaled(tl.load(X + at, at < 4)), at < 4)

tuned = tunefork.autotune([triton.Config({"BLOCK": block}) for block in (4, 8)], key=[])(kernel)

def launch(x, kinds, BLOCK):
    helpers.GAIN = tl.constexpr(5)
    kernel[(1,)](x, kinds, BLOCK) if BLOCK else tuned[(1,)](x, kinds)

helpers.GAIN = tl.constexpr(3)
args = torch.ones(4), (tl.bfloat16,)
for result in (
    tunefork.tune(kernel, args, grid=(1,), space={"BLOCK": [4, 8]}, reference=lambda x, _: 3 * x),
    tunefork.tune(launch, args, space={"BLOCK": [4, 0]}, reference=lambda x, _: 5 * x),
):
    print([trial.error or trial.status for trial in result.trials], "caller" in str(result.notes))
"""


def test_kernels_keep_their_files_their_dtypes_and_the_globals_of_their_modules(tmp_path):
    (tmp_path / "helpers.py").write_text(HELPERS)
    (tmp_path / "program.py").write_text(PROGRAM)
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "program.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["['ok', 'ok'] False"] * 2, done.stderr
    assert (tmp_path / "imports").read_text() == "helpers\n"
