"""Jitted functions, the compiler and the driver."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.backends import backends
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from tunefork import Device

_jit = importlib.import_module("triton.runtime.jit")
_SINCE_3_5 = hasattr(_jit, "JITCallable")
# The base that kernels share with constexpr functions.
SOURCE_CARRIER = _jit.JITCallable if _SINCE_3_5 else _jit.JITFunction
HASHES_CONSTANTS = _SINCE_3_5
"""Whether the values of a kernel's global constants are part of its binary's name."""
_JIT_OPTIONS = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def is_interpreted(value: object) -> bool:
    interpreter = sys.modules.get("triton.runtime.interpreter")
    return interpreter is not None and isinstance(value, interpreter.InterpretedFunction)


def is_kernel(value: object) -> bool:
    return isinstance(value, triton.KernelInterface) or is_interpreted(value)


def is_jitted(value: object) -> bool:
    return isinstance(value, SOURCE_CARRIER) or is_interpreted(value)


def is_gluon(kernel: Any) -> bool:
    """Its layouts are written for one number of warps."""
    return any(".gluon" in kind.__module__ for kind in type(kernel).__mro__)


def launched_classes() -> list[Any]:
    """Those that say what `kernel[grid]` does. In Triton 3.4, the interpreter has one of its own."""
    interpreted = importlib.import_module("triton.runtime.interpreter").InterpretedFunction
    return [triton.KernelInterface, *([interpreted] if "__getitem__" in vars(interpreted) else [])]


def default_options(kernel: Any) -> Mapping[str, Any]:
    """The tunable launch options of the current device, as a launch has them if it gives none."""
    if is_interpreted(kernel):
        return {"num_warps": 4, "num_stages": 3}
    backend = kernel.device_caches[driver.active.get_current_device()][-2]
    return _default_options(backend)


@functools.lru_cache(maxsize=4096)
def _default_options(backend: Any) -> Mapping[str, Any]:
    options = vars(backend.parse_options({}))
    return {name: options[name] for name in ("num_warps", "num_stages", "maxnreg") if name in options}


class Watched(dict[str, Any]):
    """Arguments for a grid function, which tell which of them it has read."""

    def __init__(self, values: Mapping[str, Any], read: set[str]) -> None:
        super().__init__(values)
        self._read = read

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._read.add(name)
        return super().get(name, default)


def source_of(jitted: Any) -> tuple[list[str], int]:
    """The lines as they were when it was defined, where Triton kept them, and the number of the first."""
    if hasattr(jitted, "raw_src"):
        return list(jitted.raw_src), jitted.starting_line_number
    return inspect.getsourcelines(jitted.fn)


def jit_settings(jitted: Any) -> tuple[dict[str, Any], str | None]:
    """What `remake` needs beside the function: its options, and its text, which a library may have patched."""
    if is_interpreted(jitted):
        return {}, None
    if not isinstance(jitted, _jit.JITFunction):
        return {}, jitted.src
    return {**{name: getattr(jitted, name) for name in _JIT_OPTIONS}, "repr": jitted._repr}, jitted.src


def remake(kind: Any, fn: Callable[..., Any], options: Mapping[str, Any], text: str | None) -> Any:
    jitted = kind(fn, **options)
    if text is not None and jitted.src != text:
        jitted._unsafe_update_src(text)
    return jitted


@functools.cache
def option_names() -> frozenset[str]:
    """The launch options of every backend, such as num_warps and waves_per_eu."""
    names: set[str] = set()
    for backend in backends.values():
        for value in vars(sys.modules[backend.compiler.__module__]).values():
            if dataclasses.is_dataclass(value) and "num_warps" in value.__dataclass_fields__:
                names.update(value.__dataclass_fields__)
    return frozenset(names)


def _load_compiler(target: Any) -> None:
    triton.compiler.make_backend(target).hash()


def prepare_for_launch() -> None:
    """Do what the caller's own first launch would wait for. The worker finds the driver's C module cached too."""
    with contextlib.suppress(Exception):  # The launch meets the same error, and reports it.
        importlib.import_module("triton.compiler.code_generator")
        _load_compiler(driver.active.get_current_target())


def prepare_for_compiles() -> None:
    """Do once what each compile process would do for itself, and cut the process off from torch's view of the GPU."""
    driver.set_active(_DetachedDriver())
    _load_compiler(GPUTarget("cuda", 90, 32))
    _ = triton.knobs.nvidia.ptxas


