"""Sees which tensors this thread writes, through PyTorch's private dispatch modes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class BeforeWrites(TorchDispatchMode):
    """While it is entered, `listener` gets each tensor that an operation of this thread is about to write."""

    def __init__(self, listener: Callable[[torch.Tensor], object]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._listener = listener
        self.has_seen_any = False
        """Whether any operation has run, even one that only reads."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or else the first operation would import the compiler."""
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or else a compiled function that is called meanwhile would stay uncompiled for good."""
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, self.has_seen_any = kwargs or {}, True
        for position, parameter in enumerate(func._schema.arguments):
            if parameter.alias_info is not None and parameter.alias_info.is_write:
                value = args[position] if position < len(args) else kwargs.get(parameter.name)
                for tensor in value if isinstance(value, list | tuple) else [value]:
                    if isinstance(tensor, torch.Tensor):
                        self._listener(tensor)
        return func(*args, **kwargs)
