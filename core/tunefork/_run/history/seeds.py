"""Finds the imported configs that suit a problem, and fits them into its space."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import Any

from ..._model.config import Config
from ..._model.problem import Problem
from ..._model.space import Space
from ..._store.folders import KeyFolder
from ..._store.imported import ForeignKey, Import, imports_of
from ..._store.keys import distance
from ..heuristics import Advice

MAX_SEEDS = 4
_MAX_FITTED, _MAX_COMPLETIONS, _MAX_LISTED, _MAX_VALUES = 32, 500, 20_000, 1000
# Each as so many doublings of a size.
_OTHER_VALUE, _OTHER_DEVICE, _NO_KERNEL, _RUNNER_UP = 2.0, 2.0, 0.5, 1.0


def find_seeds(key_folder: KeyFolder, advice: Advice, *, certain: bool = False) -> list[Config]:
    """The imported configs to try first, the most promising in front.

    `certain` takes only those from files that name this kernel, and no other device.
    """
    problem = advice.problem
    names = dict.fromkeys([problem.name, getattr(problem.adapter.unwrap(problem.fn), "__name__", problem.name)])
    kernels: list[str | None] = [*names] if certain else [*names, None]
    files = [each for name in kernels for each in imports_of(key_folder.root, name)]
    files.sort(key=lambda each: (each.added, each.id), reverse=True)
    offers = [offer for each in files for offer in _offers(each, key_folder.key.call, problem, certain)]
    if not offers:
        return []
    usual: Mapping[str, Any] = problem.default or next(advice.suggestions(), {})
    foreign = dict.fromkeys(config for _, config in sorted(offers, key=lambda offer: offer[0]))
    seeds: dict[Config, None] = {}
    for config in islice(foreign, _MAX_FITTED):
        if (seed := next((c for c in _fits(config, problem.space, usual) if not advice.reject(c)), None)) is not None:
            seeds[seed] = None
        if len(seeds) == MAX_SEEDS:
            break
    return list(seeds)


def _offers(file: Import, call: Mapping[str, Any], problem: Problem, certain: bool) -> Iterator[tuple[float, Config]]:
    """The configs of one imported file, each after its distance from this call."""
    elsewhere = file.device is not None and not _same_model(file.device, problem.device.name)
    if certain and elsewhere:
        return
    tunables, named = problem.space.tunables, {**problem.shape, **call}
    folded = {name.lower(): name for name in tunables}
    for key, configs in file.entries:
        # A file that names no kernel is known by its sizes and its tunables.
        sizes = [name for name, value in key.items() if type(value) is int] if isinstance(key, Mapping) else []
        if file.kernel is None and not all(name in named for name in sizes):
            continue
        gap = _gap(key, call, named) + _OTHER_DEVICE * elsewhere + _NO_KERNEL * (file.kernel is None)
        for rank, spelt in enumerate(configs):
            config = Config(
                {name if name in tunables else folded.get(name.lower(), name): v for name, v in spelt.items()}
            )
            if sum(name in tunables for name in config) > (0 if file.kernel else len(config) / 2):
                yield gap + _RUNNER_UP * rank, config


def _same_model(foreign: str, own: str) -> bool:
    """Files shorten names: nvidia_h100 stands for NVIDIA H100 80GB HBM3."""
    theirs, ours = (re.findall("[a-z0-9]+", name.lower()) for name in (foreign, own))
    return ours[: len(theirs)] == theirs


def _gap(key: ForeignKey, call: Mapping[str, Any], named: Mapping[str, Any]) -> float:
    if isinstance(key, Mapping):
        pairs = [(value, named.get(name)) for name, value in key.items()]
    else:
        pairs = list(zip(key, call.values(), strict=False))
    gaps = (distance({"": theirs}, {"": ours}) for theirs, ours in pairs)
    return sum(_OTHER_VALUE if gap == math.inf else gap for gap in gaps)


def _fits(foreign: Config, space: Space, usual: Mapping[str, Any]) -> Iterator[Config]:
    """The configs of the space that keep what `foreign` says of its tunables, with the `usual` values for the rest."""
    given = {name: _closest(values, foreign[name]) for name, values in space.tunables.items() if name in foreign}
    if not all(given.values()):
        return
    if space.explicit:
        agreeing = (
            config
            for config in islice(space, _MAX_LISTED)
            if all(name not in config or config[name] in values for name, values in given.items())
        )
        yield from sorted(agreeing, key=lambda config: sum(usual.get(name) != config[name] for name in config))
        return
    axes = [
        given.get(name) or dict.fromkeys([*([usual[name]] if name in usual else []), *values[:_MAX_VALUES]])
        for name, values in space.tunables.items()
    ]
    for values in islice(product(*axes), _MAX_COMPLETIONS):
        if (config := Config(dict(zip(space.tunables, values, strict=True)))) in space:
            yield config


def _closest(values: Sequence[Any], wanted: Any) -> list[Any]:
    """That value, one that is spelt like it, or the nearest number. Empty if there is none."""
    if isinstance(values, range):
        at = (wanted - values.start) // values.step if type(wanted) is int else 0
        values = values[max(0, min(at, len(values) - 1)) :][:2]
    if same := [each for each in values if each == wanted or str(each) == str(wanted)]:
        return same[:1]
    numbers = [each for each in values if type(each) in (int, float)]
    if type(wanted) not in (int, float) or not numbers or abs(wanted) > 1e300:
        return []
    return [min(numbers, key=lambda each: abs(each - wanted))]
