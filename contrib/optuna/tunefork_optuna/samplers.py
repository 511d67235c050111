"""Makes the sampler for one run from the name, class or instance that the user gave."""

from __future__ import annotations

import copy
import importlib.util
import inspect
import threading
from collections.abc import Iterator
from typing import Any

from optuna import samplers

from tunefork import UsageError, kit

from .calls import calling_optuna

# Optuna imports these only after a sampler's random start, when trials have already been spent.
_NEEDS = {
    samplers.CmaEsSampler: ("cmaes",),
    samplers.GPSampler: ("scipy", "torch"),
    samplers.QMCSampler: ("scipy",),
}


def make_sampler(choice: Any, arguments: str, seed: int) -> samplers.BaseSampler:
    """`choice` is a name, an import path, a class, a function that makes a sampler, or a sampler."""
    with calling_optuna():
        found = _find(choice) if isinstance(choice, str) else choice
        if isinstance(found, samplers.BaseSampler):
            if arguments:
                raise UsageError("arguments= is for a sampler's class, but this sampler is already made")
            sampler = _unshared(found)
        else:
            sampler = _construct(found, _parse(arguments), seed)
    for kind, packages in _NEEDS.items():
        if not isinstance(sampler, kind):
            continue
        missing = [package for package in packages if not importlib.util.find_spec(package)]
        if missing:
            raise UsageError(f"{kind.__name__} needs {' and '.join(missing)}: pip install {' '.join(missing)}")
    return sampler


def _find(name: str) -> Any:
    if ":" in name or "." in name:
        path = name if ":" in name else ":".join(name.rsplit(".", 1))
        try:
            return kit.resolve(path)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            raise UsageError(f"cannot load the sampler {name!r}: {error}") from None
    classes = {
        _short(title): value
        for title, value in vars(samplers).items()
        if isinstance(value, type) and issubclass(value, samplers.BaseSampler) and not inspect.isabstract(value)
    }
    if _short(name) not in classes:
        raise UsageError(f"unknown sampler {name!r}: choose from {', '.join(sorted(classes))}, or give module:Class")
    return classes[_short(name)]


def _short(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "").removesuffix("sampler")


def _parse(arguments: str) -> dict[str, Any]:
    pairs = [each.partition("=") for each in arguments.replace(",", " ").split()]
    if not all(key and value for key, _, value in pairs):
        raise UsageError(f"arguments must be key=value with spaces between, not {arguments!r}")
    return {key: kit.read_value(value) for key, _, value in pairs}


def _construct(maker: Any, arguments: dict[str, Any], seed: int) -> samplers.BaseSampler:
    if not callable(maker):
        raise UsageError(f"sampler must be a name, an Optuna sampler or its class, not {maker!r}")
    title = getattr(maker, "__name__", repr(maker))
    try:
        seeded = {"seed": seed} if "seed" in inspect.signature(maker).parameters else {}
        sampler = maker(**{**seeded, **arguments})
    except (TypeError, ValueError) as error:
        raise UsageError(f"cannot make the sampler {title}: {error}") from None
    if not isinstance(sampler, samplers.BaseSampler):
        raise UsageError(f"{title} gives a {type(sampler).__name__}, which is no Optuna sampler")
    return sampler


def _unshared(sampler: samplers.BaseSampler) -> samplers.BaseSampler:
    """A sampler keeps state about its study, and one strategy may serve many runs."""
    try:
        return copy.deepcopy(sampler, {id(lock): threading.Lock() for lock in _locks(sampler)})
    except (TypeError, copy.Error):  # It holds a connection, say.
        return sampler


def _locks(sampler: samplers.BaseSampler) -> Iterator[object]:
    """The genetic samplers have one, and a lock cannot be copied."""
    for value in vars(sampler).values():
        if isinstance(value, samplers.BaseSampler):
            yield from _locks(value)
        elif isinstance(value, type(threading.Lock())):
            yield value
