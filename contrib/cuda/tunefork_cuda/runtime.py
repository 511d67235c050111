"""The half of the adapter that runs in workers, which have no torch."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from tunefork import Binary, Device, Launch, Runtime, Status, TuneforkError
from tunefork.kit import Failure

from .compiling import nvrtc
from .compiling.cache import Cache
from .compiling.cubin import Cubin
from .compiling.source import Source
from .compiling.unit import Unit
from .launching.driver import Function, card_at
from .launching.geometry import Numbers
from .launching.packing import Packer

_WORD_BYTES = 4


@attrs.frozen(kw_only=True)
class CudaLaunch(Launch):
    """A config, worked out in the caller. Its `call` has a value for each of the kernel's parameters, by name."""

    unit: Unit
    block: Numbers
    shared: int
    passed: tuple[tuple[str, Any], ...]
    """The tunables that are passed at run time."""
    cache: Cache


@attrs.frozen
class _Bound:
    """A launch whose parameters are packed. Calling it is what gets timed."""

    function: Function
    geometry: tuple[Numbers, Numbers, int]
    stream: int
    packer: Packer

    def __call__(self) -> None:
        self.function.launch(*self.geometry, self.stream, self.packer.pointers)


class CudaRuntime(Runtime):
    """Compiles into the cache, where the timing worker and the caller find each binary. `fn` is a source as JSON."""

    def __init__(self, fn: str, device: Device) -> None:
        super().__init__(fn, device)
        self._source, self._stream = Source.from_json(fn), 0
        self._cubins: dict[Unit, Cubin] = {}

    @classmethod
    def preload(cls) -> None:
        nvrtc.warm_up()

    def compile(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Binary:
        return self.recall(args, kwargs, launch) or _binary(self._cubin(_own(launch)), _own(launch), cached=False)

    def export(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> bytes:
        return self._cubin(_own(launch)).pack()

    def recall(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Binary | None:
        launch = _own(launch)
        key = nvrtc.key_of(self._source, launch.unit, self.device.arch)
        cubin = launch.cache.find(key) or self._cubins.get(launch.unit)
        return None if cubin is None else _binary(cubin, launch, cached=True)

    def connect(self, stream: int, allocate: Callable[[int], int]) -> None:
        self._stream = stream

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Callable[[], Any]:
        launch = _own(launch)
        assert launch.grid is not None
        cubin, values = self._cubin(launch), list(kwargs.values())
        with _failing_as("launch_error"):
            packer = Packer(launch.unit.expression, list(kwargs), cubin.types, values)
            packer.pack(values)
            function = card_at(self.device.index).load(cubin)
            function.prepare(launch.block, launch.shared)
        return _Bound(function, (launch.grid, launch.block, launch.shared), self._stream, packer)

    def metrics(self, call: Callable[[], Any]) -> Mapping[str, float]:
        assert isinstance(call, _Bound)
        return call.function.occupancy(*call.geometry)

    def _cubin(self, launch: CudaLaunch) -> Cubin:
        if launch.unit not in self._cubins:
            with _failing_as("compile_error"):
                self._cubins[launch.unit] = launch.cache.find_or_compile(self._source, launch.unit, self.device.arch)
        return self._cubins[launch.unit]


def _own(launch: Launch) -> CudaLaunch:
    assert isinstance(launch, CudaLaunch)
    return launch


@contextlib.contextmanager
def _failing_as(status: Status) -> Iterator[None]:
    try:
        yield
    except TuneforkError as error:
        raise Failure(status, str(error)) from None


def _binary(cubin: Cubin, launch: CudaLaunch, cached: bool) -> Binary:
    rest = repr((cubin.symbol, launch.grid, launch.block, launch.shared, launch.passed))
    # As for Triton, "spills" counts the words of each thread's local memory.
    metrics = {
        "regs": cubin.registers,
        "spills": cubin.local_bytes // _WORD_BYTES,
        "shared": cubin.shared_bytes + launch.shared,
    }
    digest = hashlib.sha256(cubin.code + rest.encode()).hexdigest()
    return Binary(digest=digest, metrics=metrics, cached=cached, **attrs.asdict(cubin.precision))