def holds_binary(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether this process has compiled the kernel for such a launch. Nothing is compiled to find out."""

    def refuse(*_: Any, **__: Any) -> None:
        raise LookupError

    if not kernel.device_caches:
        return False
    stand_in = copy.copy(kernel)
    vars(stand_in).pop("run", None)  # It would be bound to the kernel itself.
    vars(stand_in).update(_pack_args=refuse, _call_hook=refuse, pre_run_hooks=[])
    with contextlib.suppress(Exception):
        return triton.JITFunction.run(stand_in, *args, grid=None, warmup=True, **kwargs) is not None
    return False


def binary_names(kernel: Any) -> set[str]:
    """What a profiler calls the binaries that this process has compiled for a kernel. `repr=` can make them differ."""
    binaries = (each for caches in list(kernel.device_caches.values()) for each in list(caches[0].values()))
    return {each.name for each in binaries if isinstance(each, triton.compiler.CompiledKernel)}


def compiler_variables() -> dict[str, str]:
    """The environment variables that are part of a binary's name in Triton's cache."""
    return dict(get_cache_invalidating_env_vars())


def adopt_variables(wanted: Mapping[str, str]) -> None:
    """In a worker, take over the caller's. It may have changed them since the worker started."""
    if (present := compiler_variables()) != wanted and isinstance(driver.active, _DetachedDriver):
        for name in present.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update(wanted)


@functools.cache
def _detach_amd_backend() -> None:
    # For a cooperative launch, Triton 3.9 asserts that the driver is its own.
    backends["amd"].driver.register(_DetachedDriver)


class _DetachedDriver:
    """What Triton asks of a driver, without the torch that its own driver imports."""

    target: Any = None
    index = 0
    stream = 0

    def get_current_target(self) -> Any:
        return self.target

    def get_current_device(self) -> int:
        return self.index

    def get_current_stream(self, device: int | None = None) -> int:
        return self.stream

    @functools.cached_property
    def utils(self) -> Any:
        return self.vendors("Utils")()

    @property
    def launcher_cls(self) -> Any:
        _ = self.utils  # The launcher's module needs it loaded first.
        return self.vendors("Launcher")

    def vendors(self, part: str) -> Any:
        folder, prefix = ("amd", "HIP") if getattr(self.target, "backend", None) == "hip" else ("nvidia", "Cuda")
        return getattr(importlib.import_module(f"triton.backends.{folder}.driver"), prefix + part)


def target_of(device: Device) -> Any:
    if device.arch.startswith("sm_"):
        return GPUTarget("cuda", int(device.arch.removeprefix("sm_")), 32)
    return GPUTarget("hip", device.arch, device.warp_size or 64)


def aim_at(device: Device, stream: int = 0) -> bool:
    """Point a worker's driver at a device. Returns False in the caller's process, which has Triton's own driver."""
    if not isinstance(active := driver.active, _DetachedDriver):
        return False
    active.target, active.index, active.stream = target_of(device), device.index, stream
    if active.target.backend == "hip":
        _detach_amd_backend()
    return True


@contextlib.contextmanager
def watch_cache() -> Iterator[list[dict[str, Any]]]:
    """Collects, for each compile that reaches the disk cache, its `cache_hit` and its files, `metadata_group`."""
    events: list[dict[str, Any]] = []
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.listener = lambda **event: events.append(event)
        yield events


def machine_code(compiled: Any) -> bytes:
    """The binary, and all that a launch reads beside it."""
    launch = ("launch_pdl", "launch_cooperative_grid", "global_scratch_size", "tensordesc_meta")
    settings = (compiled.packed_metadata, [getattr(compiled.metadata, name, None) for name in launch])
    return bytes(compiled.kernel) + repr(settings).encode()


def shared_bytes(compiled: Any) -> int:
    return int(compiled.metadata.shared)


def register_use(compiled: Any) -> dict[str, float]:
    return {"regs": compiled.n_regs, "spills": compiled.n_spills}


def compile_error_text(error: BaseException) -> str:
    """The innermost cause first. Triton's message starts with an excerpt of the source."""
    root = error
    while root.__cause__ is not None:
        root = root.__cause__
    lines = (getattr(root, "error_message", None) or str(root)).strip().splitlines()
    cause = next((line for line in lines if "error" in line.lower() and "ptxas " in line), lines[0] if lines else "")
    return f"{type(root).__name__}: {cause}".rstrip(": ") + (f"\n{error}" if str(error).strip() != cause else "")


def tuple_like(model: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """A tuple argument with other items. A named tuple keeps its type, as a kernel may read its fields."""
    return type(model)(*items) if hasattr(model, "_fields") else tuple(items)
