"""How what a call has returned travels back from a worker.

It is pickled. A large tensor on the device is left in an allocation of the worker's instead, which the caller opens.
"""

from __future__ import annotations

import contextlib
import functools
import pickle
import re
import sys
import types
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from tunefork._model.arrays import is_array
from tunefork._model.hardware import Hardware

from ..pickling.packer import pack_reply
from ..pickling.stand_ins import Unpacker
from .dlpack import as_torch
from .packed_call import Table

# Shared allocations are whole pages of this size. Anything smaller is as quick by pickle.
_PAGE_BYTES = 2 << 20
# PyTorch can do nothing with these types, so their bytes are compared.
_PACKED = re.compile(r"torch\.(u?int[1-7]|float4_\w+|bits[124]x\d|bits8)")


def pack_outputs(outputs: Mapping[str, Any], kept: Table | None = None, hardware: Hardware | None = None) -> bytes:
    """Outputs by value. What cannot be pickled, such as a generator, is left out, but never an array beside it.

    With a worker's `hardware`, they must be unpacked before that worker ends or packs others.
    """
    pack = functools.partial(pack_reply, table=kept or {}, reference=functools.partial(_key, hardware, count()))
    packed = {}
    for name, value in outputs.items():
        try:
            packed[name] = pack(value)
        except Exception:
            if (parts := _sendable(value, set())) is not None:
                packed[name] = pack(parts)
    return pickle.dumps(packed)


def _sendable(value: Any, seen: set[int]) -> Any:
    """The arrays and numbers in a value, in plain containers. None if it has none."""
    if is_array(value) or isinstance(value, int | float | complex | str | bytes):
        return value
    if id(value) in seen or isinstance(value, type | types.ModuleType | types.FunctionType):
        return None
    seen.add(id(value))
    if isinstance(value, tuple | list):
        items = [_sendable(each, seen) for each in value]
        return items if any(each is not None for each in items) else None
    slots = {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())}
    fields = value if isinstance(value, Mapping) else {**getattr(value, "__dict__", {}), **slots}
    parts = {str(name): _sendable(each, seen) for name, each in fields.items()}
    return {name: each for name, each in parts.items() if each is not None} or None


def unpack_outputs(data: bytes, kept: Table, hardware: Hardware) -> dict[str, Any]:
    tensor_of = functools.partial(_tensor, hardware)
    return {name: Unpacker(value, kept, tensor_of).unpack() for name, value in pickle.loads(data).items()}


def _key(hardware: Hardware | None, numbers: Iterator[int], value: Any) -> object:
    """torch's own pickle takes a view's whole storage, and fails on fp8."""
    value, torch = as_torch(value), sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return None
    if value.is_nested:  # It has no shape, so it arrives as the list of its parts.
        return [_key(hardware, numbers, part) or part.detach() for part in value.unbind()]
    if value.layout != torch.strided or not value.numel():
        return None
    if value.is_quantized:
        value = value.dequantize()
    elif _PACKED.fullmatch(str(value.dtype)):
        value = value.view(torch.uint8)
    size, about = value.nbytes, (value.dtype, tuple(value.shape), str(value.device))
    if hardware is not None and size >= _PAGE_BYTES and str(value.device) == hardware.device.place:
        with contextlib.suppress(MemoryError):
            address = hardware.scratch(f"returned {next(numbers)}", size + -size % _PAGE_BYTES)
            hardware.tensor(address, size).view(value.dtype).view(value.shape).copy_(value.detach())
            hardware.synchronize()
            return (hardware.handle(address), size), *about
    flat = torch.empty(value.shape, dtype=value.dtype, device="cpu").copy_(value.detach()).reshape(-1)
    return flat.view(torch.uint8).numpy(), *about


def _tensor(hardware: Hardware, key: Any) -> Any:
    import torch

    if isinstance(key, list):
        return [_tensor(hardware, part) if isinstance(part, tuple) else part for part in key]
    source, dtype, shape, place = key
    if not isinstance(source, tuple):
        return torch.from_numpy(source).to(place).view(dtype).reshape(shape)
    handle, size = source
    address = hardware.open(handle)
    try:
        content = hardware.tensor(address, size).clone()
        hardware.synchronize()
    finally:
        hardware.close(address)
    return content.view(dtype).reshape(shape)
