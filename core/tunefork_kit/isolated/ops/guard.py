"""Stops a dry run before it acts on what a launch that was left out should have written."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tunefork._model.arrays import find_arrays

# These do not read a tensor's elements, or only pass them on.
_OF_LAYOUT = re.compile(
    r"__get__|__len__|size|stride|dim|ndimension|numel|nelement|element_size|storage_offset|get_device|is_\w+"
    r"|data_ptr|(new_)?(empty|zeros|ones|full)(_like)?|zero_|fill_|clone|contiguous|view|reshape|flatten|(un)?squeeze"
)


class Stop(BaseException):
    """Ends a dry run. The function's own handlers must not take it for an error of a launch."""


class Guard(TorchFunctionMode):
    """Surrounds one dry run. Once it `is_armed`, tensors may hold anything.

    The run then goes on only while nothing reads them on the host, or could take them for indices.
    """

    is_armed = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not self.is_armed or _OF_LAYOUT.fullmatch(getattr(func, "__name__", "")):
            return func(*args, **kwargs)
        if not all(each.is_floating_point() for each in _tensors([args, kwargs])):
            raise Stop
        result = func(*args, **kwargs)
        if result is not None and not _tensors([result]):
            raise Stop
        return result


def _tensors(values: Iterable[Any]) -> list[torch.Tensor]:
    return [each for each in find_arrays(values) if isinstance(each, torch.Tensor)]
