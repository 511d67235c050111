"""Runs generated host code without its launch, to learn whether that launch is all of its work."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import torch

from tunefork import kit

from . import _internals

_EMPTY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_FILLED = {form.format(value) for value in ("zeros", "ones", "full") for form in ("{}", "{}_like", "new_{}")}
_JUNK = 0x5A


class MoreThanALaunch(Exception):
    """The host code does work that its launch alone would leave out. The message says what."""


@attrs.frozen(eq=False)
class KernelLaunch:
    """The one launch of a config."""

    kernel: Any
    grid: tuple[int, ...]
    args: tuple[Any, ...]
    options: Mapping[str, Any]


@attrs.frozen(eq=False)
class _Allocation:
    """A tensor that host code has asked for, and how it asked."""

    request: object
    tensor: torch.Tensor
    is_filled: bool


class DryRuns:
    """The dry runs of one call. The first allocates the outputs, and every later one must ask for just the same.

    No operation that could write is let through, so they run on the caller's own tensors. Each gets its own copies of
    the containers around those, as host code may assign to an item.
    """

    def __init__(self, args: Sequence[Any], place: str) -> None:
        self._args, self._place = args, place
        self._allocations: list[_Allocation] = []
        self._returned: object = None
        """The layout of what the first run returned, once that has ended."""
        self.outputs: dict[str, torch.Tensor] = {}
        """What host code allocates, in the shapes in which it is returned."""
        self.returns_only_outputs = False
        """Whether it returns each of those once, and no argument."""
        self.filled: list[str] = []
        """The outputs that start with a value, such as zeros."""

    def launch_of(self, function: Callable[..., Any]) -> KernelLaunch:
        launches: list[KernelLaunch] = []

        def note(kernel: Any, grid: Sequence[int], *args: Any, **options: Any) -> None:
            if (passed := _internals.launch_options(options)) is None:
                raise MoreThanALaunch("its launcher keeps state of its own")
            launches.append(KernelLaunch(kernel, tuple(map(int, grid)), args, passed))

        is_first = self._returned is None
        args = copy.deepcopy(self._args, {id(each): each for each in kit.find_arrays(self._args)})
        with torch.no_grad(), _Watch(self._allocations, is_first) as watch:
            returned = _internals.run_host(function, args, note)
        if len(launches) != 1:
            raise MoreThanALaunch(f"it makes {len(launches)} launches")
        leaves = [each for each in _leaves(returned) if each is not None]
        if not all(isinstance(each, torch.Tensor) for each in leaves):
            raise MoreThanALaunch("it returns more than tensors")
        self._refuse_strangers([*leaves, *kit.find_arrays(launches[0].args)])
        if is_first:
            self._name_outputs(leaves)
            self._returned, self.returns_only_outputs = layout_of(leaves), len(leaves) == len(self.outputs)
        elif layout_of(leaves) != self._returned or watch.allocated != len(self._allocations):
            raise MoreThanALaunch("its outputs are not those of the default config")
        return launches[0]

    def _refuse_strangers(self, tensors: Sequence[Any]) -> None:
        known = {*map(_storage, kit.find_arrays(self._args)), *(_storage(each.tensor) for each in self._allocations)}
        for tensor in tensors:
            if _storage(tensor) not in known or str(tensor.device) != self._place:
                raise MoreThanALaunch(f"it uses a tensor that is neither an argument nor an output on {self._place}")

    def _name_outputs(self, returned: Sequence[torch.Tensor]) -> None:
        """A temporary may differ between right configs, so every allocation must be returned whole."""
        for allocation in self._allocations:
            tensor = allocation.tensor
            views = (each for each in enumerate(returned) if _storage(each[1]) == _storage(tensor))
            index, view = next((each for each in views if each[1].numel() == tensor.numel() > 0), (0, None))
            if view is None or view.dtype != tensor.dtype:
                raise MoreThanALaunch("it allocates a tensor that it does not return")
            name = "the output" if len(returned) == 1 else f"output {index}"
            self.outputs[name] = view.detach()
            if allocation.is_filled:
                self.filled.append(name)
            else:  # Fresh memory may hold zeros, or an earlier answer, where a config that skips elements would pass.
                tensor.detach().fill_(torch.nan if tensor.is_floating_point() else _JUNK)


class _Watch(_internals.TorchDispatchMode):
    """Lets only views and allocations through, for the length of one dry run."""

    def __init__(self, allocations: list[_Allocation], may_allocate: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._allocations, self._may_allocate = allocations, may_allocate
        self.allocated = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if func.namespace == "aten" and name in _EMPTY | _FILLED and "out" not in kwargs:
            request = (func, layout_of(args), layout_of(kwargs))
            if self._may_allocate:
                self._allocations.append(_Allocation(request, func(*args, **kwargs), name in _FILLED))
            if self.allocated >= len(self._allocations) or self._allocations[self.allocated].request != request:
                raise MoreThanALaunch("its allocations are not those of the default config")
            self.allocated += 1
            return self._allocations[self.allocated - 1].tensor.detach()
        if func.is_view or name == "_unsafe_view":
            result = func(*args, **kwargs)
            # In inference mode, an operation that may copy, such as `reshape`, comes here as a view.
            if all(_storage(each) == _storage(args[0]) for each in _leaves(result)):
                return result
        raise MoreThanALaunch(f"its host code calls {name}")


def _storage(tensor: Any) -> int:
    if not isinstance(tensor, torch.Tensor):
        raise MoreThanALaunch(f"it takes a {type(tensor).__name__}")
    return tensor.untyped_storage().data_ptr()


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def layout_of(value: Any) -> object:
    """Equal for values that are the same, but for the identity of their tensors. As text, so that NaN equals NaN."""
    if isinstance(value, torch.Tensor):
        return value.data_ptr(), tuple(value.shape), value.stride(), value.dtype
    if dataclasses.is_dataclass(value):  # A tensor descriptor.
        return layout_of(vars(value))
    if isinstance(value, dict):
        return layout_of(list(value.items()))
    return [layout_of(item) for item in value] if isinstance(value, tuple | list) else repr(value)
