"""Mode `record`: writes down a real call, so that `tunefork prepare` can make it again."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection
from typing import Any

from .._errors import TuneforkError, describe, warn_once
from .._model.problem import Adapter, Problem
from .._plugins.registry import installed
from .._run.plan import Plan
from .._store.calls import MAX_DEPTH, RecordedCall
from .._store.folders import CALL
from .._text import short_hash


def record_call(plan: Plan, grid_data: Callable[[], Any]) -> None:
    """Keep the first call of each key. One that cannot be recorded costs a warning."""
    problem = plan.problem
    try:
        if plan.stored_search is None:
            raise TuneforkError("no store is in use")
        if RecordedCall.of(plan.stored_search.key_folder) is None:
            if plan.capturing:
                raise TuneforkError("reading its tensors would break the graph capture")
            key_folder = plan.stored_search.key_folder
            call = RecordedCall(
                module=getattr(problem.adapter.unwrap(problem.fn), "__module__", ""),
                arguments=_arguments_data(problem, plan.legible, key_folder.key.call),
                grid=grid_data(),
                plain=problem.as_written,
            )
            key_folder.write(CALL, call.to_json(), RecordedCall.from_json)
    except Exception as error:
        warn_once(f"a call of {problem.name} was not recorded: {describe(error)}")


def _arguments_data(problem: Problem, legible: Collection[str], key: Collection[str]) -> Any:
    """The pair of args and kwargs as JSON data. Only the `legible` arguments keep their text."""
    adapters = installed(Adapter)
    seen: dict[int, tuple[int, object]] = {}

    def data_of(value: Any, depth: int, argument: str | None) -> Any:
        """`argument` names the one that `value` is part of, or is None if text may be kept."""
        kind = type(value)
        if depth > MAX_DEPTH:
            raise TuneforkError(f"an argument is nested over {MAX_DEPTH} deep")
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

    def argument_data(name: str, value: Any) -> Any:
        return data_of(value, 2, None if name in legible else name)

    args = [argument_data(name, value) for name, value in zip(problem.arguments, problem.args, strict=False)]
    kwargs = {name: argument_data(name, value) for name, value in problem.kwargs.items()}
    return {"kind": "tuple", "value": [{"kind": "tuple", "value": args}, {"kind": "dict", "value": kwargs}]}
