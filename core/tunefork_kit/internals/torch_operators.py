"""Reads the operators made with `torch.library.custom_op`, and registers them again in another process."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Collection, Mapping
from typing import Any

_HOME = "torch._library.custom_ops"
_RULES = ("_abstract_fn", "_setup_context_fn", "_backward_fn", "_disabled_kernel")


def is_operator(value: object) -> bool:
    return type(value) is getattr(sys.modules.get(_HOME), "CustomOpDef", None)


def named_by(words: Collection[str]) -> list[Any]:
    """The operators that code with these words may reach, as `torch.ops.namespace.name`."""
    defined = list(getattr(sys.modules.get(_HOME), "OPDEFS", {}).values())
    return [each for each in defined if each._name in words and each._namespace in words]


def reduce(operator: Any) -> tuple[Any, ...]:
    """Its kernels follow as its state, since they may call it."""
    kernels = {
        device: inspect.getclosurevars(inspect.unwrap(wrapper)).nonlocals["fn"]
        for device, wrapper in operator._backend_fns.items()
    }
    casts = {
        "cpu": getattr(operator, "_autocast_cpu_dtype", None),
        "cuda": getattr(operator, "_autocast_cuda_dtype", None),
        **getattr(operator, "_autocast_dtype", {}),
    }
    state = {
        "kernels": kernels,
        "casts": {device: dtype for device, dtype in casts.items() if dtype is not None},
        "vmap": operator._vmap_fn,
        "rules": {name: getattr(operator, name) for name in _RULES},
    }
    tags = [tag.name for tag in operator._tags or ()]
    parts = operator._namespace, operator._name, operator._schema, operator._init_fn, tags
    return _define, parts, state, None, None, _register


def _define(namespace: str, name: str, schema: str, fn: Any, tags: list[str]) -> Any:
    import torch

    home = sys.modules[_HOME]
    # An installed package defines its operators as it is imported.
    present = home.OPDEFS.get(f"{namespace}::{name}")
    return present or home.CustomOpDef(namespace, name, schema, fn, [getattr(torch.Tag, tag) for tag in tags])


def _register(operator: Any, state: Mapping[str, Any]) -> None:
    if operator._backend_fns:
        return
    vars(operator).update(state["rules"])
    for device, kernel in state["kernels"].items():
        operator.register_kernel(device, kernel)
    for device, dtype in state["casts"].items():
        operator.register_autocast(device, dtype)
    if state["vmap"] is not None:
        operator.register_vmap(state["vmap"])
