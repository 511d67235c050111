"""Triton's front end, which turns a kernel's Python source into IR. It runs in the caller's process.

Only there do the kernel's globals, constants and file names mean what they mean to the program. Workers get the IR,
which has no Python left in it, and run the rest of the compiler.
"""

from __future__ import annotations

import contextlib
import contextvars
import copy
import functools
import inspect
import os
import threading
import types
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import triton
from triton._C.libtriton import ir as mlir
from triton.runtime import driver
from triton.runtime.jit import TensorWrapper

from tunefork.kit import Unrepeatable, slices

from . import ir_text, jit, source_keys
from .back_end import NotCompiled, Unit, backend_of, files_of
from .stock import is_stock

_TAKES_TARGET = "target" in inspect.signature(triton.compiler.ASTSource.make_ir).parameters  # Since 3.5.
# Each kernel's IR, by all that names a binary in Triton's own cache. It spares a new shape the front end.
_LOWERED: weakref.WeakKeyDictionary[Any, dict[tuple[Any, ...], bytes]] = weakref.WeakKeyDictionary()
_LOCK = threading.RLock()
_AIMING: list[type] = []
"""The class that `triton.runtime.driver` has otherwise, once for each lowering that is under way."""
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
    """Lowers the launches of one kernel for one target, under the environment variables that it was made with."""

    def __init__(self, kernel: Any, target: Any) -> None:
        self._kernel, self._target = kernel, target
        self._stand_in: Any = None
        self._compile: Any = triton.compiler.compile
        self.variables, self._settings = jit.compiler_variables(), _settings()
        self._lowered = _LOWERED.setdefault(kernel, {})
        self._made: dict[str, list[tuple[dict[str, Any], bytes]]] = {}
        """By the source's hash: each IR, with the launch options that the front end read to make it."""
        self._found: dict[tuple[Any, ...], Unit] = {}
        """The binaries that were in Triton's cache. A look there takes far longer than a launch."""
        self._bound: Mapping[str, Any] = {}

    def lower(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Lowered:
        """Raises what Triton raises for a kernel that does not compile."""
        with _aimed_at(self._target):
            source, options = self._request(args, kwargs)
            unit = unit_of(source, options)
            if self._workers_agree and _is_plain(tuple(options.values())):
                unit, ir = self._for_workers(unit, source, is_late=slices.in_job)
            else:
                unit, ir = _with_files(unit, self._compile(source, target=self._target, options=options)), None
        values = zip(unit.signature.values(), self._bound.values(), strict=True)
        return Lowered(unit, ir, tuple(_run_time_value(kind, value) for kind, value in values))

    def prepare(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Make the IR that `lower` will need. Unlike that, it does not look in Triton's cache, and needs no key."""
        with _aimed_at(self._target):
            source, options = self._request(args, kwargs)
            if self._shared(digest := source.hash(), options) is None:
                self._make_ir(digest, source, options, is_late=slices.in_job)

    def request(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The source and the options that a launch would be compiled from. It is quick, and holds no tensor."""
        try:
            with _aimed_at(self._target):
                return self._request(args, kwargs)
        finally:
            self._bound = {}

    def lower_later(self, source: Any, options: Mapping[str, Any]) -> tuple[Unit, bytes] | None:
        """The rest of `lower` for a `request`, on any thread. None if there is nothing for a worker to do."""
        with _aimed_at(self._target):
            if not (self._workers_agree and _is_plain(tuple(options.values()))):
                return None
            if _cached(source, self._target, options) is not None:
                return None
            unit, ir = self._for_workers(unit_of(source, options), source, is_late=True)
        return None if ir is None else (unit, ir)

    def _for_workers(self, unit: Unit, source: Any, is_late: bool) -> tuple[Unit, bytes | None]:
        key = (unit.digest, self._target, self._settings, repr(unit.options))
        ir = self._lowered.get(key) or self._shared(unit.digest, unit.options)
        is_unknown = ir is None and key not in self._found
        if is_unknown and (compiled := _cached(source, self._target, unit.options)) is not None:
            self._found[key] = _with_files(unit, compiled)
        if ir is None and key in self._found:
            return self._found[key], None
        self._lowered[key] = ir or self._make_ir(unit.digest, source, unit.options, is_late)
        return attrs.evolve(unit, backend=self._backend), self._lowered[key]

    def _shared(self, digest: str, options: Mapping[str, Any]) -> bytes | None:
        """Another config's IR. Most configs differ only in warps and stages, which the front end seldom reads."""
        for read, ir in self._made.get(digest, ()):
            if all(options.get(name) == value for name, value in read.items()):
                return ir
        return None

    def _make_ir(self, digest: str, source: Any, options: Mapping[str, Any], is_late: bool) -> bytes:
        """The first step of `triton.compile`. If it `is_late`, the program has gone on since the launch."""
        backend, context = triton.compiler.make_backend(self._target), mlir.context()
        mlir.load_dialects(context)
        backend.load_dialects(context)
        read: dict[str, Any] = {}
        watched = _Watched(backend.parse_options(dict(options)), read)
        parts = (watched, backend.get_codegen_implementation(watched), backend.get_module_map(), context)
        ir = ir_text.write(source.make_ir(self._target, *parts) if _TAKES_TARGET else source.make_ir(*parts))
        if is_late:
            source_keys.refuse_if_changed(self._kernel)
            if _settings() != self._settings:
                raise Unrepeatable("the program has changed Triton's environment variables meanwhile")
        self._made.setdefault(digest, []).append((read, ir))
        return ir

    @functools.cached_property
    def _backend(self) -> tuple[str, str]:
        return backend_of(self._target)

    @functools.cached_property
    def _workers_agree(self) -> bool:
        return is_stock(triton.compiler.make_backend(self._target), self._compile)

    def _request(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """What the kernel's own `run` asks of the compiler."""
        # In a context of its own, where no asynchronous compile mode of the program's is active.
        return contextvars.Context().run(self._run_stand_in, args, kwargs)

    def _run_stand_in(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        _TARGET.set(self._target)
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
        _ = self._kernel.cache_key  # The kernel reads its globals now, as in a first launch, and the copy shares them.
        stand_in = copy.copy(self._kernel)
        vars(stand_in).pop("run", None)  # It would be bound to the kernel itself.
        *caches, binder = stand_in.create_binder()
        self._compile = stand_in.compile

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


def is_lowering() -> bool:
    """Whether this thread is in a front end, and so compiles for tuning and not for a launch."""
    return _TARGET.get() is not None


def _settings() -> tuple[Any, ...]:
    return (*jit.compiler_variables().items(), triton.knobs.compilation.disable_line_info)


def unit_of(source: Any, options: Mapping[str, Any]) -> Unit:
    return Unit(source.name, source.hash(), source.language, source.ext, _signature(source.signature), options)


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


def _with_files(unit: Unit, compiled: Any) -> Unit:
    return attrs.evolve(unit, options={}, files=(compiled.hash, files_of(compiled, unit.name)))


def _is_plain(value: Any) -> bool:
    """Whether an option's value means the same in every process."""
    if type(value) in (tuple, list):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


class _Watched:
    """Launch options that keep track of which of them are read."""

    def __init__(self, options: Any, read: dict[str, Any]) -> None:
        self._options, self._read = options, read

    def __getattr__(self, name: str) -> Any:
        fields = vars(self._options)
        # A method or a property may depend on any field.
        self._read.update({name: fields[name]} if name in fields else fields)
        return getattr(self._options, name)


class _AimedDrivers(type(driver)):  # type: ignore[misc]
    """The class of `triton.runtime.driver` while a thread lowers. It names that thread's target, and no other's."""

    def __getattribute__(self, name: str) -> Any:
        if name != "active" or (target := _TARGET.get()) is None:
            return object.__getattribute__(self, name)  # By now, another thread may have put the class back.
        zero: Callable[..., int] = lambda *_: 0  # noqa: E731
        return types.SimpleNamespace(
            get_current_target=lambda: target, get_current_device=zero, get_current_stream=zero
        )


@contextlib.contextmanager
def _aimed_at(target: Any) -> Iterator[None]:
    """Triton's `run` and `tl.target_info` ask the driver for its target, which this host may not even have."""
    with _LOCK:
        _AIMING.append(_AIMING[0] if _AIMING else type(driver))
        driver.__class__ = _AimedDrivers
    token = _TARGET.set(target)
    try:
        yield
    finally:
        _TARGET.reset(token)
        with _LOCK:
            kind = _AIMING.pop()
            if not _AIMING:
                driver.__class__ = kind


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
