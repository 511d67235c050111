import subprocess

import pytest
import triton

from tunefork_providers.cuda.ptx import ptx_for


@pytest.mark.parametrize(("arch", "demotes"), [("sm_75", False), ("sm_80", True), ("sm_90", True)])
def test_the_workers_kernels_assemble_for_each_generation(tmp_path, arch, demotes):
    (tmp_path / "own.ptx").write_bytes(ptx_for(arch))
    subprocess.run([triton.knobs.nvidia.ptxas.path, f"-arch={arch}", "own.ptx", "-o", "own"], cwd=tmp_path, check=True)
    binary = (tmp_path / "own").read_bytes()
    assert [name in binary for name in (b"checksum", b"gate", b"demote")] == [True, True, demotes]
