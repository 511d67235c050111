"""Compares an output, which may be a tensor, an array, a number or any nest of them, with the expected one."""

from __future__ import annotations

import cmath
import contextlib
import dataclasses
import enum
import functools
import math
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tunefork._model.arrays import is_array
from tunefork._system.slices import slices

from ..arguments.copies import spare_copy
from ..arguments.dlpack import as_torch
from .tolerance import Deviation, Tolerance, between_fills, rtol_of

_MAX_DEPTH = 32
# A long list is made of these, so each step looks for them first.
_NUMBERS = (bool, int, float, complex)


def is_numeric_array(value: object) -> bool:
    """Whether it is one of the arrays that `as_tensor` takes: a tensor, or NumPy's numbers."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch is not None and isinstance(value, torch.Tensor):
        return True
    return numpy is not None and isinstance(value, numpy.ndarray | numpy.generic) and value.dtype.kind in "biufc"


def as_tensor(value: Any) -> Any:
    import numpy
    import torch

    if isinstance(value, torch.Tensor):
        if "float4" in str(value.dtype):  # Two values share a byte, and PyTorch can only move them.
            return value.detach().view(torch.uint8)
        return value.detach() if value.layout == torch.strided else value.detach().to_dense()
    array = numpy.array(value, order="C")
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))


@functools.cache
def load_comparison_kernels(dtypes: frozenset[str], place: str) -> None:
    """torch loads each GPU kernel at its first use. This does it while the candidates compile."""
    for dtype in filter(rtol_of, dtypes):
        import torch

        # NaN is not equal to itself, so no shortcut is taken.
        few = torch.full((4, 4), cmath.nan, dtype=getattr(torch, dtype), device=place)
        with pausing_at_each_operation():
            Expected(few).mismatch(few, Tolerance())
            if few.is_floating_point():  # The end of a search asks whether the answer is all zeros.
                (few.float() != 0).any()


def pausing_at_each_operation() -> contextlib.AbstractContextManager[object]:
    """In the background, lets a slice end between any two operations of PyTorch, as each may have to load a kernel."""
    if not slices.in_helper or "torch" not in sys.modules:
        return contextlib.nullcontext()
    import torch

    class Pausing(torch.overrides.TorchFunctionMode):
        """It sees each call of one of PyTorch's functions on this thread."""

        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            slices.pause()
            return func(*args, **kwargs or {})

    return Pausing()


class Expected:
    """A copy of an output that others are held to. For an array among the arguments, `start` is what it held before."""

    def __init__(self, value: Any, start: Any = None) -> None:
        self.value, self._start = _copied(value), start
        self._leaves = dict(_leaves(self.value))
        self._tensors: dict[str, Any] = {}
        self.deviations: dict[str, Deviation] = {}
        """Those of the last value that `mismatch` passed, by the path to each array. Plain floats share one."""
        self._errors: list[float] = []
        floats = [leaf for leaf in self._leaves.values() if type(leaf) in (float, complex)]
        self._floats, self._scale = len(floats), _typical_size(floats)

    def mismatch(self, actual: Any, tolerance: Tolerance) -> str | None:
        """How `actual` differs, as the rest of a sentence that starts with its name. None if it agrees."""
        self.deviations, self._errors = {}, []
        if tolerance.custom is not None:
            return _ask(tolerance.custom, actual, self.value)
        leaves = dict(_leaves(actual))
        if leaves.keys() != self._leaves.keys():
            return f"has another structure: {_brief(actual)}, not {_brief(self.value)}"
        for path, expected in self._leaves.items():
            if problem := self._compare(path, leaves[path], expected, tolerance):
                return f"{path} {problem}".strip()
        if self._floats and not (tolerance.is_users or tolerance.exact):
            typical = math.sqrt(sum(error**2 for error in self._errors) / self._floats)
            self.deviations.setdefault("", Deviation(max(self._errors, default=0.0), typical, self._floats, None))
        return None

    def strict_mismatch(self, actual: Any, tolerance: Tolerance) -> str | None:
        """The same, but an error within the widest limit counts too if rounding does not explain it."""
        if problem := self.mismatch(actual, tolerance):
            return problem
        objections = ((path, tolerance.objection(found)) for path, found in self.deviations.items())
        return next((f"{path} {objection}".strip() for path, objection in objections if objection), None)

    @property
    def is_plain(self) -> bool:
        """Whether it holds no array, NaN or infinity."""
        leaves = self._leaves.values()
        return not any(is_numeric_array(each) or (type(each) is float and not math.isfinite(each)) for each in leaves)

    @property
    def is_empty(self) -> bool:
        """Whether it has no element to compare."""
        return all(is_numeric_array(each) and not math.prod(each.shape) for each in self._leaves.values())

    def arrays(self) -> dict[str, Any]:
        """Its numbers as tensors, by path. All its plain floats make one."""
        found = {path: as_tensor(leaf) for path, leaf in self._leaves.items() if is_numeric_array(leaf)}
        floats = [leaf for leaf in self._leaves.values() if type(leaf) is float]
        return {**found, "floats": as_tensor(floats)} if floats else found

    def _compare(self, path: str, actual: Any, expected: Any, tolerance: Tolerance) -> str | None:
        if type(actual) in _NUMBERS and type(expected) in _NUMBERS:
            if tolerance.exact and repr(actual) != repr(expected):
                return f"is {actual!r}, not {expected!r}"
            if actual == expected:
                return None
        pair = (actual, expected)
        numbers = [isinstance(value, int | float | complex) and not is_numeric_array(value) for value in pair]
        if all(numbers):
            if actual == expected or (actual != actual and expected != expected):
                return None
            rtol = tolerance.relative(*("float64" if isinstance(value, float | complex) else "int" for value in pair))
            size = abs(expected) if rtol and cmath.isfinite(expected) else 0
            limit = rtol * max(size, self._scale) if tolerance.atol is None else rtol * size + tolerance.atol
            error = abs(actual - expected) - (tolerance.negligible if rtol else 0)
            if error <= limit and not tolerance.exact:
                self._errors.append(max(error, 0) / (max(size, self._scale) or 1))
                return None
        elif all(number or is_numeric_array(value) for number, value in zip(numbers, pair, strict=True)):
            from .tensors import ExpectedTensor

            if path not in self._tensors:
                start = None if self._start is None else as_tensor(self._start)
                self._tensors[path] = ExpectedTensor(as_tensor(expected), start)
            kept, actual = self._tensors[path], as_tensor(actual)
            if any(numbers) and actual.numel() == kept.tensor.numel():
                actual = actual.reshape(kept.tensor.shape)
            problem: str | None = kept.mismatch(actual, tolerance)
            if kept.deviation is not None:
                self.deviations[path] = kept.deviation
            return problem
        elif not any(map(is_numeric_array, pair)) and _equal(actual, expected):
            return None
        return f"is {_brief(actual)}, not {_brief(expected)}"


