"""A worker uses its caller's card, whatever has become of CUDA_VISIBLE_DEVICES since the caller started CUDA."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

import tunefork

CALLER = """
import json, os, sys
from tunefork import Device, kit
from tunefork_providers.cuda.driver import Driver
from tunefork_providers.cuda.hardware import CudaHardware

Driver()
os.environ.pop("CUDA_VISIBLE_DEVICES")
os.environ.update(json.loads(sys.argv[1]))
worker = kit.Worker("guest:Guest", Device("cuda", index=1), start_environment=CudaHardware.start_environment())
print(json.dumps(worker.call("look", timeout_s=60)))
"""
GUEST = """
import os
from tunefork_providers.cuda.driver import Driver
from tunefork_providers.cuda.hardware import CudaHardware

class Guest:
    def __init__(self, device):
        CudaHardware(device, True)
    def look(self):
        return [name[:6] for name in Driver().visible_devices()], os.environ.get("CUDA_VISIBLE_DEVICES")
"""


@pytest.mark.parametrize(
    ("first", "later", "cards"),
    [("1,0", "0,1", ["GPU-a1", "GPU-a0"]), ("2,1", "", ["MIG-a2", "GPU-a1"]), ("0,2", None, ["GPU-a0", "MIG-a2"])],
)
def test_a_worker_has_the_callers_numbering_and_the_callers_variable(first, later, cards, tmp_path):
    source = Path(__file__).parents[2] / "support" / "scripted_cards.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "libcuda.so.1"], check=True)
    (tmp_path / "guest.py").write_text(GUEST)
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": first, "LD_LIBRARY_PATH": str(tmp_path)}
    changes = {} if later is None else {"CUDA_VISIBLE_DEVICES": later}
    command = [sys.executable, "-c", CALLER, json.dumps(changes)]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [cards, later]


@triton.jit
def double(X, Y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, 2 * tl.load(X + at))


@pytest.mark.gpu
@pytest.mark.parametrize("later", ["", "63"])
@pytest.mark.parametrize("kind", ["kernel", "function"])
def test_workers_find_the_card_after_the_program_has_hidden_it(kind, later, monkeypatch):
    x = torch.randn(4096, device="cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", later)
    caller = os.getpid()

    def function(x, y, BLOCK):
        assert os.getpid() != caller
        assert os.environ["CUDA_VISIBLE_DEVICES"] == later
        y.copy_(x * torch.full((), 2.0, device=x.device))

    result = tunefork.tune(
        double if kind == "kernel" else function,
        (x, torch.zeros_like(x)),
        grid=(lambda meta: (4096 // meta["BLOCK"],)) if kind == "kernel" else None,
        space={"BLOCK": [256, 1024]},
        reference=lambda x, y: 2 * x,
        store=False,
    )
    assert [trial.error or trial.status for trial in result.trials] == ["ok", "ok"]
    assert not [note for note in result.notes if "caller's process" in note]
