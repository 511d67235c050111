"""Python functions that launch Triton kernels."""

import os
import subprocess
import sys

import pytest
import triton

from support.pages import examples


@pytest.mark.skipif(triton.__version__ < "3.5", reason="its interpreter leaves the language unfit to compile")
def test_ops_take_the_fast_path_on_a_scripted_card(run_scripted):
    run_scripted("ops")


@pytest.mark.gpu
@pytest.mark.parametrize("file", ["decode.py", "layernorm.py"])
def test_the_manuals_ops_are_tuned_on_the_gpu(file, tmp_path):
    examples("docs/write/ops.md", "python", tmp_path)
    done = subprocess.run([sys.executable, file], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "num_warps" in done.stdout
    assert ("split.regs" in done.stdout) == (file == "decode.py")


def test_the_manuals_ops_are_right_under_the_interpreter(tmp_path):
    examples("docs/write/ops.md", "python", tmp_path)
    source = """
import decode, layernorm, tunefork
for module, op, sizes in [(decode, decode.decode, (2, 70, 16)), (layernorm, layernorm.backward, (3, 24))]:
    args = module.arguments(*sizes, device="cpu")
    result = tunefork.tune(op, args, space=module.space, reference=module.reference, max_trials=2)
    print(result.checked, *(trial.status for trial in result.trials))
"""
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", source], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "reference ok ok\n" * 2, done.stderr