def _typical_size(numbers: Sequence[Any]) -> float:
    """Zeros, values that are not finite and a mask's fill do not count."""
    values: list[float] = [abs(each) if type(each) is complex else each for each in numbers if cmath.isfinite(each)]
    low, high = between_fills(min(values, default=0.0), max(values, default=0.0))
    return statistics.median([abs(value) for value in values if value and low < value < high] or [0.0])


def _ask(check: Any, actual: Any, expected: Any) -> str | None:
    try:
        verdict = check(actual, expected)
        passed = verdict is None or _is_all_true(verdict)
    except Exception as error:
        return f"fails the check: {type(error).__name__}: {error}"
    return None if passed else "fails the check"


def _is_all_true(verdict: Any) -> bool:
    """A check may answer for each element, in an array or a list. A list is true even if all that it holds is not."""
    if isinstance(verdict, list | tuple):
        return bool(verdict) and all(item is None or _is_all_true(item) for item in verdict)
    return bool(verdict.all() if is_array(verdict) and hasattr(verdict, "all") else verdict)


def _equal(actual: Any, expected: Any) -> bool:
    try:
        return bool(actual.equals(expected) if hasattr(actual, "equals") else actual == expected)
    except Exception:
        return repr(actual) == repr(expected)


def _brief(value: Any) -> str:
    if is_numeric_array(value):
        return f"an array of shape {tuple(value.shape)}"
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _copied(value: Any, depth: int = 0) -> Any:
    """The value with its arrays copied, as they may lie in memory that is about to be reused."""
    if type(value) in _NUMBERS:
        return value
    if is_numeric_array(value := as_torch(value)):
        return spare_copy(value.detach()) if hasattr(value, "detach") else value.copy()
    if depth < _MAX_DEPTH and type(value) in (tuple, list):
        return type(value)(_copied(item, depth + 1) for item in value)
    if depth < _MAX_DEPTH and type(value) is dict:
        return {key: _copied(item, depth + 1) for key, item in value.items()}
    return value


def _has_no_equality(kind: type) -> bool:
    return not any("__eq__" in vars(base) for base in kind.__mro__[:-1])


def _leaves(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    parts: dict[str, Any] | None = None
    if type(value) not in _NUMBERS:
        value = as_torch(value)
    if is_numeric_array(value) and getattr(value, "is_nested", False):
        value = value.unbind()
    if type(value) in _NUMBERS or depth >= _MAX_DEPTH or is_numeric_array(value) or callable(value):
        pass
    elif isinstance(value, Mapping):
        parts = {f"[{key!r}]": item for key, item in value.items()}
    elif isinstance(value, tuple | list):
        parts = {f"[{index}]": item for index, item in enumerate(value)}
    elif dataclasses.is_dataclass(value):
        parts = {f".{field.name}": getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "__attrs_attrs__"):
        parts = {f".{field.name}": getattr(value, field.name) for field in value.__attrs_attrs__}
    elif _has_no_equality(type(value)) and hasattr(value, "__dict__") and not isinstance(value, enum.Enum):
        parts = {f".{name}": item for name, item in vars(value).items()}
    if parts is None:
        yield path, value
        return
    for step, item in parts.items():
        yield from _leaves(item, path + step, depth + 1)
