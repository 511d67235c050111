"""What identifies a tuning problem in the store, and how far apart two of them are."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import attrs

from .._model.arrays import is_array
from .._text import short_hash
from .digest import digest

OF_EDITION = ("kernel", "source", "device", "toolchain")
_MAX_TEXT = 200
_MAX_ITEMS = 64
_MAX_DEPTH = 8
_ROUGH_SIZE = re.compile(r"about (\d+)#")
_ID = re.compile(r"[0-9a-f]{16}")
# Groups of what `_numpy_kinds` yields. The letters are NumPy's: float, complex, two of time, then int, uint and bool.
_MAYBE_ELEMENTS = {"array", "f", "c", "m", "M"}
_INTEGERS = {"i", "u", "b"}


@attrs.frozen
class Opaque:
    """Stands in a key or a config for a value that JSON cannot hold, or that must not be written down.

    Its text is `label#digest`: the label is for people, and the digest tells values apart.
    """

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


def concealed(value: Any, *, numbers: bool = False) -> Any:
    """A portable value with a digest in place of each text, and with `numbers`, of each number too."""
    if type(value) is tuple:
        return tuple(concealed(item, numbers=numbers) for item in value)
    if type(value) is str:
        return _digest_of("text", value)
    if numbers and value is not None and not (isinstance(value, Opaque) and value.text.startswith("value:")):
        return _digest_of("value", repr(value))
    return value


def _roughly(value: object) -> object:
    """A portable value with a digest in place of each integer. Beside it stands a power of two, for `distance`."""
    if type(value) is tuple:
        return tuple(map(_roughly, value))
    if type(value) is int and value >= 0:
        return Opaque(f"about {2 ** round(math.log2(max(value, 1)))}#{short_hash(repr(value))}")
    return concealed(value, numbers=not isinstance(value, Opaque))


def _digest_of(kind: str, text: str) -> Opaque:
    hashed = short_hash(text)
    return Opaque(f"{kind}:{hashed[:8]}#{hashed}")


def to_json(value: Any) -> Any:
    """A portable value, or a mapping of such values, in the form that `json.dumps` takes."""
    if isinstance(value, Mapping):
        return {name: to_json(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return list(map(to_json, value))
    return {"object": value.text} if isinstance(value, Opaque) else value


def values_from_json(data: Any) -> dict[str, Any]:
    """The named portable values that `to_json` wrote."""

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
    """The named parts that one argument adds to a call's key."""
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
    """What identifies one tuning problem in the store: an edition of a kernel, and one call of it.

    A key is made for each search or lookup, and is stored with every record. `source` is a digest of the kernel's code,
    and `call` holds the call's sizes and types as portable values.
    """

    kernel: str
    source: str
    device: str
    toolchain: str
    call: Mapping[str, Any]
    _id: str | None = attrs.field(default=None, validator=attrs.validators.optional(attrs.validators.matches_re(_ID)))
    """The ID, where `call` has digests in place of values that it was made from."""

    @property
    def edition(self) -> str:
        """A hash that all calls of one version of a kernel share, on one model of device and with one toolchain."""
        return short_hash(json.dumps([self.kernel, self.source, self.device, self.toolchain]))

    @property
    def id(self) -> str:
        """A hash of the edition and the call, which names the key's folder."""
        return self._id or short_hash(json.dumps([self.edition, to_json(self.call)], sort_keys=True))

    @property
    def has_digests(self) -> bool:
        """Whether `concealing` replaced any of the call's values with a digest."""
        return self._id is not None

    def concealing(self, arguments: Mapping[str, Any], legible: Collection[str], dtype: str | None) -> Key:
        """The key as it may be written down. It keeps its ID, so it finds a record whether that has digests or not.

        The value of a 0-d array or a NumPy float becomes a digest, as it may be an array's element. So do text and
        NumPy's integers, but for dtypes and the `legible` arguments.
        """
        call = dict(self.call)
        for part, value in self.call.items():
            if part.endswith((".shape", ".strides", ".dtype")) or (part, value) == ("dtype", dtype):
                continue
            name = next((name for name in arguments if f"{part}[".startswith(f"{name}[")), part)
            kinds = set(_numpy_kinds(arguments.get(name), 0))
            if kinds & _MAYBE_ELEMENTS:
                call[part] = concealed(value, numbers=True)
            elif name not in legible:
                call[part] = _roughly(value) if kinds & _INTEGERS else concealed(value)
        return self if call == self.call else attrs.evolve(self, call=call, id=self.id)

    def to_json(self) -> dict[str, Any]:
        data = {**{name: getattr(self, name) for name in OF_EDITION}, "call": to_json(self.call)}
        return {**data, "id": self.id} if self.has_digests else data

    @classmethod
    def from_json(cls, data: Any) -> Key:
        kernel, source, device, toolchain = (str(data[name]) for name in OF_EDITION)
        return cls(kernel, source, device, toolchain, values_from_json(data["call"]), data.get("id"))


