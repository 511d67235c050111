"""Triton's front end, which turns a kernel's Python source into IR. It runs in the caller's process.

Only there do the kernel's globals, constants and file names mean what they mean to the program. Workers get the IR,
which has no Python left in it, and run the rest of the compiler.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import copy
import functools
import importlib
import inspect
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import triton
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton._C.libtriton import ir as mlir
from triton.runtime.jit import TensorWrapper

from . import ir_text
from .back_end import NotCompiled, Unit

_jit = importlib.import_module("triton.runtime.jit")
_TAKES_TARGET = "target" in inspect.signature(triton.compiler.ASTSource.make_ir).parameters  # Since 3.5.
_MAX_REMEMBERED = 1024
# By the source's hash and the environment: each IR, with the launch options that the front end read to make it.
_REMEMBERED: collections.OrderedDict[tuple[Any, ...], list[tuple[dict[str, Any], bytes]]] = collections.OrderedDict()
_LOCK = threading.RLock()
_TARGET: contextvars.ContextVar[Any] = contextvars.ContextVar("target", default=None)


@attrs.frozen
class Lowered:
    """A launch with no Python left in it."""

    unit: Unit
    ir: bytes | None
    """Compressed. None if the binary exists already, in the unit's files."""
    arguments: tuple[Any, ...]
    """What the launcher takes: one value for each parameter, and None for a constant."""


