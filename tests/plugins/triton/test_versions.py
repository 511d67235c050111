"""What a user is told where Triton is missing, or is a version that tunefork does not know."""

import subprocess
import sys

import pytest

from support.command import tunefork

# All of its insides are unknown, so any use of them fails.
OTHER_TRITON = """
__version__ = "{}"
import sys
sys.modules["triton.language"] = language = type(sys)("triton.language")
class JITFunction:
    __module__ = "triton.runtime.jit"
    def __call__(self): ...
"""
PROGRAM = """
import triton, tunefork
print(tunefork.tune(lambda step: 1, (), space={"step": [1, 2]}).checked)
try:
    tunefork.autotune([{"BLOCK": 1}])(triton.JITFunction())
except tunefork.UsageError as error:
    print(error)
"""
WITHOUT_TRITON = """
import sys, tunefork, tunefork.cli
sys.modules["triton"] = None
try:
    tunefork.lookup(tunefork.KernelSource, "matmul").build(tunefork.Device("cuda"))
except tunefork.TuneforkError as error:
    print(error)
tunefork.cli.main()
"""


@pytest.mark.parametrize("version", ["3.3.1", "3.10.0+git1a2b", "4.0rc1"])
def test_an_unsupported_triton_keeps_its_autotuner_and_functions_are_still_tuned(version, tmp_path):
    (tmp_path / "triton.py").write_text(OTHER_TRITON.format(version))
    (tmp_path / "program.py").write_text(PROGRAM)
    done = tunefork("run", "program.py", cwd=tmp_path)
    message = f"tunefork does not support Triton {version}: pip install the Triton that your PyTorch asks for"
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"vote\n{message}")
    assert f"own autotuner stays in place: {message}" in done.stderr


def test_a_missing_triton_is_named_by_a_ready_kernel_and_by_doctor():
    done = subprocess.run([sys.executable, "-c", WITHOUT_TRITON, "doctor"], capture_output=True, text=True)
    assert done.stdout.startswith("on a GPU this kernel needs Triton: pip install")
    assert "error Triton it is not installed fix: pip install" in " ".join(done.stdout.split())
