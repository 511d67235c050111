"""Gets the binary that the program itself launches: from the bundle that it runs from, or else through the cache."""

from __future__ import annotations

from tunefork import Miss, kit

from .cache import Cache
from .cubin import Cubin
from .nvrtc import key_of, toolchain
from .source import Source
from .unit import Unit

_FILE = "kernel"
BUNDLES = kit.BundleConnection()


def cubin_to_launch(source: Source, unit: Unit, arch: str) -> Cubin:
    """Raises `Miss` in place of compiling, if the bundle is strict."""
    kit.connect_bundle()
    key, served = key_of(source, unit, arch), BUNDLES.served
    about = {"name": unit.expression.partition("<")[0], "target": f"{arch}, {toolchain()}", "constants": str(unit)}
    cubin = None
    if served is not None and key in served.about:
        cubin = Cubin.unpack(served.files(key).get(_FILE, b""))
    if cubin is None and served is not None and BUNDLES.strict:
        cause = _why_missing(served, about)
        raise Miss(f"the bundle {served.origin} has no binary for {about['name']}, and on_miss is error: {cause}")
    cubin = cubin or Cache.default().find_or_compile(source, unit, arch)
    if BUNDLES.keep is not None:
        BUNDLES.keep(key, kit.BundledEntry(about, {_FILE: cubin.pack()}))
    return cubin


def _why_missing(served: kit.Binaries, wanted: dict[str, str]) -> str:
    others = [each for each in served.about.values() if each.get("name") == wanted["name"]]
    if not others:
        return "the warm-up did not launch that kernel"
    if wanted["target"] not in (targets := {each.get("target", "") for each in others}):
        return f"it was made for {' and '.join(sorted(targets))}, not for {wanted['target']}"
    if wanted in others:
        return "its source, its headers, its options or the release of tunefork-cuda have changed"
    return f"the warm-up did not launch {wanted['constants']}"
