"""Gets the kernel that the program itself launches: from the bundle that it runs from, or else through the cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tunefork import Device, Miss, UsageError, kit

from ._internals import settings
from ._internals.compiling import load_kernel
from ._internals.tracing import Trace
from .bundles import BUNDLES
from .cache import Cache
from .factory import Factory
from .library import Library
from .unit import Unit


def build_as_called(jit: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The kernel for a call of the user's function itself."""
    factory = Factory(jit)
    settings.refuse_unhandled(jit, factory.name)
    if factory.is_eager:
        values, constants = factory.split(args, kwargs)
    else:
        values, constants = [], factory.own_signature.bind(*args, **kwargs).arguments
    return build(factory, factory.trace(values, constants), values)


def build(factory: Factory, trace: Trace, values: Sequence[Any]) -> Any:
    """A `tilelang.JITKernel` for the device of the values. Raises `Miss` in place of compiling, if a bundle says so."""
    device = device_of(factory.name, values)
    unit = _unit(factory, trace, device)
    return load_kernel(trace.func, unit, _library(factory.name, unit, device))


def is_compiled(factory: Factory, trace: Trace, values: Sequence[Any]) -> bool:
    key = _unit(factory, trace, device_of(factory.name, values)).key
    return (BUNDLES.served is not None and key in BUNDLES.served.about) or Cache.default().find(key) is not None


def device_of(name: str, values: Sequence[Any]) -> Device:
    """That of the first tensor, or else the current one."""
    place = next((each.device for each in values if isinstance(each, torch.Tensor)), torch.device("cuda"))
    if place.type != "cuda" or torch.version.hip or not torch.cuda.is_available():
        raise UsageError(f"{name} needs an NVIDIA GPU, with its tensors on it")
    card: Any = torch.cuda.get_device_properties(place)
    return Device("cuda", arch=f"sm_{card.major}{card.minor}", shared_bytes=card.shared_memory_per_block_optin)


def _unit(factory: Factory, trace: Trace, device: Device) -> Unit:
    return trace.unit(settings.target_of(factory.jit, factory.name, device.arch))


def _library(name: str, unit: Unit, device: Device) -> Library:
    kit.connect_bundle()
    cache, served = Cache.default(), BUNDLES.served
    if served is not None and unit.key in served.about:
        library = cache.find(unit.key) or cache.keep(unit.key, served.files(unit.key))
    elif served is not None and BUNDLES.strict:
        cause = f"the warm-up did not launch this code for {device.arch} with {unit.toolchain}"
        raise Miss(f"the bundle {served.origin} has no binary for {name}, and on_miss is error: {cause}")
    else:
        library = cache.find_or_compile(unit, device.shared_bytes)
    if BUNDLES.keep is not None:
        about = {"name": name, "target": f"{device.arch}, {unit.toolchain}"}
        BUNDLES.keep(unit.key, kit.BundledEntry(about, library.files()))
    return library
