"""A tensor that can be read by PyTorch's own operations, and by nothing else that has not been let in."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ..failure import Failure

# An address below this is never mapped.
_NULL_PAGE_BYTES = 4096


def refusal(names: str, deed: str = "may write to") -> Failure:
    return Failure("launch_error", f"it {deed} {names}, which is too large to copy")


class ReadOnly(torch.Tensor):
    """Stands for a lent tensor in a worker, as do its views. It has no storage, so other code finds no memory in it."""

    __slots__ = ("_names", "_real")
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    _names: str
    _real: torch.Tensor
    _is_open: ClassVar[bool] = False

    @staticmethod
    def __new__(cls: Any, real: torch.Tensor, names: str) -> ReadOnly:
        with torch.inference_mode(real.is_inference()):
            self: ReadOnly = torch.Tensor._make_wrapper_subclass(
                cls, real.shape, real.stride(), real.storage_offset(), dtype=real.dtype, device=real.device
            )
        self._real, self._names = real, names
        return self

    @classmethod
    @contextlib.contextmanager
    def opened(cls) -> Iterator[None]:
        """In the block, `data_ptr` gives the real address. It is for a launch that is known only to read."""
        was_open, cls._is_open = cls._is_open, True
        try:
            yield
        finally:
            cls._is_open = was_open

    def data_ptr(self) -> int:
        """Outside of `opened`, an address that is aligned alike and leads nowhere."""
        address = self._real.data_ptr()
        return address if self._is_open else address % _NULL_PAGE_BYTES

    def tolist(self) -> Any:
        return self._real.tolist()

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        lent = [each for each in tree_leaves((args, kwargs)) if isinstance(each, cls)]
        # Another library's operator need not declare what it writes, and `set_` would hand out the storage.
        if func.namespace != "aten" or func.overloadpacket is torch.ops.aten.set_:
            raise refusal(lent[0]._names, f"gives {func.name()} all of")
        parameters = func._schema.arguments
        given = {**{parameter.name: each for parameter, each in zip(parameters, args, strict=False)}, **kwargs}
        for parameter in parameters:
            is_written = parameter.alias_info is not None and parameter.alias_info.is_write
            for each in tree_leaves(given.get(parameter.name)) if is_written else ():
                if isinstance(each, cls):
                    raise refusal(each._names)
        names = {each._real.untyped_storage().data_ptr(): each._names for each in lent}

        def guarded(result: torch.Tensor) -> torch.Tensor:
            if result.layout != torch.strided:  # A sparse tensor may keep its values where they lie.
                return result.clone()
            name = names.get(result.untyped_storage().data_ptr())
            return result if name is None else cls(result, name)

        args, kwargs = tree_map_only(cls, lambda each: each._real, (args, kwargs))
        return tree_map_only(torch.Tensor, guarded, func(*args, **kwargs))
