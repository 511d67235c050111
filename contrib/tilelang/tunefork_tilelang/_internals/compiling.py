"""Compiles IR to a library by the steps that TileLang takes, and makes one of its kernels from that library."""

from __future__ import annotations

import json
import re
import zlib
from pathlib import Path
from typing import Any

from tilelang.backend.module import create_backend_context
from tilelang.engine.lower import device_codegen, extrac_params, host_codegen, lower_to_host_device_ir
from tilelang.jit.abi import prepare_tvm_ffi_callee_allocated_outputs
from tilelang.jit.adapter.base import CachedTextSource
from tilelang.jit.kernel import JITKernel
from tvm import ir, runtime, tirx, transform

from tunefork import TuneforkError

from ..library import DEVICE_SOURCE, HOST_SOURCE, LIBRARY, Facts, Library, refuse_oversize
from ..precision import Usage, read_precision
from ..unit import Unit
from . import settings

_FLAGS = "tl.device_compile_flags"
_ROUNDING = (tirx.Cast, tirx.Add, tirx.Sub, tirx.Mul, tirx.Div)


def compile_into(folder: Path, unit: Unit, shared_limit: int | None) -> Facts:
    """Write a library and its sources. A kernel that needs too much shared memory fails before nvcc is run.

    Only TileLang's cache of cubins is used. Its key is the CUDA source, so a plain call finds the same cubin there.
    """
    if (toolchain := settings.toolchain(unit.pass_configs)) != unit.toolchain:
        raise TuneforkError(f"it was traced for {unit.toolchain}, but this process has {toolchain}")
    context = _context(unit)
    func = ir.load_json(zlib.decompress(unit.ir).decode())
    func, _ = prepare_tvm_ffi_callee_allocated_outputs(func, _out_idx(unit), supports_callee_allocated_outputs=True)
    with transform.PassContext(opt_level=3, config=_pass_configs(unit)), context.target:
        host, device, *_ = lower_to_host_device_ir(func, context)
        shared_bytes = _shared_bytes(device)
        refuse_oversize(shared_bytes, shared_limit)
        kernels, module = device_codegen(device, context), host_codegen(host, context)
    module.import_module(kernels)
    source = kernels.inspect_source()
    (folder / DEVICE_SOURCE).write_text(source, "utf-8")
    (folder / HOST_SOURCE).write_text(module.inspect_source(), "utf-8")
    runtime.Executable(module).export_library(str(folder / LIBRARY))
    return Facts(shared_bytes=shared_bytes, **read_precision(usage_of(device), source))


def load_kernel(func: Any, unit: Unit, library: Library) -> Any:
    """A `tilelang.JITKernel` like one from TileLang's own cache. `func` is the IR that the unit was made from."""
    context = _context(unit)
    return JITKernel.from_database(
        func=func,
        host_kernel_source=CachedTextSource(path=str(library.folder / HOST_SOURCE)),
        device_kernel_source=CachedTextSource(path=str(library.folder / DEVICE_SOURCE)),
        kernel_lib_path=str(library.folder / LIBRARY),
        params=extrac_params(func),
        target=context.target,
        target_host=context.target_host,
        out_idx=_out_idx(unit),
        execution_backend="tvm_ffi",
        pass_configs=dict(unit.pass_configs),
        compile_flags=list(unit.compile_flags) or None,
        backend_context=context,
    )


def _context(unit: Unit) -> Any:
    return create_backend_context(json.loads(unit.target), None, "tvm_ffi")


def _out_idx(unit: Unit) -> list[int] | None:
    return list(unit.out_idx) or None


def _pass_configs(unit: Unit) -> dict[str, Any]:
    if not unit.compile_flags:
        return dict(unit.pass_configs)
    flags = unit.pass_configs.get(_FLAGS) or []
    return {**unit.pass_configs, _FLAGS: [*([flags] if isinstance(flags, str) else flags), *unit.compile_flags]}


def _shared_bytes(device: Any) -> int:
    """The most dynamic shared memory that one of the kernels needs. A size that depends on the launch counts as 0."""
    sizes = [settings.plain(func.attrs.get("dyn_shared_memory_buf")) for func in device.functions.values()]
    return max((size for size in sizes if isinstance(size, int)), default=0)


def usage_of(device: Any) -> Usage:
    usage = Usage()

    def note(node: Any) -> None:
        if isinstance(node, tirx.BufferLoad):
            usage.loaded.add(str(node.dtype))
        elif isinstance(node, _ROUNDING):
            usage.computed.add(str(node.dtype))
        elif isinstance(node, tirx.Call) and (address := _added_to(node)) is not None:
            tirx.stmt_functor.post_order_visit(address, note_atomic)

    def note_atomic(node: Any) -> None:
        if isinstance(node, tirx.BufferLoad | tirx.Call):
            usage.added_atomically.add(str(node.dtype))

    for func in device.functions.values():
        tirx.stmt_functor.post_order_visit(func.body, note)
    return usage


def _added_to(call: Any) -> Any:
    """For an atomic addition: an address that has the type of the sum. None for any other call."""
    name, args = str(getattr(call.op, "name", "")), list(call.args)
    if name.endswith("_extern"):
        name, *args = args
    if name == "tl.tma_store":  # Its last two arguments say whether it adds, and how long the lines stay in the cache.
        return args[1] if settings.plain(args[-2]) == 1 else None
    return args[0] if args and re.search("atomic_?add", str(name), re.IGNORECASE) else None
