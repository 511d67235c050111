"""Tensors and arrays as JSON data, for `record` mode. Integers keep their contents, and floats are made up again."""

from __future__ import annotations

import base64
import sys
import zlib
from typing import Any

from tunefork import TuneforkError
from tunefork.kit import warn_once

MAX_CONTENT_BYTES = 16 << 20
_ALIGNMENT = 16


def note(value: Any) -> Any:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.generic) and value.dtype.kind in "biuf":
        return {"number": repr(value.item()), "dtype": value.dtype.name}
    if numpy is not None and type(value) is numpy.ndarray and value.dtype.kind in "biufc":
        from torch import from_numpy

        return {**_note_tensor(from_numpy(value.copy(order="K"))), "numpy": True}
    if torch is not None and isinstance(value, torch.dtype):
        return {"dtype": _name(value)}
    if torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided:
        return _note_tensor(value.detach())
    return None


def _note_tensor(tensor: Any) -> dict[str, Any]:
    import torch

    data = {
        "dtype": _name(tensor.dtype),
        "shape": list(tensor.shape),
        "strides": list(tensor.stride()),
        "misalignment": tensor.data_ptr() % _ALIGNMENT // tensor.element_size(),
        "device": tensor.device.type,
    }
    if tensor.is_floating_point() or tensor.is_complex() or not tensor.numel():
        return data
    span = _span(tensor.shape, tensor.stride())
    if span * tensor.element_size() > MAX_CONTENT_BYTES:
        warn_once(f"integer tensors of over {MAX_CONTENT_BYTES >> 20} MiB are recorded as zeros")
        return data
    # The memory between its elements is not the call's, and is recorded as zeros. An expanded element is copied once.
    shape = [size if stride else 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    memory = torch.zeros(span, dtype=tensor.dtype, device="cpu")
    memory.as_strided(shape, tensor.stride()).copy_(tensor.as_strided(shape, tensor.stride()).cpu())
    content = memory.view(torch.uint8).numpy().tobytes()
    return {**data, "content": base64.b64encode(zlib.compress(content)).decode()}


def rebuild(data: Any) -> Any:
    import numpy
    import torch

    if "number" in data:
        text = data["number"]
        return numpy.dtype(data["dtype"]).type(text == "True" if data["dtype"] == "bool" else text)
    dtype = getattr(torch, data["dtype"], None)
    if not isinstance(dtype, torch.dtype):
        raise TuneforkError(f"PyTorch has no dtype {data['dtype']!r}")
    if "shape" not in data:
        return dtype
    offset, span = int(data["misalignment"]), _span(data["shape"], data["strides"])
    try:
        memory = torch.zeros(offset + span, dtype=dtype, device=data["device"])
    except (AssertionError, RuntimeError) as error:
        raise TuneforkError(f"its tensors cannot be made on {data['device']} here: {error}") from None
    if "content" in data:
        content = zlib.decompressobj().decompress(base64.b64decode(data["content"]), MAX_CONTENT_BYTES)
        memory[offset:] = torch.frombuffer(bytearray(content), dtype=dtype)
    elif dtype.is_floating_point or dtype.is_complex:
        draw = {"generator": torch.Generator(memory.device).manual_seed(offset + span)}
        # There is no generator for the 8-bit types.
        memory.normal_(**draw) if dtype.itemsize > 1 else memory.copy_(memory.half().normal_(**draw))  # type: ignore[arg-type]
    tensor = memory.as_strided(data["shape"], data["strides"], offset)
    return tensor.numpy() if data.get("numpy") else tensor


def _span(shape: Any, strides: Any) -> int:
    """The elements from a tensor's first to its last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) if all(shape) else 0


def _name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")