def _numpy_kinds(value: Any, depth: int) -> Iterator[str]:
    """The `dtype.kind` of each NumPy scalar in a value, and "array" for each 0-d array."""
    if isinstance(value, tuple | list):
        if depth < _MAX_DEPTH and len(value) <= _MAX_ITEMS:
            for item in value:
                yield from _numpy_kinds(item, depth + 1)
    elif type(value).__module__ == "numpy" and getattr(value, "shape", None) == () and hasattr(value, "item"):
        yield "array" if type(value).__name__ == "ndarray" else value.dtype.kind


def spell(call: Mapping[str, Any]) -> str:
    """A call's key as one short line. Each dtype is named once, as a kernel may have dozens of arrays."""
    parts = [f"{name}={_spell(value)}" for name, value in call.items() if name.rpartition(".")[2] != "dtype"]
    dtypes = dict.fromkeys(str(value) for name, value in call.items() if name.rpartition(".")[2] == "dtype")
    return " ".join(filter(None, [",".join(parts), "/".join(dtypes)])) or "any call"


def _spell(value: object) -> str:
    if isinstance(value, tuple):
        return "x".join(map(_spell, value)) or "()"
    return str(value)


def differences(wanted: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """A phrase for each part in which two calls' keys differ, such as "n is 512, not 1024"."""

    def shown(call: Mapping[str, Any], name: str) -> str:
        if name not in call:
            return "absent"
        return getattr(call[name], "text", None) or _spell(call[name])

    alike = {name for name in wanted.keys() & other.keys() if _conceals(wanted[name], other[name])}
    names = (name for name in {**wanted, **other} if name not in alike and shown(wanted, name) != shown(other, name))
    return [f"{name} is {shown(wanted, name)}, not {shown(other, name)}" for name in names]


def distance(first: Mapping[str, Any], second: Mapping[str, Any]) -> float:
    """The doublings between the sizes of two calls, summed. Infinite if they differ in more than sizes."""
    if first.keys() != second.keys():
        return math.inf
    return sum(_doublings(first[name], second[name]) for name in sorted(first))


def _doublings(first: object, second: object) -> float:
    """How often one size must be doubled to reach the other. Other values are equal, or infinitely far apart."""
    if type(first) is type(second) is tuple and len(first) == len(second):
        return sum(map(_doublings, first, second))
    if _conceals(first, second):
        return 0.0
    first, second = _size(first), _size(second)
    if type(first) is type(second) is int and min(first, second) >= 0:
        return abs(math.log2(max(first, 0.5)) - math.log2(max(second, 0.5)))
    return 0.0 if type(first) is type(second) and first == second else math.inf


def _size(value: object) -> object:
    """The power of two that `_roughly` has left of an integer. Any other value stays as it is."""
    found = _ROUGH_SIZE.match(value.text) if isinstance(value, Opaque) else None
    return int(found[1]) if found else value


def _conceals(first: object, second: object) -> bool:
    """Whether one of two different values is the other with digests in it."""
    if first == second or not (isinstance(first, Opaque | tuple) or isinstance(second, Opaque | tuple)):
        return False
    pairs = ((first, second), (second, first))
    return any(other in (concealed(one), concealed(one, numbers=True), _roughly(one)) for one, other in pairs)
