"""Follows the addresses among a call's arguments to the live tensors, so that those are copied too."""

from __future__ import annotations

import bisect
import gc
import sys
from collections.abc import Callable, Container
from typing import Any

import attrs

from tunefork._errors import Unrepeatable
from tunefork._model.device import Device
from tunefork._model.hardware import Hardware
from tunefork._model.problem import Problem

from .addresses import are_two_counts, find_addresses
from .layout import Address, describe_array


@attrs.frozen
class Reach:
    """The memory that a call can get at through addresses."""

    tensors: dict[str, Any] = attrs.Factory(dict)
    """Each storage that an address points into, as a flat tensor, under a name for messages."""
    numbers: set[int] = attrs.Factory(set)
    """The addresses that are passed as numbers."""
    words: dict[int, int] = attrs.Factory(dict)
    """The addresses that tensors hold, by the address of the word that holds each."""


def follow(problem: Problem, makes_pointers: bool, hardware: type[Hardware], thorough: bool) -> Reach:
    """Raises `Unrepeatable` if the code can write memory that belongs to no tensor.

    Code can make pointers in ways that do not show. So before it runs in this process, or once it has strayed, the
    search is `thorough`: every number counts that points into a live tensor.
    """
    reach, live = Reach(), None
    todo, seen = list(problem.arguments.items()), set()
    for name, value in todo:
        for address, word in find_addresses(value, makes_pointers or thorough):
            live = live or _LiveTensors(problem.device, hardware)
            if (tensor := live.around(address)) is None:
                if makes_pointers and not are_two_counts(value, address):
                    raise Unrepeatable(f"{name} holds an address of memory that is no tensor's, and cannot be copied")
                continue  # Most likely it is just a large number. If not, it means nothing in a worker.
            if word is None:
                reach.numbers.add(address)
            else:
                reach.words[word] = address
            if tensor.data_ptr() not in seen:
                seen.add(tensor.data_ptr())
                reach.tensors[label := f"tensor {len(seen)} behind {name}"] = tensor
                todo.append((label, tensor))
    if reach.words and not (makes_pointers or thorough):  # With a table, candidates run in this process.
        return follow(problem, makes_pointers, hardware, thorough=True)
    return reach


def marked(value: Any, addresses: Container[int]) -> Any:
    """Arguments in which these numbers are `Address`es, and so travel as places in the copies."""
    if type(value) is int:
        return Address(value) if value in addresses else value
    if type(value) is dict:
        return {key: marked(item, addresses) for key, item in value.items()}
    if type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_fields")):
        make: Callable[[Any], Any] = getattr(type(value), "_make", type(value))
        return make(marked(item, addresses) for item in value)
    return value


class _LiveTensors:
    """The program's storages that the device can reach."""

    def __init__(self, device: Device, hardware: type[Hardware]) -> None:
        self._device, self._hardware = device, hardware
        self._tensors: dict[int, Any] = {}
        if (torch := sys.modules.get("torch")) is not None:
            for each in gc.get_objects():
                if issubclass(type(each), torch.Tensor) and _has_memory(each, device.place):
                    start = each.untyped_storage().data_ptr()
                    if start not in self._tensors or each.is_floating_point():
                        self._tensors[start] = each
        self._starts = sorted(self._tensors)
        self._flat: dict[int, Any] = {}

    def around(self, address: int) -> Any:
        """The whole storage that an address points into or just past, or None."""
        if (before := bisect.bisect_right(self._starts, address)) > 0:
            tensor = self._tensors[start := self._starts[before - 1]]
            if address <= start + tensor.untyped_storage().nbytes():
                if start not in self._flat:
                    empty = sys.modules["torch"].empty(0, dtype=tensor.dtype, device=tensor.device)
                    self._flat[start] = empty.set_(tensor.untyped_storage())
                return self._flat[start]
        return self._allocation_around(address)

    def _allocation_around(self, address: int) -> Any:
        """The collector lists no tensor that only C++ holds, or that a server has frozen. The allocator knows them."""
        if self._device.kind != "cuda":
            return None
        for segment in sys.modules["torch"].cuda.memory_snapshot():
            start = segment["address"]
            for block in segment["blocks"] if segment["device"] == self._device.index else ():
                if start <= address < start + block["size"] and block["state"] == "active_allocated":
                    self._starts.insert(bisect.bisect(self._starts, start), start)
                    self._tensors[start] = self._hardware(self._device, True).tensor(start, block["size"])
                    return self.around(address)
                start += block["size"]
        return None


def _has_memory(tensor: Any, place: str) -> bool:
    try:
        return describe_array(tensor, place, True) is not None
    except RuntimeError:  # It is a wrapper that a transform such as vmap has made.
        return False
