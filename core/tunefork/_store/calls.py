"""Calls that really occurred, noted in `record` mode and rebuilt to be tuned later."""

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
    module: str
    arguments: Any
    grid: Any

    @classmethod
    def from_json(cls, data: Any) -> RecordedCall:
        return cls(str(data["module"]), data["arguments"], data["grid"])

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False)

    @classmethod
    def of(cls, key_folder: KeyFolder) -> RecordedCall | None:
        return files.read(key_folder.path / CALL, cls.from_json)

    def rebuild(self, scripts: Iterable[Mapping[str, Any]] = ()) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The call's args and kwargs. Text is looked for in the source of its module and of the loaded `scripts`."""
        adapters = installed(Adapter)
        made: dict[int, Any] = {}
        namespaces = [getattr(sys.modules.get(self.module), "__dict__", {}), *scripts]
        texts = functools.cache(lambda: texts_in(each["__file__"] for each in namespaces if each.get("__file__")))

        def text_of(data: Any) -> str:
            if data["digest"] in texts():
                return texts()[data["digest"]]
            if data["in_key"]:
                raise UnknownText(
                    f"the text in its argument {data['argument']} is stored only as a digest: give the file that "
                    "spells it out, or name the argument in key= and record it again"
                )
            warn_once(f"the text in the argument {data['argument']} was not recorded, so a made-up one stands in")
            return stand_in(data["digest"], min(data["length"], _MAX_TEXT))

        def value_of(data: Any, depth: int) -> Any:
            if depth > MAX_DEPTH:
                raise TuneforkError(f"an argument is nested over {MAX_DEPTH} deep")
            if not isinstance(data, dict):
                return data
            if "same" in data:
                return made[data["same"]]
            if (kind := data["kind"]) == "float":
                return float(data["value"])
            if kind == "text":
                return text_of(data)
            if kind == "items":
                return {text_of(name): value_of(item, depth + 1) for name, item in data["value"]}
            if kind == "dict":
                return {name: value_of(item, depth + 1) for name, item in data["value"].items()}
            if kind in _CONTAINERS:
                return _CONTAINERS[kind](value_of(item, depth + 1) for item in data["value"])
            made[data["id"]] = adapters[data["adapter"]].rebuild(data["value"], lambda each: value_of(each, depth + 1))
            return made[data["id"]]

        args, kwargs = value_of(self.arguments, 0)
        return tuple(args), dict(kwargs)
