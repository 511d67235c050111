"""An AMD GPU is scripted in two places: the HIP runtime, and what a ROCm build of torch would say of it."""

import ctypes
import subprocess
import types
from pathlib import Path

import pytest
import torch
import triton

import tunefork


@pytest.fixture(scope="session")
def headers():
    return Path(triton.__file__).parent / "backends/amd/include"


@pytest.fixture(scope="session")
def compile_c(headers, tmp_path_factory):
    def compile_c(source, name):
        output = tmp_path_factory.mktemp("hip") / name
        subprocess.run(["cc", "-shared", "-fPIC", f"-I{headers}", source, "-o", output], check=True)
        return output

    return compile_c


@pytest.fixture(scope="session")
def library(compile_c):
    """It is loaded here, as torch would load it, from a folder where no worker would look by itself."""
    if torch.version.hip is not None:
        pytest.skip("torch has loaded the real runtime")
    return ctypes.CDLL(compile_c(Path(__file__).with_name("scripted_hip.c"), "libamdhip64.so"))


@pytest.fixture
def script(library):
    """Gives a variable of the scripted runtime by name. Each is put back after the test."""
    before = {}

    def variable(name, kind=ctypes.c_int):
        value = kind.in_dll(library, name)
        before.setdefault(name, (value, value.value))
        return value

    yield variable
    for value, earlier in before.values():
        value.value = earlier


@pytest.fixture
def card(library, monkeypatch):
    """Makes torch report two MI300X. Returns their properties."""
    card = types.SimpleNamespace(
        name="Scripted MI300X",
        gcnArchName="gfx942:sramecc+:xnack-",
        multi_processor_count=304,
        warp_size=64,
        shared_memory_per_block=64 << 10,
        L2_cache_size=64 << 10,
        total_memory=16 << 20,
    )
    answers = {
        "is_available": True,
        "is_current_stream_capturing": False,
        "device_count": 2,
        "current_device": 0,
        "current_stream": types.SimpleNamespace(cuda_stream=0),
        "get_device_properties": card,
        "memory_reserved": 0,
        **dict.fromkeys(["init", "synchronize", "empty_cache", "get_rng_state", "set_rng_state"]),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    monkeypatch.setattr(torch.cuda, "default_generators", (torch.Generator(), torch.Generator()))
    monkeypatch.setattr(torch.version, "hip", "7.1")
    monkeypatch.setattr(torch.version, "cuda", None)
    as_tensor = torch.as_tensor

    def as_tensor_on_host(data, *args, **kwargs):
        if (interface := getattr(data, "__cuda_array_interface__", None)) is None:
            return as_tensor(data, *args, **kwargs)
        memory = (ctypes.c_ubyte * interface["shape"][0]).from_address(interface["data"][0])
        return torch.frombuffer(memory, dtype=torch.uint8)

    monkeypatch.setattr(torch, "as_tensor", as_tensor_on_host)
    return card


@pytest.fixture
def device(card):
    return tunefork.lookup(tunefork.Provider, "amd").find_device(None)


@pytest.fixture
def tensors_on_card(device, monkeypatch):
    """Tensors on the CPU count as being on the scripted card, whose memory is the host's."""
    provider = type(tunefork.lookup(tunefork.Provider, "amd"))
    find_device = provider.find_device
    monkeypatch.setattr(
        provider, "find_device", lambda self, place: find_device(self, None if place == "cpu" else place)
    )
    monkeypatch.setattr(tunefork.Device, "place", "cpu")
