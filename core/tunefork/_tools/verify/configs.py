"""Picks the configs to check: all of a small space, a sample of a vast one, or those that the user names."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from ..._model.config import Config
from ..._model.space import Space
from ..._spelling import read_value
from .shapes import spread

# Of a tunable with more values than this, such as a long range, so many are covered.
_MAX_VALUES = 256


def pick_configs(space: Space, limit: int, seed: int) -> tuple[list[Config], bool]:
    """The configs to check, and whether they are only a sample.

    The first ones cover every value of every tunable, and may pass `limit` to do so. The rest are in random order.
    """
    rng = random.Random(seed)
    drawn = list(islice(space.sample(rng), None if space.explicit else limit + 1))
    missing = dict.fromkeys(covered_values(space))
    cover = []
    for config in drawn:
        if any(pair in missing for pair in config.items()):
            cover.append(config)
            for pair in config.items():
                missing.pop(pair, None)
    while missing and len(drawn) > limit:
        (name, value), _ = missing.popitem()
        for config in islice(_narrowed(space, {name: [value]}, rng), 1):
            cover.append(config)
            for pair in config.items():
                missing.pop(pair, None)
    picked = list(dict.fromkeys([*cover, *drawn]))[: max(limit, len(cover))]
    is_whole = len(drawn) <= limit or len(picked) == space.size
    return picked, not is_whole


def covered_values(space: Space) -> Iterator[tuple[str, Any]]:
    """Each tunable's name with each of its values."""
    for name, values in space.tunables.items():
        for value in spread(values, _MAX_VALUES):
            yield name, value


def named_configs(space: Space, wanted: Mapping[str, Any], limit: int) -> list[Config]:
    """Up to `limit` of the space's configs that have the wanted values, each given as itself or as its text."""
    if not wanted.keys() <= space.tunables.keys():
        return []
    choices = {name: _meant(space.tunables[name], value) for name, value in wanted.items()}
    if not all(choices.values()):
        return []
    found = list(islice(_narrowed(space, choices, random.Random(0)), limit))
    # In a list, one config may be another with one more tunable.
    return [config for config in found if config.keys() == wanted.keys()] or found


def value_text(value: object) -> str:
    """A tunable's value as the command line names it. A function's own text would hold its address."""
    return str(getattr(value, "__name__", value))


def _meant(values: Sequence[Any], wanted: Any) -> list[Any]:
    meant = read_value(wanted) if isinstance(wanted, str) else wanted
    if isinstance(values, range):
        return [meant] if type(meant) is int and meant in values else []
    by_text = [value for value in values if value_text(value) == wanted]
    return by_text or [value for value in values if value == meant]


def _narrowed(space: Space, choices: Mapping[str, Sequence[Any]], rng: random.Random) -> Iterator[Config]:
    """The configs whose values are among the choices, found without a walk through all of a vast space."""
    if space.explicit:
        return (each for each in space if all(name in each and each[name] in choices[name] for name in choices))
    return Space(**{**space.tunables, **choices}).where(lambda **values: values in space).sample(rng)
