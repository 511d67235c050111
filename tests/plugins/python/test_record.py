import json

import numpy
import pytest
import torch
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import tunefork
from tunefork._store.calls import RecordedCall
from tunefork._store.folders import key_folders


def through_the_store(store, *args, **kwargs):
    tunefork.autotune([{"x": 1}], key=[], mode="record")(lambda *args, **kwargs: None)(*args, **kwargs)
    return [RecordedCall.of(key_folder).rebuild() for key_folder in key_folders(store)]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.int32, torch.bool])
def test_a_tensor_keeps_its_layout_and_an_integer_one_its_contents(store, dtype):
    tensor = (torch.arange(60.0).view(6, 10) % 7).to(dtype)[1:, 1::2].T
    (((copy, same), _),) = through_the_store(store, tensor, tensor)
    assert copy is same
    assert [(t.dtype, t.shape, t.stride(), t.data_ptr() % 16) for t in (copy,)] == [
        (dtype, tensor.shape, tensor.stride(), tensor.data_ptr() % 16)
    ]
    assert copy.float().equal(tensor.float()) != dtype.is_floating_point


def test_scalars_containers_and_tritons_objects_come_back(store):
    plain = (None, float("-inf"), "text", [1, (2.5, True)], {"kind": "tuple"}, torch.half, tl.int8, numpy.int16(3))
    descriptor = TensorDescriptor.from_tensor(torch.ones(16, 16), [8, 8])
    ((args, kwargs),) = through_the_store(store, *plain, descriptor=descriptor, array=numpy.arange(4))
    assert args == plain
    assert (kwargs["descriptor"].block_shape, kwargs["descriptor"].base.shape) == ([8, 8], (16, 16))
    assert kwargs["array"].tolist() == [0, 1, 2, 3]


def test_a_call_that_cannot_be_described_runs_with_a_warning(store, caplog):
    assert through_the_store(store, object()) == []
    assert "was not recorded: an argument of type object" in caplog.text


def test_a_file_can_name_only_a_dtype(store):
    through_the_store(store, torch.half)
    (path,) = store.rglob("call.json")
    path.write_text(json.dumps(json.loads(path.read_text())).replace("float16", "load"))
    with pytest.raises(tunefork.TuneforkError, match="PyTorch has no dtype 'load'"):
        RecordedCall.of(next(key_folders(store))).rebuild()


@pytest.mark.parametrize(
    "view",
    [lambda t: t[:, 0], lambda t: t[::2, 1:3].T, lambda t: t[:, :1].expand(6, 9), lambda t: t[:, 2].unfold(0, 3, 1)],
)
def test_the_memory_between_a_tensors_elements_is_not_noted(store, view):
    tensor = view(torch.arange(1, 25).view(6, 4))
    (((copy,), _),) = through_the_store(store, tensor)
    memory = torch.empty(0, dtype=copy.dtype).set_(copy.untyped_storage())
    assert (copy.equal(tensor), copy.stride()) == (True, tensor.stride())
    assert set(memory.tolist()) - {0} == set(tensor.flatten().tolist())
