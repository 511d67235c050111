"""Calls that really occurred, noted in `record` mode and rebuilt to be tuned later."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs

from .._adapters import Adapter
from .._errors import TuneforkError, describe, warn_once
from .._registry import installed
from . import _files
from ._shelves import CALL, Shelf

if TYPE_CHECKING:
    from .._plan import Plan

_MAX_DEPTH = 8
_CONTAINERS = {"tuple": tuple, "list": list}


@attrs.frozen
class NotedCall:
    module: str
    arguments: Any
    grid: Any

    @classmethod
    def from_json(cls, data: Any) -> NotedCall:
        return cls(str(data["module"]), data["arguments"], data["grid"])

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False)

    @classmethod
    def of(cls, shelf: Shelf) -> NotedCall | None:
        return _files.read(shelf.folder / CALL, cls.from_json)

    def rebuild(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        adapters = installed(Adapter)
        made: dict[int, Any] = {}

        def value_of(data: Any, depth: int) -> Any:
            if depth > _MAX_DEPTH:
                raise TuneforkError(f"an argument is nested over {_MAX_DEPTH} deep")
            if not isinstance(data, dict):
                return data
            if "same" in data:
                return made[data["same"]]
            if (kind := data["kind"]) == "float":
                return float(data["value"])
            if kind == "dict":
                return {name: value_of(item, depth + 1) for name, item in data["value"].items()}
            if kind in _CONTAINERS:
                return _CONTAINERS[kind](value_of(item, depth + 1) for item in data["value"])
            made[data["id"]] = adapters[data["adapter"]].rebuild(data["value"], lambda each: value_of(each, depth + 1))
            return made[data["id"]]

        args, kwargs = value_of(self.arguments, 0)
        return tuple(args), dict(kwargs)


def note_call(plan: Plan, note_grid: Callable[[], Any]) -> None:
    """Keep the first call of each key. One that cannot be noted costs a warning."""
    problem = plan.advice.problem
    try:
        if plan.memory is None:
            raise TuneforkError("no store is in use")
        if NotedCall.of(plan.memory.shelf) is None:
            if plan.capturing:
                raise TuneforkError("reading its tensors would break the graph capture")
            data = {
                "module": getattr(problem.adapter.unwrap(problem.fn), "__module__", ""),
                "arguments": _note((problem.args, dict(problem.kwargs))),
                "grid": note_grid(),
            }
            plan.memory.shelf.write(CALL, data, NotedCall.from_json)
    except Exception as error:
        warn_once(f"a call of {problem.name} was not recorded: {describe(error)}")


def _note(arguments: object) -> Any:
    adapters = installed(Adapter)
    seen: dict[int, tuple[int, object]] = {}

    def data_of(value: Any, depth: int) -> Any:
        kind = type(value)
        if depth > _MAX_DEPTH:
            raise TuneforkError(f"an argument is nested over {_MAX_DEPTH} deep")
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is float:
            return {"kind": "float", "value": repr(value)}
        if kind in (tuple, list):
            return {"kind": kind.__name__, "value": [data_of(item, depth + 1) for item in value]}
        if kind is dict and all(type(name) is str for name in value):
            return {"kind": "dict", "value": {name: data_of(item, depth + 1) for name, item in value.items()}}
        if id(value) in seen:
            return {"same": seen[id(value)][0]}
        for name, adapter in adapters.items():
            if (data := adapter.note(value, lambda each: data_of(each, depth + 1))) is not None:
                seen[id(value)] = (len(seen), value)
                return {"kind": "object", "adapter": name, "id": len(seen) - 1, "value": data}
        raise TuneforkError(f"an argument of type {kind.__name__} cannot be described in a file")

    return data_of(arguments, 0)
