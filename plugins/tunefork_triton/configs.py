"""Between `triton.Config`s and spaces: converting, pruning and widening."""

from __future__ import annotations

import random
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Any

import triton

from tunefork import Config, Space, UsageError

from .internals import autotuner

OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "ir_override")
# A pruner takes a list, so of a larger space it sees a fixed sample, and only that is searched.
MAX_PRUNED = 10_000
_WIDER = {"num_warps": (2, 4, 8), "num_stages": (2, 3, 4)}
_SMALLEST_TILE = 16


def to_triton(config: Mapping[str, Any], given: Collection[str] = (), pre_hook: Any = None) -> Any:
    """The options that the call gives, by name, are left to it."""
    options = {name: config.get(name) for name in OPTIONS if name in config or name in given}
    return triton.Config({k: v for k, v in config.items() if k not in OPTIONS}, pre_hook=pre_hook, **options)


def common_hook(configs: Sequence[Any]) -> Any:
    hooks = {config.pre_hook for config in configs}
    return hooks.pop() if len(hooks) == 1 else None


def listed(space: Space) -> list[Config]:
    return list(space if space.size <= MAX_PRUNED else islice(space.sample(random.Random(0)), MAX_PRUNED))


def first_of(space: Space) -> Config:
    for config in space if space.size <= MAX_PRUNED else space.sample(random.Random(0)):
        return config
    raise UsageError("the space is empty: no config meets its constraints")


def allowed(tuner: Any, space: Space | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Space:
    """What the pruners leave of a space, or with none, of the autotuner's own list."""
    if space is None:
        return Space.of(_pruned(tuner, tuner.configs, args, kwargs))
    if not (tuner.early_config_prune or tuner.perf_model):
        return space
    hook, configs = common_hook(tuner.configs), listed(space)
    offered = [to_triton(config, kwargs, hook) for config in configs]
    by_values = {Config(each.all_kwargs()): config for each, config in zip(offered, configs, strict=True)}
    kept = _pruned(tuner, offered, args, kwargs)
    found = [by_values.get(Config(each.all_kwargs())) for each in kept]
    if None in found:  # The pruner made configs of its own.
        return Space.of(kept)
    members = frozenset(filter(None, found))
    return space.where(lambda **values: Config(values) in members) if space.size <= MAX_PRUNED else Space.of(found)


def _pruned(tuner: Any, configs: Sequence[Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    if not (kept := autotuner.prune(tuner, configs, args, kwargs)):
        raise UsageError(f"prune_configs_by leaves no config of {tuner.base_fn.__name__} for this call")
    return kept


def widened(configs: Sequence[Any]) -> Space | None:
    """Every combination of the values in a list, with a step further for tiles, warps and stages.

    None if the configs differ in more than values, as there is then no telling what a new one would need.
    """
    rows = [config.all_kwargs() for config in configs]
    if len({config.pre_hook for config in configs}) > 1 or any("ir_override" in row for row in rows):
        return None
    if len({frozenset(row) for row in rows}) > 1:
        return None
    columns = {name: list(dict.fromkeys(row[name] for row in rows)) for name in rows[0]}
    for name, values in columns.items():
        tiles = all(type(value) is int and value >= _SMALLEST_TILE and value.bit_count() == 1 for value in values)
        if name in _WIDER:
            columns[name] = sorted({*values, *_WIDER[name]})
        # A value that never varies may be no choice at all: the code around the launch may count on it.
        elif tiles and len(values) > 1 and name not in OPTIONS:
            columns[name] = sorted({*values, max(_SMALLEST_TILE, min(values) // 2), 2 * max(values)})
    return Space(**columns)
