"""Turns a target (a ready kernel's name, `file.py:name`, or a data file) into a kernel, and a kernel into a call."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from .._errors import TuneforkError, UsageError, describe
from .._model.arrays import dtype_name
from .._model.contracts import KernelSource, Provider
from .._model.device import Device
from .._model.kernel import Kernel
from .._plugins.registry import lookup, registry
from .._plugins.selection import pick_device
from .._spelling import instantiate
from .._system.scripts import portable, run_file, split_file_target
from .inputs import paths_in


def _find_target(target: str) -> tuple[str | None, Kernel | KernelSource]:
    """The target's name, if it has one, and what it stands for."""
    if (file := split_file_target(target)) is not None:
        return file[1], _from_file(Path(file[0]).expanduser(), file[1])
    offers = registry().offers("kernel")
    head = target.partition(":")[0]
    if not any(head in (offer.name, f"{offer.plugin}/{offer.name}") for offer in offers.values()):
        for key, offer in offers.items():
            if target.lower().endswith(offer.value.suffixes):
                return None, instantiate(offer.value, f"kernel {key}", {"path": target})
        if Path(target).is_file():
            endings = ", ".join(suffix for offer in offers.values() for suffix in offer.value.suffixes)
            raise UsageError(f"cannot tune {target}: a file must be file.py:name, or end in one of {endings}")
        if os.path.isfile(script := f"{head.replace('.', '/')}.py"):
            raise UsageError(f"a target names a file, not a module: write {script}{target.removeprefix(head)}")
    return head.rpartition("/")[2], lookup(KernelSource, target)


def build_kernel(target: str | Kernel | KernelSource, provider: str | Provider | None) -> tuple[Kernel, Device]:
    """The target's kernel, and the device that it was built for: the best that the provider supports."""
    name, source = _find_target(target) if isinstance(target, str) else (None, target)
    device = pick_device(None, None if provider is None else lookup(Provider, provider))
    kernel = source if isinstance(source, Kernel) else source.build(device)
    files = [*kernel.files, *paths_in(source)]
    if isinstance(target, str):
        script = split_file_target(target)
        files.append(Path(os.path.expanduser(script[0] if script else target)))
        kernel = attrs.evolve(kernel, target=portable(target))
    return attrs.evolve(kernel, name=kernel.name or name, files=tuple(files)), device


def full_shape(kernel: Kernel, shape: Mapping[str, int]) -> dict[str, int]:
    for size in shape:
        if size not in kernel.shape:
            sizes = ", ".join(kernel.shape) or "none"
            raise UsageError(f"{kernel.name or 'the kernel'} has no size {size!r}: its sizes are {sizes}")
    return {**kernel.shape, **shape}


def make_call(
    kernel: Kernel, shape: Mapping[str, int] | None, dtype: object, place: str
) -> tuple[dict[str, int], str | None, tuple[Any, ...]]:
    """The full shape, the dtype, and the arguments made for them."""
    name = kernel.name or "the kernel"
    sizes = full_shape(kernel, shape or {})
    supported = [dtype_name(each) for each in kernel.dtypes]
    chosen = dtype_name(dtype) if dtype is not None else next(iter(supported), None)
    if supported and chosen not in supported:
        raise UsageError(f"{name} does not support the dtype {dtype!r}: choose from {', '.join(supported)}")
    try:
        args = kernel.make_args(sizes, chosen or "float32", place)
    except TuneforkError:
        raise
    except Exception as error:
        raise UsageError(f"cannot make the arguments of {name} at {sizes}: {describe(error)}") from error
    if not isinstance(args, tuple | list):
        raise UsageError(f"make_args of {name} must return a tuple of arguments, not a {type(args).__name__}")
    return sizes, chosen, tuple(args)


def _from_file(path: Path, name: str | None) -> Kernel | KernelSource:
    if not path.is_file():
        raise UsageError(f"no such file: {path}")
    names = run_file(path)
    found = {key: value for key, value in names.items() if isinstance(value, Kernel | KernelSource)}
    if name is None and len(found) == 1:
        return next(iter(found.values()))
    if name in found:
        return found[name]
    if not found:
        problem = f"{name} in {path} is no tunefork.Kernel" if name in names else f"{path} defines no tunefork.Kernel"
        raise UsageError(
            f"{problem}: write one, as in Kernel(fn=..., space=..., make_args=...), "
            "or tune a program's autotuned kernels with: tunefork run -- python PROGRAM.py"
        )
    problem = f"{path} has no tunefork.Kernel named {name!r}" if name else f"write {path}:NAME"
    raise UsageError(f"{problem}: it defines {', '.join(found)}")
