"""The half of the adapter that runs in workers."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import triton

from tunefork import Binary, Launch, Runtime
from tunefork.kit import Failure

from .adapter import KeyedLaunch
from .internals import build_key, jit, packages


@attrs.frozen
class _Scratch:
    address: int

    def data_ptr(self) -> int:
        return self.address


class TritonRuntime(Runtime):
    """Compiles into Triton's own disk cache, where the timing worker and the caller then find each binary."""

    _stream: int | None = None

    @classmethod
    def preload(cls) -> None:
        jit.prepare_for_compiles()

    def compile(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Binary:
        jit.aim_at(self.device)
        with jit.watch_cache() as events:
            compiled = self._compiled(args, kwargs, launch)
        return _binary(compiled, launch, all(event["cache_hit"] for event in events))

    def export(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> bytes | None:
        jit.aim_at(self.device)
        with jit.watch_cache() as events:
            compiled = self._compiled(args, kwargs, launch)
        return packages.pack(compiled.hash, events[-1]["metadata_group"]) if events else None

    def recall(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Binary | None:
        if self._stream is None:  # In the caller's process, refusing compiles would reach other threads.
            return None
        try:
            with jit.refusing_compiles():
                return _binary(self._compiled(args, kwargs, launch), launch, True)
        except Failure:
            return None

    def connect(self, stream: int, allocate: Callable[[int], int]) -> None:
        if jit.aim_at(self.device, stream):
            self._stream = stream
            triton.set_allocator(lambda size, alignment, stream: _Scratch(allocate(size)))

    def anticipate(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> None:
        jit.aim_at(self.device)
        jit.build_launcher(self.fn, args, {**kwargs, **launch.kwargs})

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Callable[[], Any]:
        compiled = self._compiled(args, kwargs, launch)
        signature = self._signature
        named = {name: value for name, value in {**kwargs, **launch.kwargs}.items() if name in signature.parameters}
        bound = signature.bind(*args, **named)
        bound.apply_defaults()
        call = functools.partial(compiled[launch.grid], *bound.arguments.values(), stream=self._stream)
        vars(call)["compiled"] = compiled
        return call

    def metrics(self, call: Callable[[], Any]) -> Mapping[str, float]:
        _code(compiled := vars(call)["compiled"])  # Now, while compiles set the pace, rather than in `recall`.
        return jit.register_use(compiled)

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.fn.fn)

    def _compiled(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Any:
        if isinstance(launch, KeyedLaunch):
            build_key.adopt(*launch.build_key)
        try:
            return jit.compile_kernel(self.fn, args, {**kwargs, **launch.kwargs})
        except Exception as error:
            raise Failure("compile_error", jit.compile_error_text(error)) from None


def _binary(compiled: Any, launch: Launch, cached: bool) -> Binary:
    # A tunable that is passed at run time, such as GROUP_M, changes the launch but not the binary.
    passed = [(name, launch.kwargs.get(name)) for name in jit.runtime_parameters(compiled)]
    code = _code(compiled)
    whole = (code.digest, launch.grid, passed, getattr(launch, "hook", None))
    return attrs.evolve(code, digest=hashlib.sha256(repr(whole).encode()).hexdigest(), cached=cached)


@functools.lru_cache(maxsize=4096)
def _code(compiled: Any) -> Binary:
    return Binary(
        digest=hashlib.sha256(jit.machine_code(compiled)).hexdigest(),
        precision=jit.narrowest_float(compiled),
        narrow_atomics=jit.has_narrow_atomics(compiled),
        metrics={"shared": jit.shared_bytes(compiled)},
    )


class InterpretedRuntime(Runtime):
    """Under TRITON_INTERPRET=1 there is nothing to compile, and the kernel needs real tensors."""

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Callable[[], Any]:
        return functools.partial(self.fn[launch.grid], *args, **{**kwargs, **launch.kwargs})
