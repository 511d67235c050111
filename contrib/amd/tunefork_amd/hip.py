"""The HIP runtime through ctypes, for a worker that has no torch."""

from __future__ import annotations

import ctypes
import os
import sys
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from pathlib import Path
from typing import Any

from tunefork import TuneforkError

_LIBRARY = "libamdhip64.so"
_FOR_WORKERS = "_TUNEFORK_AMD_LIBRARY"

ERROR_OUT_OF_MEMORY = 2
IPC_LAZY_PEER_ACCESS = 1
CAPTURE_RELAXED = 2
EVENT_NO_SYSTEM_FENCE = 0x20000000


class MemoryHandle(ctypes.Structure):
    """The name by which another process opens an allocation: HIP's `hipIpcMemHandle_t`."""

    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


class Uuid(ctypes.Structure):
    """The card's unique id, as 16 hexadecimal digits."""

    _fields_ = (("digits", ctypes.c_char * 16),)


_OUT = POINTER(c_void_p)
PARAMETERS: dict[str, list[Any]] = {
    "hipRuntimeGetVersion": [POINTER(c_int)],
    "hipGetDevice": [POINTER(c_int)],
    "hipGetDeviceCount": [POINTER(c_int)],
    "hipDeviceGetUuid": [POINTER(Uuid), c_int],
    "hipSetDevice": [c_int],
    "hipDeviceGetPCIBusId": [c_char_p, c_int, c_int],
    "hipDeviceSynchronize": [],
    "hipMalloc": [_OUT, c_size_t],
    "hipFree": [c_void_p],
    "hipMemGetInfo": [POINTER(c_size_t), POINTER(c_size_t)],
    "hipMemcpyDtoDAsync": [c_void_p, c_void_p, c_size_t, c_void_p],
    "hipMemsetD32Async": [c_void_p, c_int, c_size_t, c_void_p],
    "hipIpcGetMemHandle": [POINTER(MemoryHandle), c_void_p],
    "hipIpcOpenMemHandle": [_OUT, MemoryHandle, c_uint],
    "hipIpcCloseMemHandle": [c_void_p],
    "hipStreamCreate": [_OUT],
    "hipLaunchHostFunc": [c_void_p, c_void_p, c_void_p],
    "hipEventCreateWithFlags": [_OUT, c_uint],
    "hipEventRecord": [c_void_p, c_void_p],
    "hipEventElapsedTime": [POINTER(c_float), c_void_p, c_void_p],
    "hipEventDestroy": [c_void_p],
    "hipStreamBeginCapture": [c_void_p, c_int],
    "hipStreamEndCapture": [c_void_p, _OUT],
    "hipGraphInstantiateWithFlags": [_OUT, c_void_p, c_ulonglong],
    "hipGraphLaunch": [c_void_p, c_void_p],
    "hipGraphDestroy": [c_void_p],
    "hipGraphExecDestroy": [c_void_p],
}


class HipError(RuntimeError):
    """A call into HIP failed. `code` is its `hipError_t`."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


def library_path() -> str:
    """The runtime that torch has loaded, or in a worker the caller's. Wheels bring their own, beside the system's."""
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    mapped = {Path(line.split(maxsplit=5)[-1]) for line in lines if _LIBRARY in line}
    if found := sorted(path for path in mapped if path.name.startswith(_LIBRARY)):
        home = Path(getattr(sys.modules.get("torch"), "__file__", None) or "/").resolve().parent
        # Workers inherit the environment. Once one has loaded the library, Triton's launcher takes that one too.
        os.environ[_FOR_WORKERS] = str(next((path for path in found if path.is_relative_to(home)), found[0]))
    if _FOR_WORKERS not in os.environ:
        raise TuneforkError(f"PyTorch has not loaded {_LIBRARY}: install a ROCm build of it")
    return os.environ[_FOR_WORKERS]


class Hip:
    """The HIP runtime, loaded through ctypes. Its functions raise `HipError` where C would return an error."""

    def __init__(self) -> None:
        library = self._library = ctypes.CDLL(library_path())
        library.hipGetErrorString.restype = c_char_p
        for name, parameters in PARAMETERS.items():
            getattr(library, name).argtypes = parameters

    def call(self, name: str, *args: Any) -> None:
        if code := getattr(self._library, name)(*args):
            # HIP keeps the error, and torch would blame it on the caller's next kernel.
            self._library.hipGetLastError()
            raise HipError(f"{name}: {self._library.hipGetErrorString(code).decode()} (HIP error {code})", code)

    def get(self, name: str, *args: Any) -> Any:
        """Call a function that writes its result through its first parameter."""
        out = PARAMETERS[name][0]._type_()
        self.call(name, out, *args)
        return bytes(out) if isinstance(out, ctypes.Structure) else out.value
