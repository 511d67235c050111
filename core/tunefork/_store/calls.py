"""A recorded call: the arguments of a real call, stored by the mode `record` and rebuilt later for tuning."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from .._errors import TuneforkError, warn_once
from .._model.problem import Adapter
from .._plugins.registry import installed
from . import files
from .folders import CALL, KeyFolder
from .texts import UnknownText, stand_in, texts_in

MAX_DEPTH = 8
_MAX_TEXT = 16 << 20
_CONTAINERS = {"tuple": tuple, "list": list}


@attrs.frozen
class RecordedCall:
    """The JSON form of one call's arguments and grid, and the module that defines the function called.

    The mode `record` writes one into a key's folder. `tunefork prepare` and `tunefork check` read it to repeat the
    call.
    """

    module: str
    arguments: Any
    grid: Any
    plain: bool = False
    """Whether it is a launch that has no autotuner."""

    @classmethod
    def from_json(cls, data: Any) -> RecordedCall:
        return cls(str(data["module"]), data["arguments"], data["grid"], data.get("plain") is True)

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False, filter=lambda field, value: field.name != "plain" or value)

    @classmethod
    def of(cls, key_folder: KeyFolder) -> RecordedCall | None:
        """The call recorded in a key's folder, or None if there is none that can be read."""
        return files.read(key_folder.path / CALL, cls.from_json)

    def rebuild(self, scripts: Iterable[Mapping[str, Any]] = ()) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Make the call's args and kwargs again.

        Text is stored only as a digest, so it is looked for in the source of the call's module and of the loaded
        `scripts`.
        """
        module = getattr(sys.modules.get(self.module), "__dict__", {})
        args, kwargs = _Rebuilder([module, *scripts]).value(self.arguments, 0)
        return tuple(args), dict(kwargs)


class _Rebuilder:
    """Turns the JSON of one recorded call back into values. It lives for one `RecordedCall.rebuild`."""

    def __init__(self, namespaces: list[Mapping[str, Any]]) -> None:
        self._namespaces = namespaces
        self._adapters = installed(Adapter)
        self._objects: dict[int, object] = {}
        """The objects made so far, by stored ID, so that one that was passed twice is made once."""

    def value(self, data: Any, depth: int) -> Any:
        """The value that `data` describes. An adapter rebuilds whatever is not a number, a text or a container."""
        if depth > MAX_DEPTH:
            raise TuneforkError(f"an argument is nested over {MAX_DEPTH} deep")
        if not isinstance(data, dict):
            return data
        if "same" in data:
            return self._objects[data["same"]]
        kind = data["kind"]
        if kind == "float":
            return float(data["value"])
        if kind == "text":
            return self._text(data)
        if kind == "items":
            return {self._text(name): self.value(item, depth + 1) for name, item in data["value"]}
        if kind == "dict":
            return {name: self.value(item, depth + 1) for name, item in data["value"].items()}
        if kind in _CONTAINERS:
            return _CONTAINERS[kind](self.value(item, depth + 1) for item in data["value"])
        rebuilt = self._adapters[data["adapter"]].rebuild(data["value"], lambda part: self.value(part, depth + 1))
        self._objects[data["id"]] = rebuilt
        return rebuilt

    @functools.cached_property
    def _source_texts(self) -> dict[str, str]:
        return texts_in(namespace["__file__"] for namespace in self._namespaces if namespace.get("__file__"))

    def _text(self, data: Mapping[str, Any]) -> str:
        """The text with the stored digest. A made-up one stands in for an unknown one, unless that is in the key."""
        if data["digest"] in self._source_texts:
            return self._source_texts[data["digest"]]
        if data["in_key"]:
            raise UnknownText(
                f"the text in its argument {data['argument']} is stored only as a digest: give the file that "
                "spells it out, or name the argument in key= and record it again"
            )
        warn_once(f"the text in the argument {data['argument']} was not recorded, so a made-up one stands in")
        return stand_in(data["digest"], min(data["length"], _MAX_TEXT))
