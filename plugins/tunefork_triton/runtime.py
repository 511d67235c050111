"""The half of the adapter that runs in workers."""

import functools
import hashlib
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import triton

from tunefork import Binary, Device, Launch, Runtime
from tunefork.kit import Failure, connect_bundle

from .internals import back_end, build_key, jit
from .internals.cache import cache_archive
from .internals.precision import read_precision
from .occupancy import occupancy_of


@attrs.frozen(kw_only=True)
class LoweredLaunch(Launch):
    """A launch that has been through Triton's front end. The runtime needs nothing of its `kwargs`."""

    passed: Mapping[str, Any]
    """The tunables that are passed at run time."""
    unit: bytes
    """A pickled `back_end.Unit`, which is also the binary's name within a worker."""
    ir: bytes | None
    build_key: tuple[str, str]
    variables: Mapping[str, str]
    """The environment variables that the IR was made under."""
    hook: int
    """Configs with one binary are not the same if their hooks differ."""


@attrs.frozen
class _Scratch:
    """Scratch memory of a worker's, in the form that Triton's allocator must return."""

    address: int

    def data_ptr(self) -> int:
        return self.address


class TritonRuntime(Runtime):
    """Compiles IR into Triton's own disk cache, where the timing worker and the caller then find each binary."""

    def __init__(self, fn: Any, device: Device) -> None:
        super().__init__(fn, device)
        self._stream: int | None = None
        self._target = jit.target_of(device)
        self._kernels: dict[tuple[Any, ...], Any] = {}

    @classmethod
    def preload(cls) -> None:
        jit.prepare_for_compiles()
        connect_bundle()

    def compile(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Binary:
        with jit.watch_cache() as events:
            compiled = self._compiled(launch)
        return _binary(compiled, launch, all(event["cache_hit"] for event in events))

    def export(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> bytes | None:
        compiled, unit = self._compiled(launch), pickle.loads(_lowered(launch).unit)
        return cache_archive.pack(compiled.hash, back_end.files_of(compiled, unit.name))

    def recall(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Binary | None:
        try:
            return _binary(self._compiled(attrs.evolve(_lowered(launch), ir=None)), launch, True)
        except Failure:
            return None

    def connect(self, stream: int, allocate: Callable[[int], int]) -> None:
        if jit.aim_at(self.device, stream):
            self._stream = stream
            triton.set_allocator(lambda size, alignment, stream: _Scratch(allocate(size)))

    def anticipate(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> None:
        jit.aim_at(self.device)
        launcher = triton.runtime.driver.active.vendors("Launcher")
        back_end.build_launcher(launcher, pickle.loads(_lowered(launch).unit), self._target)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Callable[[], Any]:
        compiled = self._compiled(launch)
        call = functools.partial(compiled[launch.grid], *args, stream=self._stream)
        vars(call).update(compiled=compiled, grid=launch.grid)
        return call

    def metrics(self, call: Callable[[], Any]) -> Mapping[str, float]:
        _code(compiled := vars(call)["compiled"])  # Now, while compiles set the pace, rather than in `recall`.
        return {**jit.register_use(compiled), **occupancy_of(compiled, vars(call)["grid"], self.device)}

    def _compiled(self, launch: Launch) -> Any:
        launch = _lowered(launch)
        if (key := (launch.unit, *launch.variables.items())) not in self._kernels:
            build_key.adopt(*launch.build_key)
            jit.adopt_variables(launch.variables)
            try:
                self._kernels[key] = back_end.compile_unit(pickle.loads(launch.unit), launch.ir, self._target)
            except Exception as error:
                raise Failure("compile_error", jit.compile_error_text(error)) from None
        return self._kernels[key]


def _lowered(launch: Launch) -> LoweredLaunch:
    assert isinstance(launch, LoweredLaunch)
    return launch


def _binary(compiled: Any, launch: Launch, cached: bool) -> Binary:
    # A tunable that is passed at run time, such as GROUP_M, changes the launch but not the binary.
    code = _code(compiled)
    whole = (code.digest, launch.grid, _lowered(launch).passed, _lowered(launch).hook)
    return attrs.evolve(code, digest=hashlib.sha256(repr(whole).encode()).hexdigest(), cached=cached)


@functools.lru_cache(maxsize=4096)
def _code(compiled: Any) -> Binary:
    digest = hashlib.sha256(jit.machine_code(compiled)).hexdigest()
    return read_precision(compiled, Binary(digest=digest, metrics={"shared": jit.shared_bytes(compiled)}))


class InterpretedRuntime(Runtime):
    """Under TRITON_INTERPRET=1 there is nothing to compile, and the kernel needs real tensors."""

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Callable[[], Any]:
        return functools.partial(self.fn[launch.grid], *args, **{**kwargs, **launch.kwargs})
