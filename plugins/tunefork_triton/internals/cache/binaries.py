"""A layer between Triton and its cache, which collects binaries and launchers for a bundle, or serves them."""

from __future__ import annotations

import functools
import hashlib
import importlib
import platform
import sysconfig
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import triton
from triton.compiler import ASTSource, CompiledKernel

from tunefork import Miss
from tunefork.kit import Binaries, BundleConnection, BundledEntry, warn_once

from ...private_folder import unpacked
from ..back_end import UnitSource
from ..front_end import is_lowering
from . import specialisation

_COMPILER = importlib.import_module("triton.compiler.compiler")
_BUILD = importlib.import_module("triton.runtime.build")
_MAX_DIFFERENCES = 6
_BUNDLES = BundleConnection()


def serve(binaries: Binaries, strict: bool) -> None:
    _BUNDLES.served, _BUNDLES.strict = binaries, strict
    _put_in_place()


def collect(keep: Callable[[str, BundledEntry], None]) -> None:
    _BUNDLES.keep = keep
    _put_in_place()


def is_cached(key: str, name: str) -> bool:
    """Whether Triton would find the binary that has this key."""
    if _BUNDLES.served is not None and (_BUNDLES.strict or key in _BUNDLES.served.about):
        return True
    return bool(_COMPILER.get_cache_manager(key).get_group(f"{name[:150]}.json"))


class _Entry:
    """One entry of the cache. Triton's own is opened only if the bundle lacks it, as that makes a folder."""

    def __init__(self, open_own: Callable[[str], Any], key: str) -> None:
        self._open_own, self._key = open_own, key

    @functools.cached_property
    def _own(self) -> Any:
        return self._open_own(self._key)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def _bundled(self) -> dict[str, str]:
        served = _BUNDLES.served
        return {} if served is None or self._key not in served.about else _unpacked(served.files, self._key)


class _KernelEntry(_Entry):
    """The files of one compiled kernel."""

    def get_group(self, filename: str) -> Any:
        if filename in (paths := self._bundled()):
            return paths
        return None if _BUNDLES.strict else self._own.get_group(filename)


class _ModuleEntry(_Entry):
    """A C module of Triton's: a launcher, or its driver's."""

    def get_file(self, filename: str) -> Any:
        if (path := self._bundled().get(filename)) is not None:
            return path
        if _BUNDLES.served is not None and _BUNDLES.strict:
            cause = _foreign("launcher", _host()) or "no kernel that it has takes arguments of these types"
            raise Miss(f"the bundle {_BUNDLES.served.origin} lacks {filename}, and on_miss is error: {cause}")
        if (path := self._own.get_file(filename)) is not None:
            self._keep(filename, path)
        return path

    def put(self, data: Any, filename: str, binary: bool = True) -> Any:
        self._keep(filename, path := self._own.put(data, filename, binary))
        return path

    def _keep(self, filename: str, path: str) -> None:
        if _BUNDLES.keep is not None:
            about = {"name": filename.partition(".")[0].strip("_"), "kind": "launcher", "target": _host()}
            _BUNDLES.keep(self._key, BundledEntry(about, {filename: Path(path).read_bytes()}))


def _unpacked(files: Callable[[str], Mapping[str, bytes]], key: str) -> dict[str, str]:
    return unpacked(key, functools.partial(files, key))


@functools.cache
def _put_in_place() -> None:
    for module, kind in ((_COMPILER, _KernelEntry), (_BUILD, _ModuleEntry)):
        vars(module)["get_cache_manager"] = functools.partial(kind, module.get_cache_manager)
    # Triton's own key for a C module depends on whether the program `file` is installed, and since 3.7 on the folders
    # that the compiler searches. Both differ between the image that builds a bundle and the one that runs it.
    vars(_BUILD)["platform_key"] = _host
    if (for_module := getattr(_BUILD, "_get_cache_manager", None)) is not None:
        vars(_BUILD)["_get_cache_manager"] = lambda src, config: for_module(src, _without_folders(config))

    load, make_ir = CompiledKernel.__init__, ASTSource.make_ir

    @functools.wraps(load)
    def load_and_keep(self: Any, src: Any, metadata_group: Mapping[str, str], *rest: Any, **named: Any) -> None:
        load(self, src, metadata_group, *rest, **named)
        if _BUNDLES.keep is not None and not (isinstance(src, UnitSource) or is_lowering()):
            files = {name: Path(path).read_bytes() for name, path in metadata_group.items()}
            _BUNDLES.keep(self.hash, BundledEntry(_about(src, self.metadata._asdict(), self.metadata.target), files))

    @functools.wraps(make_ir)
    def make_ir_unless_strict(self: Any, *parts: Any) -> Any:
        if _BUNDLES.served is not None and not is_lowering():
            _report_miss(_BUNDLES.served, self, parts[-4])
        return make_ir(self, *parts)

    CompiledKernel.__init__, ASTSource.make_ir = load_and_keep, make_ir_unless_strict


def _report_miss(served: Binaries, source: Any, options: Any) -> None:
    """The program is about to compile a kernel."""
    wanted = _about(source, vars(options), triton.runtime.driver.active.get_current_target())
    foreign = _foreign("kernel", wanted["target"])
    if not _BUNDLES.strict:
        if foreign:
            warn_once(f"kernels are compiled despite the bundle {served.origin}: {foreign}")
        return
    others = [each for each in served.about.values() if each.get("name") == wanted["name"]]
    cause = "the warm-up did not launch that kernel"
    if others:
        listed = min((_differences(wanted, other) for other in others), key=len)[:_MAX_DIFFERENCES]
        cause = f"against the closest, {'; '.join(listed)}" if listed else "Triton's build or its settings differ"
    raise Miss(f"the bundle {served.origin} has no binary for {source.name}, and on_miss is error: {foreign or cause}")


def _differences(wanted: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    differing = (name for name in wanted if name in other and other[name] != wanted[name])
    return [f"{name} is {wanted[name]}, not {other[name]}" for name in differing]


def _foreign(kind: str, target: str) -> str | None:
    """Says so if the bundle has entries of this kind, and all are for other targets."""
    assert _BUNDLES.served is not None
    targets = {about.get("target", "") for about in _BUNDLES.served.about.values() if about.get("kind") == kind}
    return (
        f"it was made for {' and '.join(sorted(targets))}, not for {target}"
        if targets and target not in targets
        else None
    )


def _about(source: Any, options: Mapping[str, Any], target: Any) -> dict[str, str]:
    arch = f"sm_{target.arch}" if target.backend == "cuda" else target.arch
    about = {"name": source.name, "kind": "kernel", "target": f"{arch}, triton {triton.__version__}"}
    words = specialisation.spell(source, options)
    if "the hash of the source" in words:  # It ends in a line number, which counts too.
        words["the hash of the source"] = hashlib.sha256(words["the hash of the source"].encode()).hexdigest()[:8]
    return {**words, **about}


def _host() -> str:
    """What a C module is built for."""
    return f"{sysconfig.get_config_var('SOABI') or platform.machine()}, triton {triton.__version__}"


def _without_folders(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if not name.endswith("_dirs")}