class FrontEnd:
    """Lowers the launches of one kernel for one target."""

    def __init__(self, kernel: Any, target: Any) -> None:
        self._kernel, self._target = kernel, target
        self._stand_in: Any = None
        self._settings: tuple[Any, ...] | None = None
        self._bound: Mapping[str, Any] = {}

    def lower(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Lowered:
        """Raises what Triton raises for a kernel that does not compile."""
        source, options = self._request(args, kwargs)
        unit = Unit(source.name, source.hash(), source.language, source.ext, _signature(source.signature), options)
        ir = None
        if not (self._workers_agree and _is_plain(tuple(options.values()))):
            unit = _with_files(unit, triton.compile(source, self._target, options))
        elif (ir := _remembered(self._key(unit.digest, source), options)) is None:
            if (compiled := _cached(source, self._target, options)) is None:
                ir = _ir(self._key(unit.digest, source), source, self._target, options)
            else:
                unit = _with_files(unit, compiled)
        values = zip(unit.signature.values(), self._bound.values(), strict=True)
        return Lowered(unit, ir, tuple(_run_time_value(kind, value) for kind, value in values))

    def prepare(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Make the IR that `lower` will need. Unlike that, it does not look in Triton's cache, and needs no key."""
        source, options = self._request(args, kwargs)
        if _remembered(key := self._key(source.hash(), source), options) is None:
            _ir(key, source, self._target, options)

    @functools.cached_property
    def _workers_agree(self) -> bool:
        return _is_stock(triton.compiler.make_backend(self._target))

    def _key(self, digest: str, source: Any) -> tuple[Any, ...]:
        """All that decides the IR, but for the launch options."""
        if self._settings is None:
            self._settings = (*get_cache_invalidating_env_vars().items(), triton.knobs.compilation.disable_line_info)
        return digest, source.ext, self._target, self._settings

    def _request(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """What the kernel's own `run` asks of the compiler."""
        # In a context of its own, where no asynchronous compile mode of the program's is active.
        return contextvars.Context().run(self._run_stand_in, args, kwargs)

    def _run_stand_in(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        with _aimed_at(self._target):
            self._stand_in = self._stand_in or self._make_stand_in()
            try:
                self._stand_in.run(*args, grid=None, warmup=True, **kwargs)
            except _Request as request:
                source, options = request.args
                source.fn = self._kernel
                return source, options
        raise RuntimeError("jit_cache_hook forbids compiling it")

    def _make_stand_in(self) -> Any:
        """A copy of the kernel that holds no binaries, and stops where it would compile one."""
        _ = self._kernel.cache_key  # The kernel notes its globals now, as in a first launch, and the copy shares them.
        stand_in = copy.copy(self._kernel)
        vars(stand_in).pop("run", None)  # It would be bound to the kernel itself.
        *caches, binder = stand_in.create_binder()

        def bind(*args: Any, **kwargs: Any) -> Any:
            result = binder(*args, **kwargs)
            self._bound = result[0]
            return result

        def stop(source: Any, target: Any, options: Mapping[str, Any]) -> None:
            raise _Request(source, dict(options))

        stand_in.device_caches, stand_in.compile, stand_in.pre_run_hooks = {0: (*caches, bind)}, stop, []
        return stand_in


class _Request(Exception):
    """Leaves Triton's `run` with the source and the options that it was about to compile."""


def _cached(source: Any, target: Any, options: Mapping[str, Any]) -> Any:
    """The compiled kernel, if Triton's cache has it."""

    def refuse(*_: Any) -> None:
        raise NotCompiled

    without_front_end = copy.copy(source)
    without_front_end.make_ir = refuse
    try:
        return triton.compile(without_front_end, target, options)
    except NotCompiled:
        return None


def _remembered(key: tuple[Any, ...], options: Mapping[str, Any]) -> bytes | None:
    """Most configs differ only in warps and stages, which the front end seldom reads."""
    for read, ir in _REMEMBERED.get(key, ()):
        if all(options.get(name) == value for name, value in read.items()):
            return ir
    return None


def _ir(key: tuple[Any, ...], source: Any, target: Any, options: Mapping[str, Any]) -> bytes:
    """The first step of `triton.compile`."""
    backend, context = triton.compiler.make_backend(target), mlir.context()
    mlir.load_dialects(context)
    backend.load_dialects(context)
    read: dict[str, Any] = {}
    watched = _Watched(backend.parse_options(dict(options)), read)
    parts = (watched, backend.get_codegen_implementation(watched), backend.get_module_map(), context)
    module = source.make_ir(target, *parts) if _TAKES_TARGET else source.make_ir(*parts)
    ir = ir_text.write(module)
    with _LOCK:
        _REMEMBERED.setdefault(key, []).append((read, ir))
        if len(_REMEMBERED) > _MAX_REMEMBERED:
            _REMEMBERED.popitem(last=False)
    return ir


def _with_files(unit: Unit, compiled: Any) -> Unit:
    cache = importlib.import_module("triton.runtime.cache").get_cache_manager(compiled.hash)
    files = getattr(compiled, "metadata_group", None) or cache.get_group(f"{unit.name[:150]}.json")
    return attrs.evolve(unit, options={}, files=(compiled.hash, dict(files)))


def _is_plain(value: Any) -> bool:
    """Whether an option's value means the same in every process."""
    if type(value) in (tuple, list):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def _is_stock(backend: Any) -> bool:
    """Whether a worker's compiler does what this process's does. A program may have hooked or patched its stages."""
    knobs = triton.knobs
    if getattr(knobs.runtime, "add_stages_inspection_hook", None) is not None or not knobs.propagate_env:
        return False
    if "manager_class" in vars(knobs.cache):  # Workers would not know where to put the binary.
        return False
    module = sys.modules[type(backend).__module__]
    members = [*vars(type(backend)).values(), *vars(module).values()]
    home = os.path.dirname(triton.__file__), os.path.dirname(os.__file__)
    functions = (getattr(member, "__func__", member) for member in members)
    files = (each.__code__.co_filename for each in functions if inspect.isfunction(each))
    return all(_lies_in(file, *home) for file in files)


def _lies_in(file: str, tritons: str, standard_library: str) -> bool:
    is_standard = file.startswith((standard_library, "<frozen ")) and "-packages" not in file
    return is_standard or file.startswith(tritons + os.sep)


class _Watched:
    """Launch options that note which of them are read."""

    def __init__(self, options: Any, read: dict[str, Any]) -> None:
        self._options, self._read = options, read

    def __getattr__(self, name: str) -> Any:
        fields = vars(self._options)
        # A method or a property may depend on any field.
        self._read.update({name: fields[name]} if name in fields else fields)
        return getattr(self._options, name)


class _Driver:
    """Stands in for `triton.runtime.driver`. It names the target to a thread that lowers, and is itself to others."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        if name != "active" or (target := _TARGET.get()) is None:
            return getattr(self._real, name)
        zero: Callable[..., int] = lambda *_: 0  # noqa: E731
        return types.SimpleNamespace(
            get_current_target=lambda: target, get_current_device=zero, get_current_stream=zero
        )


@contextlib.contextmanager
def _aimed_at(target: Any) -> Iterator[None]:
    """Triton's `run` asks the driver for its target, which this host may not even have."""
    _TARGET.set(target)
    scope = vars(_jit)
    with _LOCK:
        real = scope["driver"]
        scope["driver"] = _Driver(real)
        try:
            yield
        finally:
            scope["driver"] = real


def _signature(kinds: Mapping[str, Any]) -> dict[str, Any]:
    """The type of a named tuple is one of the user's class, for which a plain tuple will do."""

    def plain(kind: Any) -> Any:
        return tuple(map(plain, kind)) if isinstance(kind, tuple) else kind

    return {name: plain(kind) for name, kind in kinds.items()}


def _run_time_value(kind: Any, value: Any) -> Any:
    if isinstance(kind, tuple):
        return tuple(map(_run_time_value, kind, value))
    if kind == "constexpr":
        return None
    if kind.startswith("*"):
        while isinstance(value, TensorWrapper):
            value = value.base
        return value if hasattr(value, "untyped_storage") or not hasattr(value, "data_ptr") else value.data_ptr()
    if kind.startswith("tensordesc"):
        return _descriptor(value)
    # A number may be of a class of the user's, such as an IntEnum.
    return next((base(value) for base in (bool, int, float) if isinstance(value, base)), value)


def _descriptor(descriptor: Any) -> Any:
    """A copy of Triton's own class, whose sizes are plain numbers."""
    kind: Any = next(each for each in type(descriptor).__mro__ if each.__module__.startswith("triton."))
    plain = object.__new__(kind)
    for name in kind.__dataclass_fields__:
        value = getattr(descriptor, name)
        is_sizes = name in ("shape", "strides", "block_shape")
        vars(plain)[name] = [int(size) for size in value] if is_sizes else value
    return plain


def _forget_lock() -> None:
    global _LOCK
    _LOCK = threading.RLock()


os.register_at_fork(after_in_child=_forget_lock)
