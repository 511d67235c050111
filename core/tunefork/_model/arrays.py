"""Finds the tensors and arrays in a call, without importing the libraries that they come from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any


def is_array(value: object) -> bool:
    if not hasattr(value, "dtype") or isinstance(value, type):
        return False
    # A nested tensor may raise when it is asked for its shape.
    return getattr(value, "is_nested", False) is True or getattr(value, "shape", None) is not None


_MAX_DEPTH = 8


def find_arrays(values: Iterable[Any], depth: int = 0) -> Iterator[Any]:
    """The tensors and arrays among `values`, also inside containers and objects."""
    for value in values:
        if isinstance(value, int | float | str | bytes | type):
            continue
        if is_array(value):
            yield value
        elif depth < _MAX_DEPTH:
            if isinstance(value, Mapping):
                yield from find_arrays(value.values(), depth + 1)
            elif isinstance(value, tuple | list):
                yield from find_arrays(value, depth + 1)
            elif depth < 2 and not callable(value):
                yield from find_arrays(getattr(value, "__dict__", {}).values(), depth + 1)


def place_of(arrays: Iterable[Any]) -> str:
    """Where a call runs: on the first device other than the CPU that holds one of its tensors."""
    return next((place for place in map(_place, arrays) if place != "cpu"), "cpu")


def _place(array: Any) -> str:
    device = getattr(array, "device", "cpu")
    if isinstance(device, str) or type(device).__module__ == "torch" or not hasattr(array, "__dlpack_device__"):
        return str(device)
    kind, index = array.__dlpack_device__()  # DLPack's numbers for the CPU, CUDA, ROCm and CUDA's managed memory.
    return "cpu" if kind == 1 else f"cuda:{index}" if kind in (2, 10, 13) else str(device)


_DTYPES = {
    "fp16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "float": "float32",
    "fp64": "float64",
    "double": "float64",
}


def dtype_name(dtype: object) -> str:
    """PyTorch's name for a dtype or its abbreviation, without "torch."."""
    name = str(dtype).strip().lower().removeprefix("torch.")
    return _DTYPES.get(name, name)
