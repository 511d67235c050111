"""How a call travels to a worker: pickled, with each array replaced by its slot in the arena.

These pickles only ever pass between a process and its own workers.
"""

from __future__ import annotations

import contextlib
import io
import sys
import types
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import cloudpickle

from tunefork._model.problem import Problem

from ..pickling.packer import Packer
from ..pickling.stand_ins import Unpacker
from .dlpack import in_library, is_foreign, refuse_if_unfit
from .layout import Empty, Layout, Slot, describe_array

Table = MutableMapping[int, Any]
Arguments = tuple[Sequence[Any], Mapping[str, Any]]
"""A call's args and kwargs."""


class PackedCall:
    """A problem's function and arguments, packed. A worker unpacks `fn` first, as the other pickles refer to it."""

    def __init__(
        self,
        problem: Problem,
        fn: Any,
        subclasses: bool = False,
        reached: Mapping[str, Any] = {},
        with_reference: bool = False,
    ) -> None:
        """`subclasses` is for code that takes a tensor as plain memory, and so sees no gradient or attribute."""
        packer = self._packer = Packer(problem.adapter)
        self._problem, self._subclasses, self._reached = problem, subclasses, reached
        self._extended: dict[tuple[int, object], tuple[object, Extended]] = {}
        place = problem.device.place
        arrays: dict[str, Any] = {}
        for name, value in problem.arguments.items():
            found: dict[int, Any] = {}

            def collect(item: object, found: dict[int, Any] = found, name: str = name) -> object:
                if is_foreign(item):
                    refuse_if_unfit(name, item)
                if describe_array(item, place, subclasses) is None:
                    return None
                found[id(item)] = item
                return self._with_extras(item, id(item))

            packer.survey(f"the argument {name}", value, collect)
            labels = {id(item): f"{name}.{key}" for key, item in extras_of(value).items()} | {id(value): name}
            arrays.update({labels.get(id(item), f"{name}[{i}]"): item for i, item in enumerate(found.values())})
        arrays.update({name: each for name, each in reached.items() if describe_array(each, place, subclasses)})
        self.arrays = list(arrays.values())
        self.layout = Layout.plan(arrays.values(), place, subclasses, problem.whole_storages)
        self._located = {id(array): self.layout.locate(array) for array in self.arrays}
        self.slots: dict[str, Slot] = {}
        """By the argument's name. The arrays inside an argument are numbered, as in `pair[1]`, or named: `p.grad`."""
        for name, array in arrays.items():
            if (slot := self._located[id(array)]) is not None and slot not in self.slots.values():
                self.slots[name] = slot
        self.array_bytes = sum(slot.distinct_bytes() for slot in self.slots.values())
        self.names = tuple(problem.arguments)
        if with_reference:
            packer.survey("the reference", problem.reference, self._reference)
        self.fn = packer.pack_code(problem.name, fn, self._reference)
        self.call = packer.pack((problem.args, dict(problem.kwargs)), self._reference, what="an argument")
        self.kept = packer.table
        """What `unpack` needs in this process: the user's own classes and functions, and what cannot be pickled."""
        self.trusted = packer.trusted
        """The packages that a worker may import wherever they lie."""
        self.obstacle = packer.obstacle
        """Why only this process can unpack the call."""
        self.refusal = packer.refusal
        """Why the call must not be run twice: something is changed by use, and cannot be copied."""
        self.refusal_here = packer.refusal_here
        """Why it must not be run twice in this process, though a worker may do so."""

    def pack(self, value: object, arena: int | None = None) -> bytes:
        """With the arena's address, it may hold views of the copies as well."""
        if arena is None:
            return self._packer.pack(value, self._reference)
        moved = self.layout.moved_to(arena)
        return self._packer.pack(value, lambda item: moved.locate(item) or self._reference(item))

    def for_trials_here(self, view: Callable[[Slot], Any]) -> Table:
        """Like `kept`, but the functions have copies of their globals, so that trials leave the user's alone."""
        return self._packer.copy(self._reference, _resolver(view, True))

    def with_function(self, fn: Any) -> PackedCall:
        """The same call, with the same layout, for another function."""
        return PackedCall(self._problem, fn, self._subclasses, self._reached)

    def _reference(self, value: object) -> object:
        return self._with_extras(value, self._located.get(id(value)) or self.layout.locate(value) or Empty.of(value))

    def _with_extras(self, value: object, key: Any) -> object:
        """One key for each tensor, so that pickle's memo ends a cycle through its attributes."""
        if key is None or self._subclasses or not (extras := extras_of(value)):
            return key
        return self._extended.setdefault((id(value), key), (value, Extended(key, extras)))[1]


