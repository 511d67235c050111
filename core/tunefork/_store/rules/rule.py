"""A dispatch rule as the store keeps it, and how it answers for sizes that its sweep never saw."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

import attrs

from ..._model.config import Config
from ..._text import short_hash
from ..files import VERSION
from ..keys import OF_EDITION, Key, distance, to_json, values_from_json


@attrs.frozen
class Step:
    """The configs for the sizes up to one shape."""

    sizes: Mapping[str, int]
    """Only those that the sweep varied."""
    configs: tuple[Config, ...]
    """The cover's configs that work here, fastest first."""
    wrong: tuple[Config, ...] = ()
    """Those that failed a check here."""


@attrs.frozen(kw_only=True, eq=False, slots=False)
class Rule:
    """Which config of a cover runs at which sizes. A sweep makes it, and the next sweep of those sizes replaces it.

    `kernel` and `source` are those of the function alone, so that it finds the rule when it tunes itself. Configs and
    values are portable.
    """

    kernel: str
    source: str
    device: str
    toolchain: str
    sweep: str
    """The edition of the sweep's records."""
    key: Mapping[str, Any]
    """What the keys of those records have in common."""
    fixed: Mapping[str, Any]
    """The traits that all of the sweep's calls had alike."""
    varying: tuple[str, ...]
    """The names of their other traits."""
    sizes: Mapping[str, Mapping[str, int]]
    """For each size of a step: the traits that are a multiple of it, with their factors."""
    steps: tuple[Step, ...]
    open_ended: bool
    """Whether it goes on past its last step. It does not if the sweep saw that configs can fail by the sizes."""
    finished: datetime

    @functools.cached_property
    def id(self) -> str:
        """A hash of the calls that it is for, whatever it says of them."""
        edition = [getattr(self, name) for name in OF_EDITION]
        calls = [to_json(self.key), to_json(self.fixed), sorted(self.sizes)]
        return short_hash(json.dumps([edition, calls], sort_keys=True))

    @functools.cached_property
    def configs(self) -> tuple[Config, ...]:
        return tuple(dict.fromkeys(config for step in self.steps for config in (*step.configs, *step.wrong)))

    def is_for(self, key: Key) -> bool:
        """Whether it is for a function of the key's name, on its device and with its toolchain."""
        return (self.kernel, self.device, self.toolchain) == (key.kernel, key.device, key.toolchain)

    def reaches(self, sizes: Mapping[str, int]) -> bool:
        """Whether some step is at least as large in every size."""
        return any(_fits(sizes, step.sizes) for step in self.steps)

    def step_for(self, sizes: Mapping[str, int]) -> Step:
        """The nearest step above these sizes, less what failed a check in the nearest below."""
        above = _nearest(sizes, (step for step in self.steps if _fits(sizes, step.sizes)))
        if above is None:
            last = _nearest(sizes, self.steps) or self.steps[-1]
            return last if self.open_ended else attrs.evolve(last, configs=())
        below = _nearest(sizes, (step for step in self.steps if _fits(step.sizes, sizes))) or above
        right = [config for config in above.configs if config not in below.wrong]
        right.sort(key=lambda config: config not in below.configs)
        return Step(above.sizes, tuple(right), (*above.wrong, *below.wrong))

    def to_json(self) -> dict[str, Any]:
        """A step names its configs by their places in `configs`."""

        def entry(step: Step) -> dict[str, Any]:
            wrong = {"wrong": list(map(self.configs.index, step.wrong))} if step.wrong else {}
            return {"sizes": dict(step.sizes), "configs": list(map(self.configs.index, step.configs)), **wrong}

        return {
            "version": VERSION,
            **{name: getattr(self, name) for name in (*OF_EDITION, "sweep")},
            **{name: to_json(getattr(self, name)) for name in ("key", "fixed", "varying", "sizes", "configs")},
            "open_ended": self.open_ended,
            "finished": self.finished.isoformat(timespec="microseconds"),
            "entries": list(map(entry, self.steps)),
        }

    @classmethod
    def from_json(cls, data: Any) -> Rule:
        if data["version"] != VERSION:
            raise ValueError(f"a rule has format {data['version']!r}, and this tunefork reads {VERSION}")
        configs = [Config(values_from_json(config)) for config in data["configs"]]
        sizes = {name: _counts(factors) for name, factors in data["sizes"].items()}
        steps = tuple(
            Step(_counts(each["sizes"]), _named(each["configs"], configs), _named(each.get("wrong", ()), configs))
            for each in data["entries"]
        )
        if not steps or any(step.sizes.keys() != sizes.keys() for step in steps):
            raise ValueError("a rule has no entries, or one with other sizes than its own")
        if (finished := datetime.fromisoformat(data["finished"])).tzinfo is None:
            raise ValueError("a rule's time has no zone")
        return cls(
            **{name: str(data[name]) for name in (*OF_EDITION, "sweep")},
            key=values_from_json(data["key"]),
            fixed=values_from_json(data["fixed"]),
            varying=tuple(map(str, data["varying"])),
            sizes=sizes,
            steps=steps,
            open_ended=data["open_ended"] is True,
            finished=finished,
        )


def newest_of_each(rules: Iterable[Rule]) -> list[Rule]:
    """The rules that no later one has replaced, oldest first."""
    newest = {rule.id: rule for rule in sorted(rules, key=lambda rule: rule.finished)}
    return sorted(newest.values(), key=lambda rule: (rule.finished, rule.id))


def _fits(small: Mapping[str, int], large: Mapping[str, int]) -> bool:
    return all(size <= large[name] for name, size in small.items())


def _nearest(sizes: Mapping[str, int], steps: Iterable[Step]) -> Step | None:
    return min(steps, key=lambda step: distance(sizes, step.sizes), default=None)


def _counts(data: Any) -> dict[str, int]:
    if not all(type(value) is int and value >= 1 for value in data.values()):
        raise ValueError("a rule has a size that is not a positive whole number")
    return dict(data)


def _named(places: Any, configs: list[Config]) -> tuple[Config, ...]:
    if not all(type(place) is int and 0 <= place < len(configs) for place in places):
        raise ValueError("a rule names a config that it does not have")
    return tuple(configs[place] for place in places)
