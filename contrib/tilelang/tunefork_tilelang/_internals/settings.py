"""What the program has told TileLang: in `@tilelang.jit(...)`, in the environment, and by registering callbacks."""

from __future__ import annotations

import enum
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import tilelang
import tvm_ffi
from tilelang import env
from tilelang.backend.target import determine_target
from tilelang.contrib import nvcc
from tilelang.cuda.backend import _cuda_compiler_module
from tilelang.cuda.codegen import is_plain_cuda_target
from tvm import tirx

from tunefork import TuneforkError, UsageError

_POSTPROCS = {
    "tilelang_callback_cuda_postproc": "register_cuda_postproc",
    "tilelang_callback_c_host_postproc": "register_c_postproc",
}


def refuse_unhandled(jit: Any, name: str) -> None:
    """Raise for a setting with which TileLang would run other code than workers would check."""
    backend = jit.execution_backend or env.get_default_execution_backend()
    if backend not in ("auto", "tvm_ffi"):
        raise UsageError(f"{name} has execution_backend={backend!r}, but only 'tvm_ffi', the default, can be tuned")
    if jit.target_host is not None:
        raise UsageError(f"{name} has a target_host, but it is tuned on this host: leave that out")
    for callback, register in _POSTPROCS.items():
        if tvm_ffi.get_global_func(callback, allow_missing=True) is not None:
            raise UsageError(f"{name} cannot be tuned after tilelang.{register}, as workers compile without it")


def target_of(jit: Any, name: str, arch: str) -> str:
    """The target as JSON. Where TileLang would ask the current device, it is for `arch`, such as "sm_90"."""
    given = env.get_default_target() if jit.target is None else jit.target
    if isinstance(given, str) and given.strip() in ("auto", "cuda"):
        given = {"kind": "cuda", "arch": f"sm_{nvcc.get_target_arch(divmod(int(arch.removeprefix('sm_')), 10))}"}
    try:
        target = determine_target(given, return_object=True)
    except Exception as error:
        raise UsageError(f"{name} has the target {given!r}, which TileLang refuses: {error}") from None
    if not is_plain_cuda_target(target):
        raise UsageError(f"{name} has the target {given!r}, but only CUDA kernels can be tuned")
    return json.dumps(plain(target.export()), sort_keys=True)


def options_of(jit: Any) -> dict[str, Any]:
    """The arguments of `tilelang.jit` that decide the code."""
    names = ("out_idx", "target", "target_host", "execution_backend", "pass_configs", "compile_flags")
    return {name: getattr(jit, name) for name in names}


def plain(value: Any) -> Any:
    """A setting as JSON data. Those that a function carries as attributes have become TVM's objects."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, tirx.IntImm | tirx.FloatImm | tirx.StringImm):
        return bool(value.value) if str(value.dtype) == "bool" else value.value
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [plain(item) for item in value]
    return str(value)


def toolchain(pass_configs: Mapping[str, Any] | None = None) -> str:
    try:
        stamp = _cuda_compiler_module("tvm_ffi", plain(pass_configs)).toolchain_stamp()
    except Exception as error:
        raise TuneforkError(f"TileLang has no CUDA compiler, so put nvcc on the PATH: {error}") from None
    return ", ".join([f"tilelang {tilelang.__version__}", *(f"{tool} {release}" for tool, release in stamp.items())])


def cache_path() -> str | None:
    """TileLang's cache, spelled as for TILELANG_CACHE_DIR. None if the program has turned it off."""
    return os.pathsep.join(map(os.path.abspath, env.get_cache_read_dirs())) if env.is_cache_enabled() else None


def writable_cache() -> str | None:
    return os.path.abspath(env.get_cache_write_dir()) if env.is_cache_enabled() else None


def use_cache(path: str | None) -> None:
    """Make a worker follow its caller's `cache_path`."""
    if path is None:
        env.disable_cache()
    else:
        env.enable_cache()
        env.TILELANG_CACHE_DIR = path