class Extended:
    """Stands in a pickle for a tensor that has a gradient or attributes. Tensors among those have their own slots."""

    def __init__(self, key: Slot | Empty, extras: Mapping[str, Any] = {}) -> None:
        self.key, self.extras = key, extras
        self._tensor: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Extended, (self.key,), {"extras": self.extras}

    def tensor(self, make: Callable[[Slot | Empty], Any]) -> Any:
        """An attribute that refers back to the tensor asks for it before the extras have arrived."""
        tensor = self._tensor = make(self.key) if self._tensor is None else self._tensor
        vars(tensor).update({name: value for name, value in self.extras.items() if name != "grad"})
        if (grad := self.extras.get("grad")) is not None:
            if grad.dtype != tensor.dtype:
                tensor.grad_dtype = grad.dtype
            tensor.grad = grad
        return tensor


def extras_of(value: Any) -> dict[str, Any]:
    """What a tensor has beside its elements: its gradient, if any, and its Python attributes."""
    if (torch := sys.modules.get("torch")) is None or not issubclass(type(value), torch.Tensor):
        return {}
    has_grad = (value.is_leaf or value.retains_grad) and value.grad is not None
    return {"grad": value.grad, **vars(value)} if has_grad else dict(vars(value))


def unpack(
    data: bytes, view: Callable[[Slot], Any], kept: Table, with_torch: bool = True, on_meta: bool = False
) -> Any:
    """Open a pickle of a `PackedCall`, with `view` to make each array. `on_meta` keeps empty tensors off the device.

    In a worker, `kept` starts empty, and is the same for all the pickles of one packed call.
    """
    unpacker = Unpacker if with_torch else _TorchlessUnpacker
    return unpacker(data, kept, _resolver(view, with_torch, on_meta)).unpack()


def _resolver(
    view: Callable[[Slot], Any], with_torch: bool, on_meta: bool = False
) -> Callable[[Slot | Empty | Extended], Any]:
    """A function from an array's key to the array. It makes the view of each slot only once."""
    views: dict[Slot, Any] = {}

    def make(key: Slot | Empty) -> Any:
        return key.make(with_torch, on_meta) if isinstance(key, Empty) else view(key)

    def resolve(key: Slot | Empty | Extended) -> Any:
        if isinstance(key, Extended):
            return key.tensor(make) if with_torch else make(key.key)
        if isinstance(key, Empty):
            return make(key)
        if key not in views:
            views[key] = in_library(key.library, view(key)) if key.library and with_torch and not on_meta else view(key)
        return views[key]

    return resolve


class _TorchlessUnpacker(Unpacker):
    """Unpacks in a worker that has no torch."""

    def find_class(self, module: str, name: str) -> Any:
        # A tensor descriptor holds a torch.Size, and a reinterpreted tensor holds a torch.device.
        if (module, name) in (("torch", "Size"), ("torch", "device")):
            return tuple if name == "Size" else lambda *parts: ":".join(map(str, parts))
        return super().find_class(module, name)


def fingerprints(names: Sequence[str], values: Sequence[Any]) -> dict[str, bytes]:
    """The state of each argument that is not an array, to tell later whether a call changed it."""
    states = {}
    for name, value in zip(names, values, strict=True):
        if not isinstance(value, int | float | str | bytes) and not hasattr(value, "dtype"):
            with contextlib.suppress(Exception):
                _StatePickler(file := io.BytesIO()).dump(value)
                states[name] = file.getvalue()
    return states


class _StatePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Arrays and code count by their identity, and a closure by its variables."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # Without the memo, equal values give equal bytes.

    def persistent_id(self, value: Any) -> object:
        if isinstance(value, types.FunctionType):
            cells = (cell.cell_contents for cell in value.__closure__ or ())
            return id(value), [id(each) if callable(each) else each for each in cells]
        return id(value) if isinstance(value, type | types.ModuleType) or hasattr(value, "dtype") else None
