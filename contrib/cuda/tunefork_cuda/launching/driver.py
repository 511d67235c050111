"""Loads and launches a cubin through libcuda, in its card's primary context, which is PyTorch's and CuPy's too."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any

from tunefork import TuneforkError, UsageError

from ..compiling.cubin import Cubin
from .geometry import Numbers

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(c_void_p), c_int),
    "cuCtxGetCurrent": (POINTER(c_void_p),),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (POINTER(c_void_p),),
    "cuModuleLoadData": (POINTER(c_void_p), c_char_p),
    "cuModuleGetFunction": (POINTER(c_void_p), c_void_p, c_char_p),
    "cuFuncGetAttribute": (POINTER(c_int), c_int, c_void_p),
    "cuFuncSetAttribute": (c_void_p, c_int, c_int),
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": (POINTER(c_int), c_void_p, c_int, c_size_t),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
}
# Of `CUdevice_attribute`.
_PROCESSORS, _THREADS_PER_PROCESSOR, _MAJOR, _MINOR, _MOST_SHARED_BYTES = 16, 39, 75, 76, 97
# Of `CUfunction_attribute`.
_MOST_THREADS, _STATIC_SHARED_BYTES, _MOST_DYNAMIC_BYTES = 0, 1, 8
# A block gets this much shared memory without asking.
_USUAL_SHARED_BYTES = 48 << 10


class Card:
    """One GPU. `card_at` makes it, and it lasts as long as the process, as do the functions that it has loaded."""

    def __init__(self, index: int) -> None:
        self._device = _ask("cuDeviceGet", index)
        self.context = _ask("cuDevicePrimaryCtxRetain", self._device)
        self.arch = f"sm_{self.attribute(_MAJOR)}{self.attribute(_MINOR)}"
        self._functions: dict[str, Function] = {}

    def attribute(self, which: int) -> int:
        return _ask("cuDeviceGetAttribute", which, self._device)

    def load(self, cubin: Cubin) -> Function:
        if cubin.key not in self._functions:
            self._functions.setdefault(cubin.key, Function(self, cubin))
        return self._functions[cubin.key]

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        _check(_library().cuCtxPushCurrent_v2(self.context))
        try:
            yield
        finally:
            _library().cuCtxPopCurrent_v2(c_void_p())


class Function:
    """A kernel that is loaded on a card. It is never unloaded, as a captured graph may hold it."""

    def __init__(self, card: Card, cubin: Cubin) -> None:
        self._card, self._library, self._registers = card, _library(), cubin.registers
        with card.current():
            self._handle = _ask("cuModuleGetFunction", _ask("cuModuleLoadData", cubin.code), cubin.symbol.encode())
            self._most_threads = _ask("cuFuncGetAttribute", _MOST_THREADS, self._handle)
            self._static_bytes = _ask("cuFuncGetAttribute", _STATIC_SHARED_BYTES, self._handle)
        self._allowed_bytes = max(0, _USUAL_SHARED_BYTES - self._static_bytes)

    def prepare(self, block: Numbers, shared: int) -> None:
        """Raise `UsageError` unless it can be launched with this block and so much dynamic shared memory."""
        if (threads := math.prod(block)) > self._most_threads:
            raise UsageError(
                f"out of threads: a block has {threads}, but its {self._registers} registers, its launch bounds and "
                f"the card allow {self._most_threads}"
            )
        if shared > self._allowed_bytes:
            needed, most = self._static_bytes + shared, self._card.attribute(_MOST_SHARED_BYTES)
            if needed > most:
                raise UsageError(f"out of shared memory: a block needs {needed} bytes, and the card allows {most}")
            # All that the card allows, so that no other thread's smaller need can lower it again.
            with self._card.current():
                _check(self._library.cuFuncSetAttribute(self._handle, _MOST_DYNAMIC_BYTES, most - self._static_bytes))
            self._allowed_bytes = most - self._static_bytes

    def launch(self, grid: Numbers, block: Numbers, shared: int, stream: int, parameters: Any) -> None:
        """Call `prepare` before. An empty grid launches nothing."""
        if 0 in grid:
            return
        library, context = self._library, c_void_p()
        library.cuCtxGetCurrent(context)
        if context.value == self._card.context:
            _check(library.cuLaunchKernel(self._handle, *grid, *block, shared, stream, parameters, None))
        else:  # A new thread has no context, and the current device may be another.
            with self._card.current():
                _check(library.cuLaunchKernel(self._handle, *grid, *block, shared, stream, parameters, None))

    def occupancy(self, grid: Numbers, block: Numbers, shared: int) -> dict[str, float]:
        """The share of a processor's threads that can be resident, and how many times the grid fills the card."""
        card, threads = self._card, math.prod(block)
        with contextlib.suppress(TuneforkError, ZeroDivisionError), card.current():
            blocks = _ask("cuOccupancyMaxActiveBlocksPerMultiprocessor", self._handle, threads, shared)
            return {
                "occupancy": round(blocks * threads / card.attribute(_THREADS_PER_PROCESSOR), 4),
                "waves": round(math.prod(grid) / (blocks * card.attribute(_PROCESSORS)), 3),
            }
        return {}


@functools.cache
def card_at(index: int) -> Card:
    _check(_library().cuInit(0))
    return Card(index)


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise UsageError(f"launching a CUDA kernel needs NVIDIA's driver: {error}") from None
    for name, parameters in _SIGNATURES.items():
        getattr(library, name).argtypes = parameters
    return library


def _ask(name: str, *args: Any) -> int:
    """Call a function whose first parameter receives its result."""
    result = _SIGNATURES[name][0]._type_()
    _check(getattr(_library(), name)(result, *args))
    return int(result.value)


def _check(code: int) -> None:
    if code:
        name, text = c_char_p(), c_char_p()
        _library().cuGetErrorName(code, name)
        _library().cuGetErrorString(code, text)
        cause = f"{(text.value or b'error').decode()} ({(name.value or b'').decode() or code})"
        raise TuneforkError(f"the CUDA driver refused a kernel: {cause}")
