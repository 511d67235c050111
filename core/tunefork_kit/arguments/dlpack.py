"""Arrays of libraries other than PyTorch and NumPy, such as CuPy's. DLPack says where they lie, and makes views.

Only the user's code sees such an array's copy in its own library. Restoring and checking see it as a tensor.
"""

from __future__ import annotations

import ctypes
import importlib
import sys
from typing import Any

import attrs

from tunefork._errors import Unrepeatable
from tunefork._model.arrays import is_array

_KINDS = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}
_POINTER_OF = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    """The struct of that name in dlpack.h."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


@attrs.frozen
class Exported:
    """Where an array lies. The strides are in bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    itemsize: int


def is_foreign(value: object) -> bool:
    """Whether it is an array with a `device` and DLPack, but neither PyTorch's nor NumPy's."""
    if not (hasattr(type(value), "__dlpack__") and is_array(value) and hasattr(value, "device")):
        return False
    return not any(kind.__module__ in ("torch", "numpy") for kind in type(value).__mro__)


def library_of(array: Any) -> str:
    """The name of the module whose `from_dlpack` makes such arrays."""
    if hasattr(array, "__array_namespace__"):
        return str(array.__array_namespace__().__name__)
    return str(type(array).__module__.partition(".")[0])


def exported(array: Any) -> Exported | None:
    """None if it has no form as a tensor. PyTorch is not asked, as a negative stride would abort the process."""
    try:
        capsule = array.__dlpack__()
    except Exception:
        return None
    struct = _DLTensor.from_address(_POINTER_OF(capsule, b"dltensor"))
    shape, size = tuple(struct.shape[: struct.ndim]) if struct.ndim else (), struct.bits // 8
    steps, step = [], 1
    for axis in reversed(range(len(shape))):  # No strides mean that it is dense.
        steps.append(struct.strides[axis] if struct.strides else step)
        step *= shape[axis]
    if struct.code not in _KINDS or struct.lanes != 1 or not size or any(each < 0 for each in steps):
        return None
    strides, dtype = tuple(size * each for each in reversed(steps)), _KINDS[struct.code].format(struct.bits)
    return Exported((struct.data or 0) + struct.byte_offset, shape, strides, dtype, size)


def in_library(library: str, tensor: Any) -> Any:
    """An array over a tensor's memory."""
    array = importlib.import_module(library).from_dlpack(tensor)
    # What the code wrote to a copy would never be checked.
    if (view := exported(array)) is None or view.address != tensor.data_ptr():
        raise Unrepeatable(f"{library} copies the memory that it is given, so its arrays cannot be tuned on")
    return array


def refuse_if_unfit(name: str, array: Any) -> None:
    """Raise `Unrepeatable` unless a copy of a foreign array can be made in its own library."""
    if not hasattr(sys.modules.get(library := library_of(array)), "from_dlpack"):
        raise Unrepeatable(f"the argument {name} cannot be copied, as {library} has no from_dlpack")
    if hasattr(array, "block_until_ready"):
        raise Unrepeatable(f"the argument {name} cannot be tuned on, as {library} works where no timer sees it")
    if all(array.shape) and exported(array) is None:
        raise Unrepeatable(f"the argument {name} cannot be copied: it is read-only, reversed or of an unknown type")


def as_torch(value: Any) -> Any:
    """A foreign array as a tensor, which shares its memory unless it is reversed. Any other value as it is."""
    if not is_foreign(value):
        return value
    from torch.utils.dlpack import from_dlpack

    if exported(value) is None:
        value = importlib.import_module(library_of(value)).asarray(value, copy=True)
    return value if exported(value) is None else from_dlpack(value)
