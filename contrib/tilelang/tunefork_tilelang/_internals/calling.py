"""Calls a library on bare addresses, on a given stream, and with given memory for the tensors that it returns.

A library takes its tensors as DLPack records, and asks TVM-FFI's allocator for its outputs. Both are served here, so a
worker runs the very library that the program will, and needs no CUDA state of PyTorch's.
"""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import attrs
import torch
import tvm_ffi

_CUDA = 2
_CAPSULE_NAME = b"dltensor_versioned"


class _Tensor(ctypes.Structure):
    """DLPack's DLTensor."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Managed(ctypes.Structure):
    """DLPack's DLManagedTensorVersioned."""

    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_SetError = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)
_Allocator = ctypes.CFUNCTYPE(c_int, POINTER(_Tensor), POINTER(c_void_p), c_void_p, _SetError)
_LIBC = ctypes.CDLL(None)
_FREE = ctypes.cast(_LIBC.free, c_void_p)
_calloc = ctypes.CFUNCTYPE(c_void_p, ctypes.c_size_t, ctypes.c_size_t)(("calloc", _LIBC))
_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
_set_stream = ctypes.CFUNCTYPE(c_int, c_int32, c_int32, c_void_p, c_void_p)(("TVMFFIEnvSetStream", tvm_ffi.LIB))
_set_allocator = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_void_p)(
    ("TVMFFIEnvSetDLPackManagedTensorAllocator", tvm_ffi.LIB)
)


@attrs.frozen
class Array:
    """A tensor on the device. Its strides count elements, and its dtype is spelled as "torch.float32"."""

    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def record(self, device_index: int) -> int:
        """The address of a new DLPack record, which its taker frees."""
        numbers = c_int64 * len(self.shape)
        start: int = _calloc(1, ctypes.sizeof(_Managed) + 2 * ctypes.sizeof(numbers))
        shape = numbers.from_address(start + ctypes.sizeof(_Managed))
        strides = numbers.from_address(ctypes.addressof(shape) + ctypes.sizeof(numbers))
        shape[:], strides[:] = list(self.shape), list(self.strides)
        managed = _Managed.from_address(start)
        managed.major, managed.deleter = 1, _FREE
        managed.tensor = _Tensor(self.address, _CUDA, device_index, len(shape), *_type_of(self.dtype), shape, strides)
        return start

    def fits(self, wanted: _Tensor) -> bool:
        size = math.prod(_type_of(self.dtype)[1:])
        return (tuple(wanted.shape[: wanted.ndim]), wanted.bits * wanted.lanes) == (self.shape, size)


@functools.cache
def _type_of(dtype: str) -> tuple[int, int, int]:
    found = tvm_ffi.from_dlpack(torch.empty(1, dtype=getattr(torch, dtype.removeprefix("torch.")), device="cpu")).dtype
    return found.type_code, found.bits, found.lanes


@functools.cache
def _entry_of(library: Path) -> Any:
    """It stays loaded: unloading waits for the device, which a timer may be holding."""
    return tvm_ffi.load_module(str(library)).main


class BoundCall:
    """A library with its arguments. Calling it launches its kernels, and is what gets timed."""

    def __init__(
        self, library: Path, inputs: Sequence[Any], outputs: Sequence[Array], device_index: int, stream: int
    ) -> None:
        self._entry, self._outputs, self._index, self._stream = _entry_of(library), outputs, device_index, stream
        # A library that makes tensors takes one more, from which it reads the device.
        anchor = [Array(0, "torch.float32", (0,), (1,))] if outputs else []
        self._arguments = [self._passed(each) for each in (*inputs, *anchor)]
        self._unused: list[Array] = []
        self._allocator = _Allocator(functools.partial(_allocate, self._unused, device_index))

    def __call__(self) -> None:
        self._unused[:] = self._outputs
        stream, allocator = c_void_p(), c_void_p()
        _set_stream(_CUDA, self._index, self._stream, ctypes.byref(stream))
        _set_allocator(self._allocator, 0, ctypes.byref(allocator))
        try:
            self._entry(*self._arguments)
        finally:
            _set_allocator(allocator, 0, None)
            _set_stream(_CUDA, self._index, stream, None)

    def _passed(self, value: Any) -> Any:
        if not isinstance(value, Array):
            return value
        return tvm_ffi.from_dlpack(_capsule(value.record(self._index), _CAPSULE_NAME, None))


def _allocate(unused: list[Array], device_index: int, wanted: Any, result: Any, context: int, set_error: Any) -> int:
    for at, array in enumerate(unused):
        if array.fits(wanted.contents):
            result[0] = unused.pop(at).record(device_index)
            return 0
    shape = tuple(wanted.contents.shape[: wanted.contents.ndim])
    set_error(context, b"RuntimeError", f"it makes an output of the shape {shape}, which was not foreseen".encode())
    return -1
