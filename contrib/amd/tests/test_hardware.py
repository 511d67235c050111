import ctypes
import gc
import re
import shutil
import subprocess
import sys

import attrs
import pytest
import torch
from tunefork_amd import hip
from tunefork_amd.hardware import HipHardware

from tunefork import kit
from tunefork.testing import HardwareContract


@pytest.fixture
def hardware(device):
    hardware = HipHardware(device, False)
    with hardware.current():
        yield hardware
        hardware.release()


class TestContract(HardwareContract):
    @pytest.fixture
    def hardware(self, device):
        return HipHardware(device, True)


def c_kind(kind):
    """As `__builtin_classify_type` numbers them, where an enum counts as an integer."""
    if issubclass(kind, ctypes.Structure):
        return 12
    return 1 if kind in (ctypes.c_int, ctypes.c_uint, ctypes.c_size_t, ctypes.c_ulonglong) else 5


def test_signatures_and_constants_are_those_of_hips_header(compile_c, headers, tmp_path):
    header = re.sub(r"__dparm\(\w+\)|= NULL", "", (headers / "hip/hip_runtime_api.h").read_text())
    claims = [
        f"hipErrorOutOfMemory == {hip.ERROR_OUT_OF_MEMORY}",
        f"hipIpcMemLazyEnablePeerAccess == {hip.IPC_LAZY_PEER_ACCESS}",
        f"hipStreamCaptureModeRelaxed == {hip.CAPTURE_RELAXED}",
        f"hipEventDisableSystemFence == {hip.EVENT_NO_SYSTEM_FENCE}",
    ]
    for name, kinds in hip.PARAMETERS.items():
        declared = re.search(rf"^hipError_t {name}\(([^)]*)\);", header, re.MULTILINE)[1]
        types = [] if declared == "void" else [re.sub(r"\w+\s*$", "", each) for each in declared.split(",")]
        for c_type, kind in zip(types, kinds, strict=True):
            value = f"*({c_type} *)0"
            claims += [
                f"sizeof({value}) == {ctypes.sizeof(kind)}",
                f"__builtin_classify_type({value}) == {c_kind(kind)}",
            ]
            if isinstance(getattr(kind, "_type_", None), type):
                claims.append(f"sizeof(*{value}) == {ctypes.sizeof(kind._type_)}")
    lines = [f'_Static_assert({" ".join(claim.split())}, "");' for claim in claims]
    source = tmp_path / "claims.c"
    source.write_text("\n".join(["#define __HIP_PLATFORM_AMD__", "#include <hip/hip_runtime_api.h>", *lines]))
    assert compile_c(source, "claims.so").exists()


def test_a_lack_of_memory_empties_torchs_cache_and_leaves_no_error_for_torch_to_find(device, script, monkeypatch):
    hardware = HipHardware(device, True)
    cached = [hardware.allocate(12 << 20)]
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: cached and hardware.free(cached.pop()))
    hardware.free(hardware.allocate(8 << 20))
    with pytest.raises(MemoryError, match="no room for 32 MiB"):
        hardware.allocate(32 << 20)
    assert script("last_error").value == 0


def test_the_callers_current_device_is_put_back(device):
    runtime = hip.Hip()
    with HipHardware(attrs.evolve(device, index=1), True).current():
        assert runtime.get("hipGetDevice") == 1
    assert runtime.get("hipGetDevice") == 0


def test_each_card_has_its_own_identity(device):
    names = [HipHardware.identity(attrs.evolve(device, index=index)) for index in (0, 1)]
    assert names == ["amd-0000:c1:00.0", "amd-0000:c2:00.0"]


BY_UUID = {"ROCR_VISIBLE_DEVICES": "GPU-00000000000000b1,GPU-00000000000000a0", "HIP_VISIBLE_DEVICES": "0,1"}


@pytest.mark.parametrize(
    ("ids", "variables"), [([0, 0xA0, 0xC2, 0xB1], BY_UUID), ([0xA0, 0xA0, 0xB1], {}), ([0, 0], {})]
)
def test_workers_get_the_cards_by_uuid_where_that_names_each(device, ids, variables, tmp_path, monkeypatch):
    for node, unique_id in enumerate(ids):
        (tmp_path / str(node)).mkdir()
        (tmp_path / str(node) / "properties").write_text(f"simd_count 1216\nunique_id {unique_id}\nnum_xcc 8\n")
    monkeypatch.setattr("tunefork_amd.hardware._TOPOLOGY", tmp_path)
    assert HipHardware.start_environment() == variables


def test_an_error_of_the_device_is_a_crash(hardware, script):
    script("broken").value = 1
    with pytest.raises(kit.Failure, match="illegal access") as caught:
        hardware.synchronize()
    assert caught.value.status == "crash"


def test_a_cold_flush_reaches_for_the_infinity_cache_but_inductors_does_not(hardware, script):
    filled, l2_bytes = script("last_fill_bytes", ctypes.c_size_t), hardware.device.l2_bytes
    hardware.flush(3 * l2_bytes)
    assert filled.value == 8 << 20  # Half of the scripted memory.
    hardware.flush(l2_bytes)
    assert filled.value == l2_bytes


def test_events_and_graphs_are_given_back_even_if_a_capture_fails(hardware, script):
    live = script("live_objects").value
    with pytest.raises(ZeroDivisionError):
        hardware.capture(lambda: 1 / 0)
    address = hardware.scratch("target", 4)
    replay = hardware.capture(lambda: hardware.zero(address, 4))
    assert hardware.spans_us(lambda replay=replay: replay, 2) == [1000, 1000]
    del replay
    gc.collect()
    hardware.release()
    assert script("live_objects").value == live


def test_of_two_loaded_runtimes_it_takes_the_one_inside_torch(library, tmp_path):
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "torch/__init__.py").touch()
    other, torchs = (shutil.copy(library._name, tmp_path / folder) for folder in ("", "torch/lib"))
    code = "import ctypes, sys, torch, tunefork_amd.hip as hip; [*map(ctypes.CDLL, sys.argv[1:])]; "
    command = [sys.executable, "-c", code + "print(hip.library_path())", other, torchs]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == torchs
