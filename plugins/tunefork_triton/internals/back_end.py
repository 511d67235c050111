"""Triton's back end, which turns IR into a binary. It runs in workers, which never see the kernel's Python."""

from __future__ import annotations

import contextlib
import os
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import triton
from triton.compiler import ASTSource, CompiledKernel

from tunefork.kit import in_worker

from . import ir_text


@attrs.frozen
class Unit:
    """One specialisation of a kernel with its launch options: what Triton's cache needs to name its binary."""

    name: str
    digest: str
    """Triton's hash of the kernel's source and constants."""
    language: Any
    first_stage: str
    signature: Mapping[str, Any]
    options: Mapping[str, Any]
    files: tuple[str, Mapping[str, str]] | None = attrs.field(default=None, kw_only=True)
    """If the caller has the binary already: its key in the cache, and its files by name."""
    backend: tuple[str, str] | None = attrs.field(default=None, kw_only=True)
    """The caller's `backend_of`."""


class NotCompiled(LookupError):
    """The binary is not in Triton's cache, and there is no IR to make it from."""


class UnitSource(ASTSource):  # type: ignore[misc]
    """Passes for the caller's kernel, so that Triton files the binary where the caller will look for it."""

    def __init__(self, unit: Unit, ir: bytes | None) -> None:
        self.name, self.language, self.ext = unit.name, unit.language, unit.first_stage
        self.signature = dict(unit.signature)
        self.constants: dict[Any, Any] = {}
        self.fn = types.SimpleNamespace(arg_names=list(unit.signature), launch_metadata=None)
        self._digest, self._ir = unit.digest, ir

    def hash(self) -> str:
        return self._digest

    def make_ir(self, *parts: Any) -> Any:
        if self._ir is None:
            raise NotCompiled(f"{self.name} is not compiled yet")
        return ir_text.read(self._ir, parts[-1])


def compile_unit(unit: Unit, ir: bytes | None, target: Any) -> Any:
    """The compiled kernel, from the cache if it is there."""
    source = UnitSource(unit, ir)
    if unit.files is not None:
        key, files = unit.files
        return CompiledKernel(source, dict(files), key)
    with _named_as_by_caller(unit, target):
        return triton.compile(source, target, dict(unit.options))


def backend_of(target: Any) -> tuple[str, str]:
    """The backend's part of a binary's name in this process, and the variables that choose its assembler."""
    return triton.compiler.make_backend(target).hash(), _assembler_variables()


@contextlib.contextmanager
def _named_as_by_caller(unit: Unit, target: Any) -> Iterator[None]:
    """A process names its binaries after the first ptxas that it asked, also once torch.compile has chosen another.

    On another host with other variables, the binary keeps its true name.
    """
    if unit.backend is None or not in_worker() or unit.backend[1] != _assembler_variables():
        yield
        return
    kind, name = type(triton.compiler.make_backend(target)), unit.backend[0]
    own, kind.hash = kind.hash, lambda self: name
    try:
        yield
    finally:
        kind.hash = own


def _assembler_variables() -> str:
    return repr([os.environ.get(name) for name in ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH")])


def files_of(compiled: Any, name: str) -> dict[str, str]:
    """The paths of a compiled kernel's files in Triton's cache, by their names."""
    group = getattr(compiled, "metadata_group", None)  # Triton 3.4 keeps none.
    return dict(
        group or sys.modules[CompiledKernel.__module__].get_cache_manager(compiled.hash).get_group(f"{name[:150]}.json")
    )


def build_launcher(launcher: Any, unit: Unit, target: Any) -> None:
    """Older Tritons build a C module for each signature. That is as slow as a compile, and can run beside one."""
    if not hasattr(sys.modules[launcher.__module__], "make_launcher"):
        return
    # The module depends only on whether descriptors stay whole, as they do from Hopper on.
    keeps_descriptors = target.backend == "cuda" and target.arch >= 90
    descriptors = repr(unit.signature).count("tensordesc") if keeps_descriptors else 0
    metadata = types.SimpleNamespace(warp_size=target.warp_size, tensordesc_meta=[{}] * descriptors)
    with contextlib.suppress(Exception):  # Once the module is built, it asks for what only a real launch has.
        launcher(UnitSource(unit, None), metadata)
