import importlib
import pickle
import sys
import threading
from pathlib import Path

import numpy
import pytest
import torch
import triton
import triton.language as tl
from tunefork_ray._compilers import Compiler
from tunefork_ray._payload import Payload
from tunefork_ray._switches import apply_switches, changed_switches

import tunefork
import tunefork.kit


def travelled(value):
    return pickle.loads(pickle.dumps(Payload.of(value, "it"))).open()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int64])
def test_tensors_keep_values_strides_and_alignment(dtype):
    whole = torch.arange(120).to(dtype)
    sent = [whole[3:], whole.view(10, 12).T[1::2], whole[5].expand(4, 4), whole[7], whole[:0]]
    for before, after in zip(sent, travelled(sent), strict=True):
        assert (after.dtype, after.shape, after.stride()) == (dtype, before.shape, before.stride())
        assert after.float().equal(before.float())
        assert not before.numel() or after.data_ptr() % 512 == before.data_ptr() % 512


def test_views_still_alias_each_other_and_not_the_original():
    array = numpy.zeros(16, numpy.float32)
    tensor = torch.from_numpy(array)
    first, again, tail, backwards = travelled((tensor, tensor, torch.from_numpy(array[4:]), array[::-1]))
    first[15] = 7
    assert again is first
    assert (tail[-1], backwards[0], backwards.strides, array[15]) == (7, 7, (-4,), 0)


def test_a_small_view_does_not_bring_a_huge_storage():
    view = torch.empty(1 << 27, dtype=torch.uint8)[1001:1011].fill_(3)
    payload = Payload.of(view, "it")
    assert [len(block.content) for block in payload.blocks] == [10]
    assert (payload.open().tolist(), payload.open().data_ptr() % 512) == ([3] * 10, view.data_ptr() % 512)


def test_parameters_and_devices_arrive_as_the_node_needs_them():
    weight, device = travelled((torch.nn.Parameter(torch.ones(2)), torch.device("cuda:3")))
    assert (type(weight), weight.requires_grad, device) == (torch.nn.Parameter, True, torch.device("cpu"))


def test_the_users_modules_travel_by_value_and_libraries_by_name(tmp_path, monkeypatch):
    (tmp_path / "my_constants.py").write_text("SCALE = 3")
    (tmp_path / "my_kernels.py").write_text("import my_constants\ndef scale(x): return my_constants.SCALE * x")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        payload = Payload.of((importlib.import_module("my_kernels").scale, torch.nn.Linear, tunefork.Space), "it")
    del sys.modules["my_kernels"], sys.modules["my_constants"]
    scale, *classes = payload.open()
    assert (scale(2), classes) == (6, [torch.nn.Linear, tunefork.Space])
    assert sys.modules.pop("my_kernels").__spec__ is sys.modules.pop("my_constants").__spec__ is None


def test_a_config_shares_classes_and_constants_with_the_problem():
    class Mode:
        pass

    fast, packer, table = Mode(), tunefork.kit.Packer(), {}
    first = Payload.of(lambda mode, dtype: (mode is fast, dtype is tl.bfloat16), "it", packer)
    second = Payload.following(packer, (fast, tl.bfloat16), "the config")
    assert first.open(table=table)(*second.open(table=table)) == (True, True)


def test_an_actor_has_a_triton_cache_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_CACHE_MANAGER", "")
    Compiler()
    assert Path(triton.knobs.cache.dir).parent == tmp_path


def test_an_autotuned_triton_kernel_travels_with_its_hooks():
    configs = [triton.Config({"BLOCK": 8}, pre_hook=lambda named: "hooked"), triton.Config({"BLOCK": 16})]

    @tunefork.autotune(configs, key=[])
    @triton.heuristics({"EVEN": lambda named: True})
    @triton.jit
    def fill(out, BLOCK: tl.constexpr, EVEN: tl.constexpr):
        tl.store(out + tl.arange(0, BLOCK), 1.0)

    kernel, space = travelled((fill, tunefork.Space.of(configs)))
    assert kernel.fn.fn.cache_key == fill.fn.fn.cache_key
    assert next(iter(space)).origin.pre_hook({}) == "hooked"


def test_what_cannot_travel_is_refused_before_ray_starts():
    with pytest.raises(tunefork.UsageError, match=r"cannot be sent to the Ray cluster.*generator"):
        tunefork.tune(lambda numbers, x: x, ((n for n in range(3)),), space={"x": [1]}, provider="ray")


def test_torchs_switches_reach_another_thread():
    assert changed_switches("cpu") == {}
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        switches, seen = changed_switches("cpu"), []

    def actor():
        apply_switches(switches)
        seen.extend([torch.is_grad_enabled(), (torch.ones(1, 1) @ torch.ones(1, 1)).dtype])

    (thread := threading.Thread(target=actor)).start()
    thread.join()
    assert seen == [False, torch.bfloat16]
