"""The half of the adapter that runs in workers. They have imported TileLang, but see a tensor only as an address."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from tunefork import Binary, Device, Launch, Runtime, kit

from ._internals.importing import import_without_driver
from .cache import Cache
from .library import LIBRARY, Library, Oversize
from .unit import Unit

_NVCC_LOG = "\nCompilation error:\n"


@attrs.frozen(kw_only=True)
class TileLaunch(Launch):
    """A config, traced in the caller. Its `call` has the kernel's inputs, and then the memory for its outputs."""

    unit: Unit
    cache: Cache
    strides: tuple[tuple[int, ...] | None, ...] = ()
    """For each value of `call`. None for one that is no tensor."""
    inputs: int = 0


class TileRuntime(Runtime):
    """Compiles into the cache, where the timing worker and the caller find each library."""

    def __init__(self, fn: str, device: Device) -> None:
        super().__init__(fn, device)
        self._stream = 0

    @classmethod
    def preload(cls) -> None:
        import_without_driver()

    def compile(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Binary:
        return self.recall(args, kwargs, launch) or _binary(self._library(_own(launch)), cached=False)

    def export(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> bytes:
        """The caller's cache may be on another host."""
        library = self._library(attrs.evolve(_own(launch), cache=Cache.default()))
        with zipfile.ZipFile(package := io.BytesIO(), "w") as archive:
            archive.comment = _own(launch).unit.key.encode()
            for name, data in library.files().items():
                archive.writestr(name, data)
        return package.getvalue()

    def recall(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Binary | None:
        library = _own(launch).cache.find(_own(launch).unit.key)
        return None if library is None else _binary(library, cached=True)

    def connect(self, stream: int, allocate: Callable[[int], int]) -> None:
        self._stream = stream

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Callable[[], Any]:
        from ._internals.calling import Array, BoundCall

        launch = _own(launch)
        values = [
            value if strides is None else Array(value.data_ptr(), str(value.dtype), tuple(value.shape), strides)
            for value, strides in zip(args, launch.strides, strict=True)
        ]
        path = self._library(launch).folder / LIBRARY
        return BoundCall(path, values[: launch.inputs], values[launch.inputs :], self.device.index, self._stream)

    def _library(self, launch: TileLaunch) -> Library:
        from ._internals import settings

        if kit.in_worker():
            settings.use_cache(launch.cache.tilelangs)
        try:
            return launch.cache.find_or_compile(launch.unit, self.device.shared_bytes)
        except Oversize as error:
            raise kit.Failure("compile_error", str(error)) from None
        except Exception as error:
            raise _compile_failure(error) from None


def adopt(package: bytes) -> None:
    """Keep what `TileRuntime.export` has packed."""
    with zipfile.ZipFile(io.BytesIO(package)) as archive:
        Cache.default().keep(archive.comment.decode(), {name: archive.read(name) for name in archive.namelist()})


def _own(launch: Launch) -> TileLaunch:
    assert isinstance(launch, TileLaunch)
    return launch


def _binary(library: Library, cached: bool) -> Binary:
    facts = attrs.asdict(library.facts)
    return Binary(digest=library.digest, metrics={"shared": facts.pop("shared_bytes")}, cached=cached, **facts)


def _compile_failure(error: Exception) -> kit.Failure:
    """When nvcc fails, TileLang's message has the whole source, and then pages of warnings about its own headers."""
    _, found, log = str(error).rpartition(_NVCC_LOG)
    errors = [line.strip() for line in log.splitlines() if "error" in line and "warning" not in line]
    if found and errors:
        return kit.Failure("compile_error", "\n".join(errors[:5]))
    return kit.Failure.of("compile_error", error)
