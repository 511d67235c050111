"""Converts `triton.Config`s and Triton's keys from and to the form that they have in JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tunefork import Config

from .. import reading

OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "ir_override")


def split(config: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The kernel's arguments, and the compiler's options."""
    kwargs = {name: value for name, value in config.items() if name not in OPTIONS}
    return kwargs, {name: config[name] for name in OPTIONS if name in config}


def read_config(data: Any) -> Config:
    fields = reading.mapping(data, "a config")
    # `ir_override` names a file on another machine.
    options = {name: reading.whole(fields[name], name) for name in OPTIONS[:-1] if fields.get(name) is not None}
    return reading.config({**reading.mapping(fields.get("kwargs"), "kwargs"), **options}, "a config")


def read_key(data: Any) -> list[Any]:
    values = (reading.frozen(value, "a key's value") for value in reading.sequence(data, "a key"))
    return [value.removeprefix("torch.") if isinstance(value, str) else value for value in values]
