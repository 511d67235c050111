"""What identifies a tuning problem in the store, and how far apart two of them are."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from .._identity import digest, is_array, short_hash

_MAX_TEXT = 200
_MAX_ITEMS = 64
_MAX_DEPTH = 8


@attrs.frozen
class Opaque:
    """Stands for a value that JSON cannot hold: a label for people, and a digest."""

    text: str

    def __str__(self) -> str:
        return self.text.rpartition("#")[0]


def portable(value: Any, depth: int = 0) -> Any:
    """A hashable form of `value` that JSON keeps whole. Raises `Unidentifiable`."""
    kind = type(value)
    if kind.__module__ == "numpy" and getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
        kind = type(value)
    if (
        value is None
        or kind in (bool, Opaque)
        or (kind is int and value.bit_length() <= 128)
        or (kind is float and math.isfinite(value))
        or (kind is str and len(value) <= _MAX_TEXT)
    ):
        return value
    if (kind is tuple or kind.__name__ == "Size") and len(value) <= _MAX_ITEMS and depth < _MAX_DEPTH:
        return tuple(portable(item, depth + 1) for item in value)
    named = kind.__name__ in ("dtype", "device", "float") or hasattr(kind, "__members__")
    label = str(value) if named else getattr(value, "__name__", kind.__name__)
    return Opaque(f"{str(label)[:_MAX_TEXT]}#{digest(value)}")


def to_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: to_json(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return list(map(to_json, value))
    return {"object": value.text} if isinstance(value, Opaque) else value


def values_from_json(data: Any) -> dict[str, Any]:
    def read(value: Any, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError(f"a value is nested over {_MAX_DEPTH} deep")
        if isinstance(value, list):
            return tuple(read(item, depth + 1) for item in value)
        return Opaque(str(value["object"])) if isinstance(value, dict) else value

    return {name: read(value, 0) for name, value in data.items()}


def call_key(values: Mapping[str, Any]) -> dict[str, Any]:
    """Named values in portable form. An array gives its shape, its dtype, and its strides unless it is contiguous."""
    return {part: portable(item) for name, value in values.items() for part, item in _parts(str(name), value, 0)}


def _parts(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if is_array(value) and not (type(value).__module__ == "numpy" and value.shape == ()):
        yield f"{name}.shape", tuple(value.shape)
        yield f"{name}.dtype", str(value.dtype).removeprefix("torch.")
        if str(getattr(value, "layout", "")) == "torch.strided" and not value.is_contiguous():
            yield f"{name}.strides", value.stride()
        elif hasattr(value, "flags") and not value.flags.c_contiguous:
            yield f"{name}.strides", value.strides
    elif type(value) in (tuple, list) and depth < _MAX_DEPTH and len(value) <= _MAX_ITEMS and any(map(is_array, value)):
        for index, item in enumerate(value):
            yield from _parts(f"{name}[{index}]", item, depth + 1)
    else:
        yield name, value


@attrs.frozen
class Key:
    kernel: str
    source: str
    device: str
    toolchain: str
    call: Mapping[str, Any]

    @property
    def edition(self) -> str:
        """Equal for all calls of one version of a kernel, on one model of device, with one toolchain."""
        return short_hash(json.dumps([self.kernel, self.source, self.device, self.toolchain]))

    @property
    def id(self) -> str:
        return short_hash(json.dumps([self.edition, to_json(self.call)], sort_keys=True))

    def to_json(self) -> dict[str, Any]:
        return {**attrs.asdict(self, recurse=False), "call": to_json(self.call)}

    @classmethod
    def from_json(cls, data: Any) -> Key:
        kernel, source, device, toolchain = (str(data[name]) for name in ("kernel", "source", "device", "toolchain"))
        return cls(kernel, source, device, toolchain, values_from_json(data["call"]))


def spell(call: Mapping[str, Any]) -> str:
    """A call key in short. Its dtypes are summed up, as a kernel may have dozens."""
    parts = [f"{name}={_spell(value)}" for name, value in call.items() if name.rpartition(".")[2] != "dtype"]
    dtypes = dict.fromkeys(str(value) for name, value in call.items() if name.rpartition(".")[2] == "dtype")
    return " ".join(filter(None, [",".join(parts), "/".join(dtypes)])) or "any call"


def _spell(value: Any) -> str:
    return "x".join(map(_spell, value)) or "()" if isinstance(value, tuple) else str(value)


def differences(wanted: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    def shown(call: Mapping[str, Any], name: str) -> str:
        return "absent" if name not in call else getattr(call[name], "text", None) or _spell(call[name])

    names = (name for name in {**wanted, **other} if shown(wanted, name) != shown(other, name))
    return [f"{name} is {shown(wanted, name)}, not {shown(other, name)}" for name in names]


def distance(first: Mapping[str, Any], second: Mapping[str, Any]) -> float:
    """The doublings between the sizes of two calls, summed. Infinite if they differ in more than sizes."""
    if first.keys() != second.keys():
        return math.inf
    return sum(_doublings(first[name], second[name]) for name in sorted(first))


def _doublings(first: Any, second: Any) -> float:
    if type(first) is type(second) is tuple and len(first) == len(second):
        return sum(map(_doublings, first, second))
    if type(first) is type(second) is int and min(first, second) >= 0:
        return abs(math.log2(max(first, 0.5)) - math.log2(max(second, 0.5)))
    return 0.0 if type(first) is type(second) and first == second else math.inf
