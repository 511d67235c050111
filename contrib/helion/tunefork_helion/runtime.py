"""Runs generated code in a worker that has torch: the whole host function, or for the interpreter its launch alone."""

from __future__ import annotations

import ast
import copy
import functools
import hashlib
import importlib
import linecache
import os
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest import mock

import attrs

from tunefork import Device, Launch, Runtime, kit

Globals = Mapping[str, Mapping[str, Any]]
"""What generated code reads of the user's modules: by the name that it gives a module, the values by their names."""


@attrs.frozen(kw_only=True)
class SourceLaunch(Launch):
    """A config's generated code. With a grid, `entry` names a Triton kernel in it, and otherwise the host function."""

    source: str
    entry: str


class SourceRuntime(Runtime):
    """Its `fn` is the `Globals` of the code, as a worker does not import the user's modules."""

    def __init__(self, fn: Globals, device: Device) -> None:
        super().__init__(_with_own_tensors(fn), device)
        self._modules: dict[str, types.ModuleType] = {}

    @classmethod
    def preload(cls) -> None:
        # A process that has asked the driver about its cards cannot fork a worker that uses one.
        with mock.patch.dict(os.environ, PYTORCH_NVML_BASED_CUDA_CHECK="1"):
            importlib.import_module("helion")

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Callable[[], Any]:
        assert isinstance(launch, SourceLaunch)
        if launch.source not in self._modules:
            self._modules[launch.source] = self._load(launch.source)
        entry = getattr(self._modules[launch.source], launch.entry)
        if launch.grid is None:
            return functools.partial(entry, *args, **kwargs)

        def launch_kernel() -> None:
            entry[launch.grid](*args, **kwargs)

        return launch_kernel

    def _load(self, source: str) -> types.ModuleType:
        module = types.ModuleType(f"helion_generated_{hashlib.sha256(source.encode()).hexdigest()[:16]}")
        path = module.__file__ = f"{module.__name__}.py"
        linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)  # Triton reads it there.
        sys.modules[module.__name__] = module
        vars(module).update({alias: types.SimpleNamespace(**values) for alias, values in self.fn.items()})
        tree = ast.parse(source)
        tree.body = [
            each for each in tree.body if not (isinstance(each, ast.Import) and each.names[0].asname in self.fn)
        ]
        exec(compile(tree, path, "exec"), vars(module))
        return module


def _with_own_tensors(found: Globals) -> Globals:
    """A kernel may write to a global tensor, and the one that arrives here may share the program's memory."""
    detached = {id(each): each.detach() for each in kit.find_arrays([found]) if hasattr(each, "detach")}
    copies = copy.deepcopy(detached)  # All at once, so that views of one storage stay so.

    def own(value: Any) -> Any:
        return copy.deepcopy(value, dict(copies)) if any(True for _ in kit.find_arrays([value])) else value

    return {alias: {name: own(value) for name, value in values.items()} for alias, values in found.items()}


def globals_read(source: str, modules: Mapping[str, types.ModuleType]) -> Globals:
    found: dict[str, dict[str, Any]] = {alias: {} for alias in modules}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in modules:
            found[node.value.id][node.attr] = getattr(modules[node.value.id], node.attr)
    return found
