"""The CUDA driver API through ctypes: importing torch would cost a worker more than the whole tuning."""

import contextlib
import ctypes
import uuid
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

OUT_OF_MEMORY = 2
CAPTURE_RELAXED = 2


class IpcHandle(ctypes.Structure):
    """The driver's `CUipcMemHandle`, by which another process opens an allocation."""

    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


class _Uuid(ctypes.Structure):
    """The driver's `CUuuid`, which names a card."""

    _fields_ = (("octets", ctypes.c_ubyte * 16),)


_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetCount": (POINTER(c_int),),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDeviceGetUuid_v2": (POINTER(_Uuid), c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(c_void_p), c_int),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (POINTER(c_void_p),),
    "cuCtxSynchronize": (),
    "cuCtxRecordEvent": (c_void_p, c_void_p),
    "cuCtxWaitEvent": (c_void_p, c_void_p),
    "cuStreamWaitEvent": (c_void_p, c_void_p, c_uint),
    "cuCtxSetLimit": (c_int, c_size_t),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemHostAlloc": (POINTER(c_void_p), c_size_t, c_uint),
    "cuMemHostGetDevicePointer_v2": (POINTER(c_uint64), c_void_p, c_uint),
    "cuMemGetInfo_v2": (POINTER(c_size_t), POINTER(c_size_t)),
    "cuMemGetAddressRange_v2": (POINTER(c_uint64), POINTER(c_size_t), c_uint64),
    "cuMemcpyDtoDAsync_v2": (c_uint64, c_uint64, c_size_t, c_void_p),
    "cuMemcpyDtoHAsync_v2": (c_void_p, c_uint64, c_size_t, c_void_p),
    "cuMemsetD32Async": (c_uint64, c_uint, c_size_t, c_void_p),
    "cuIpcGetMemHandle": (POINTER(IpcHandle), c_uint64),
    "cuIpcOpenMemHandle_v2": (POINTER(c_uint64), IpcHandle, c_uint),
    "cuIpcCloseMemHandle": (c_uint64,),
    "cuStreamCreate": (POINTER(c_void_p), c_uint),
    "cuEventCreate": (POINTER(c_void_p), c_uint),
    "cuEventDestroy_v2": (c_void_p,),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventElapsedTime": (POINTER(c_float), c_void_p, c_void_p),
    "cuModuleLoadData": (POINTER(c_void_p), c_char_p),
    "cuModuleGetFunction": (POINTER(c_void_p), c_void_p, c_char_p),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p),
    "cuLaunchHostFunc": (c_void_p, c_void_p, c_void_p),
    "cuStreamBeginCapture_v2": (c_void_p, c_int),
    "cuStreamEndCapture": (c_void_p, POINTER(c_void_p)),
    "cuThreadExchangeStreamCaptureMode": (POINTER(c_int),),
    "cuGraphInstantiateWithFlags": (POINTER(c_void_p), c_void_p, c_uint64),
    "cuGraphLaunch": (c_void_p, c_void_p),
    "cuGraphDestroy": (c_void_p,),
    "cuGraphExecDestroy": (c_void_p,),
}


class CudaError(RuntimeError):
    """A call of the driver failed, and `code` is its `CUresult`."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Driver:
    """Each function of `_SIGNATURES` as a method that raises `CudaError`."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        self.cuInit(0)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _SIGNATURES:
            raise AttributeError(name)
        function = self._library[name]
        function.argtypes = _SIGNATURES[name]
        function.errcheck = self._raise_on_error
        setattr(self, name, function)
        return function

    def make(self, name: str, *args: Any) -> Any:
        """Call a function whose first parameter receives its result."""
        result = _SIGNATURES[name][0]._type_()
        getattr(self, name)(result, *args)
        return getattr(result, "value", result)

    @contextlib.contextmanager
    def beside_captures(self) -> Iterator[None]:
        """In a thread's usual mode, asking about an event or freeing memory would end any capture under way."""
        mode = c_int(CAPTURE_RELAXED)
        self.cuThreadExchangeStreamCaptureMode(mode)
        try:
            yield
        finally:
            self.cuThreadExchangeStreamCaptureMode(mode)

    def visible_devices(self) -> list[str]:
        """This process's devices in order, each by its UUID, as CUDA_VISIBLE_DEVICES spells that."""
        spellings = []
        for index in range(self.make("cuDeviceGetCount")):
            device, name = self.make("cuDeviceGet", index), ctypes.create_string_buffer(256)
            self.cuDeviceGetName(name, len(name), device)
            # A MIG instance, such as "NVIDIA A100-SXM4-40GB MIG 1g.5gb", has a UUID and a prefix of its own.
            prefix = "MIG" if b"MIG" in name.value.split() else "GPU"
            spellings.append(f"{prefix}-{uuid.UUID(bytes=bytes(self.make('cuDeviceGetUuid_v2', device)))}")
        return spellings

    def _raise_on_error(self, code: Any, *_: Any) -> Any:
        if code:
            name, text = c_char_p(), c_char_p()
            self._library.cuGetErrorName(code, ctypes.byref(name))
            self._library.cuGetErrorString(code, ctypes.byref(text))
            raise CudaError(code, f"{(text.value or b'error').decode()} ({(name.value or b'').decode() or code})")
        return code
