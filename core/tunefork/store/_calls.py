"""Calls that really occurred, noted in `record` mode and rebuilt to be tuned later."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from .._adapters import Adapter
from .._errors import TuneforkError, describe, warn_once
from .._identity import short_hash
from .._registry import installed
from . import _files
from ._shelves import CALL, Shelf
from ._texts import UnknownText, stand_in, texts_in

if TYPE_CHECKING:
    from .._plan import Plan
    from .._problem import Problem

_MAX_DEPTH = 8
_MAX_TEXT = 16 << 20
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
            if depth > _MAX_DEPTH:
                raise TuneforkError(f"an argument is nested over {_MAX_DEPTH} deep")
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
                "arguments": _note(problem, plan.legible, plan.memory.shelf.key.call),
                "grid": note_grid(),
            }
            plan.memory.shelf.write(CALL, data, NotedCall.from_json)
    except Exception as error:
        warn_once(f"a call of {problem.name} was not recorded: {describe(error)}")


def _note(problem: Problem, legible: Collection[str], key: Collection[str]) -> Any:
    """The pair of args and kwargs as JSON data. Only the `legible` arguments keep their text."""
    adapters = installed(Adapter)
    seen: dict[int, tuple[int, object]] = {}

    def data_of(value: Any, depth: int, argument: str | None) -> Any:
        """`argument` names the one that `value` is part of, or is None if text may be kept."""
        kind = type(value)
        if depth > _MAX_DEPTH:
            raise TuneforkError(f"an argument is nested over {_MAX_DEPTH} deep")
        if kind is str and argument is not None:
            about = {"argument": argument, "in_key": argument in key}
            return {"kind": "text", "digest": short_hash(value), "length": len(value), **about}
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is float:
            return {"kind": "float", "value": repr(value)}
        inner = functools.partial(data_of, depth=depth + 1, argument=argument)
        if kind in (tuple, list):
            return {"kind": kind.__name__, "value": list(map(inner, value))}
        if kind is dict and all(type(name) is str for name in value):
            if argument is None:
                return {"kind": "dict", "value": {name: inner(item) for name, item in value.items()}}
            return {"kind": "items", "value": [[inner(name), inner(item)] for name, item in value.items()]}
        if id(value) in seen:
            return {"same": seen[id(value)][0]}
        for name, adapter in adapters.items():
            # The text in an adapter's own objects, such as a constexpr or a descriptor, is part of the code.
            if (data := adapter.note(value, functools.partial(inner, argument=None))) is not None:
                seen[id(value)] = (len(seen), value)
                return {"kind": "object", "adapter": name, "id": len(seen) - 1, "value": data}
        raise TuneforkError(f"an argument of type {kind.__name__} cannot be described in a file")

    def noted(name: str, value: Any) -> Any:
        return data_of(value, 2, None if name in legible else name)

    args = [noted(name, value) for name, value in zip(problem.arguments, problem.args, strict=False)]
    kwargs = {name: noted(name, value) for name, value in problem.kwargs.items()}
    return {"kind": "tuple", "value": [{"kind": "tuple", "value": args}, {"kind": "dict", "value": kwargs}]}
