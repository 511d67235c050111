"""Follows what a dry run does with tensors: to stop it in time, and to tell whether two configs do the same."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import re
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tunefork._model.arrays import find_arrays

# Neither do these read a tensor's elements, nor is their result any the less defined for that.
_OF_LAYOUT = re.compile(
    r"__get__|__len__|size|stride|dim|ndimension|numel|nelement|element_size|storage_offset|get_device|is_\w+"
    r"|data_ptr|(new_)?(empty|zeros|ones|full)(_like)?|zero_|fill_|clone|contiguous|view|reshape|flatten|(un)?squeeze"
)
# What follows from these cannot be seen: memory goes to other code, or autograd runs functions of its own.
_OPAQUE = re.compile(r"data_ptr|numpy|untyped_storage|storage|__dlpack__|__array__|backward|grad")
# Modules whose C functions start no work on a device, and those of PyTorch's own that only ask or keep books.
_ON_THE_HOST = ("builtins", "math", "_operator", "_functools", "itertools", "collections", "_contextvars", "_abc")
_BOOKKEEPING = re.compile(
    r"^_?(cuda_)?(get|is|has|are)|torch_function|xchangeDevice|^apply$|^unwrap_if_dead$|^_set_grad_enabled$"
)
_PLAIN = (type(None), type(...), bool, int, float, complex, str, torch.dtype, torch.device, torch.memory_format)

_OUTLASTING: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
"""A number for each storage that a run has neither been given nor been seen to make, such as a global's."""
_NUMBERS = itertools.count()


class Stop(BaseException):
    """Ends a dry run. The function's own handlers must not take it for an error of a launch."""


class Steps(TorchFunctionMode):
    """The calls of PyTorch and the launches of one dry run, in order. Use it as `with steps.followed():`.

    Once a launch has been left out, tensors may hold anything. The run then goes on only while nothing reads them on
    the host or takes them for indices.
    """

    def __init__(self, arguments: Iterable[Any]) -> None:
        super().__init__()
        self.taken: list[object] = []
        self.is_complete = True
        """Whether `taken` is all that the run has asked of the device."""
        self.has_left_out = False
        self._storages: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count()
        self._is_paused = False
        self._number(arguments)

    @contextlib.contextmanager
    def followed(self) -> Iterator[None]:
        with self:
            sys.setprofile(self._hear_of_call)
            try:
                yield
            finally:
                sys.setprofile(None)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """The block is tunefork's own work, and no part of the run."""
        was_paused, profiler, self._is_paused = self._is_paused, sys.getprofile(), True
        sys.setprofile(None)
        try:
            yield
        finally:
            sys.setprofile(profiler)
            self._is_paused = was_paused

    def add(self, what: object, values: object) -> None:
        """Note a step. Call it while `paused`."""
        self.taken.append((what, self._described(values)))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if self._is_paused:
            return func(*args, **kwargs)
        with self.paused():
            name = getattr(func, "__name__", "")
            is_in_doubt = self.has_left_out and not _OF_LAYOUT.fullmatch(name)
            if is_in_doubt and not all(each.is_floating_point() for each in _tensors([args, kwargs])):
                raise Stop
            launches = len(self.taken)
            result = func(*args, **kwargs)
            if is_in_doubt and result is not None and not _tensors([result]):
                raise Stop
            if _OPAQUE.fullmatch(name) or len(self.taken) > launches:
                self.is_complete = False
            self._number([result], but=[args, kwargs])
            self.add(id(getattr(func, "__self__", func)) if name == "__get__" else str(func), (args, kwargs, result))
            return result

    def _hear_of_call(self, frame: object, event: str, function: Any) -> None:
        if event == "c_call" and not self._is_paused and not _is_seen_through(function):
            self.is_complete = False

    def _number(self, values: Iterable[Any], but: Iterable[Any] = ()) -> None:
        """Give the run's own storages numbers that are the same in every run that makes them in the same order."""
        given = {_storage_of(each) for each in _tensors(but)}
        for storage in map(_storage_of, _tensors(values)):
            if storage is not None and storage not in given and storage not in self._storages:
                self._storages[storage] = next(self._numbers)

    def _described(self, value: Any) -> object:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, tuple | list):
            return [self._described(each) for each in value]
        if isinstance(value, Mapping):
            return self._described(list(value.items()))
        if isinstance(value, slice):
            return "slice", self._described((value.start, value.stop, value.step))
        if isinstance(value, torch.Tensor) and (storage := _storage_of(value)) is not None:
            own = self._storages.get(storage)
            number = own if own is not None else -1 - _OUTLASTING.setdefault(storage, next(_NUMBERS))
            return number, value.storage_offset(), tuple(value.shape), value.stride(), value.dtype, value.device
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return type(value).__name__, self._described(vars(value))
        self.is_complete = False
        return None


def _tensors(values: Iterable[Any]) -> list[torch.Tensor]:
    return [each for each in find_arrays(values) if isinstance(each, torch.Tensor)]


def _storage_of(tensor: torch.Tensor) -> Any:
    return tensor.untyped_storage() if tensor.layout == torch.strided and not tensor.is_nested else None


def _is_seen_through(function: Any) -> bool:
    """Whether a C function does nothing on a device that `__torch_function__` does not hear of."""
    owner = function.__self__
    module = function.__module__ or type(owner).__module__
    if isinstance(owner, torch.Tensor | torch.Size) or module in (*_ON_THE_HOST, "torch"):
        return True
    is_ours = function is sys.getprofile or function is sys.setprofile
    return is_ours or (module.startswith("torch.") and bool(_BOOKKEEPING.search(function.__name__)))
