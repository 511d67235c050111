"""Triton's arguments and grids as JSON data, for `record` mode."""

from __future__ import annotations

import json
import operator
from collections.abc import Callable, Mapping
from typing import Any

import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from tunefork import TuneforkError
from tunefork.kit import Call

from .configs import listed
from .internals import autotuner, jit


def note(value: object, inner: Callable[[Any], Any]) -> Any:
    if type(value) is tl.dtype:
        return {"dtype": str(value)}
    if isinstance(value, tl.constexpr):
        return {"constexpr": inner(value.value)}
    if type(value) is TensorDescriptor:
        fields = {name: list(item) if isinstance(item, tuple) else item for name, item in vars(value).items()}
        return {"descriptor": inner(fields)}
    return None


def rebuild(data: Any, inner: Callable[[Any], Any]) -> Any:
    if "dtype" in data:
        return tl.dtype(data["dtype"])
    return (
        tl.constexpr(inner(data["constexpr"])) if "constexpr" in data else TensorDescriptor(**inner(data["descriptor"]))
    )


def note_grid(call: Call) -> Any:
    """A grid function cannot be stored, so its values are: one for each combination of the tunables that it reads."""
    if not callable(call.grid):
        return {"by": [], "grids": {"[]": list(map(operator.index, call.grid))}}
    kernel, rules = autotuner.layers(call.fn)[-1], autotuner.rules(call.fn)
    named = {**autotuner.defaults(kernel), **dict(zip(call.fn.arg_names, call.args, strict=False)), **call.kwargs}
    read: set[str] = set()
    rows = []
    for config in [*listed(call.space), *filter(None, [call.default])]:
        meta = jit.Watched({**named, **config}, read)
        for name, rule in rules:
            meta[name] = rule(meta)
        rows.append((config, list(map(operator.index, call.grid(meta)))))
    tunables = [name for name in call.space.tunables if name in call.fn.arg_names]
    # A function that unpacks its argument reads it unseen.
    for by in ([name for name in tunables if name in read], tunables):
        grids = {_row(by, config): grid for config, grid in rows}
        if all(grids[_row(by, config)] == grid for config, grid in rows):
            return {"by": by, "grids": grids}
    raise TuneforkError("its grid does not follow from its tunables")


def rebuild_grid(data: Any) -> Callable[[Mapping[str, Any]], tuple[int, ...]]:
    def grid(meta: Mapping[str, Any]) -> tuple[int, ...]:
        if (row := _row(data["by"], meta)) not in data["grids"]:
            raise TuneforkError("the recorded call has no grid for this config: record it again")
        return tuple(data["grids"][row])

    return grid


def _row(names: list[str], config: Mapping[str, Any]) -> str:
    return json.dumps(
        [config.get(name) for name in names], default=lambda value: getattr(value, "__name__", str(value))
    )
