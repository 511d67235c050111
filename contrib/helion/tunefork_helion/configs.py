"""Translates between the fields of a `helion.Config` and tunables, which are the items of its lists.

`block_sizes=[64, 32]` is the two tunables `block_sizes[0]` and `block_sizes[1]`. The translation needs no kernel, so
what is exported from a store is exactly what was checked and timed.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tunefork import Config, UsageError

_ITEM = re.compile(r"(\w+)\[([0-9]{1,4})\]")
# Helion refuses other values for these, unless the kernel is persistent.
_UNLESS_PERSISTENT = {"num_sm_multiplier": 1, "maxnreg": None}


def field_of(tunable: str) -> str:
    return tunable.partition("[")[0]


def from_fields(fields: Mapping[str, Any]) -> Config:
    values: dict[str, Any] = {}
    for field, value in fields.items():
        if isinstance(value, list):
            values.update({f"{field}[{index}]": frozen(item) for index, item in enumerate(value)})
        else:
            values[field] = value
    return Config(values)


def to_fields(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments of `helion.Config`."""
    fields: dict[str, Any] = {}
    lists: dict[str, dict[int, Any]] = {}
    for name, value in config.items():
        if match := _ITEM.fullmatch(name):
            lists.setdefault(match[1], {})[int(match[2])] = _thawed(value)
        else:
            fields[name] = value
    for field, items in lists.items():
        if sorted(items) != list(range(len(items))):
            raise UsageError(f"a config must have every item of {field}, but has only those at {sorted(items)}")
        fields[field] = [items[index] for index in range(len(items))]
    if not str(fields.get("pid_type", "persistent")).startswith("persistent"):
        fields.update({field: value for field, value in _UNLESS_PERSISTENT.items() if field in fields})
    return dict(sorted(fields.items()))


def frozen(value: Any) -> Any:
    """With tuples for lists, as a tunable's value must be hashable."""
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def _thawed(value: Any) -> Any:
    return list(map(_thawed, value)) if isinstance(value, tuple) else value
