"""Views of a Helion space: smaller spaces around one config, for a model to search."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tunefork import Config, Space

from ..configs import field_of
from ..space import HelionSpace

# These decide the tiles and their order, and with that most of the time.
_COARSE = (
    "block_sizes",
    "reduction_loops",
    "num_warps",
    "num_stages",
    "pid_type",
    "num_sm_multiplier",
    "l2_groupings",
    "loop_orders",
    "flatten_loops",
)
# These have an item for each load or store. To change one alone often gains nothing where to change all does.
_IN_UNISON = ("indexing", "atomic_indexing", "load_eviction_policies")
_MIXED = "as they are"
# Descriptors that the device makes are often slower than pointers, which would hide the gain of those from the host.
_ON_HOST = "host_tensor_descriptors"


class View:
    """The whole space, as it is."""

    def __init__(self, whole: HelionSpace) -> None:
        self.whole = whole
        self.space: Space = whole

    def narrow(self, config: Config) -> Config:
        """The point of this view that is most like a config."""
        return config

    def widen(self, point: Mapping[str, Any]) -> Config:
        return Config(point)


class CoarseView(View):
    """The tunables that matter most, and one for each list that moves in unison. All others are as in `base`."""

    def __init__(self, whole: HelionSpace, base: Config) -> None:
        super().__init__(whole)
        self._base, fields = base, (*_COARSE, *whole.binding.own_tunables)
        self._free = [name for name in whole.tunables if field_of(name) in fields]
        lists = {field: [name for name in whole.tunables if field_of(name) == field] for field in _IN_UNISON}
        self._lists = {field: names for field, names in lists.items() if names}
        self._has_host_choice = len(whole.tunables.get(_ON_HOST, ())) > 1
        tunables = {name: whole.tunables[name] for name in self._free}
        for field, names in self._lists.items():
            common = [each for each in whole.tunables[names[0]] if all(each in whole.tunables[n] for n in names)]
            tunables[field] = [*common, self._shared(base, field)]
        self.space = Space(**tunables)

    def narrow(self, config: Config) -> Config:
        shared = {field: self._shared(config, field) for field in self._lists}
        return Config({name: config[name] for name in self._free}, **shared)

    def widen(self, point: Mapping[str, Any]) -> Config:
        lists = {name: point[field] for field, names in self._lists.items() if point[field] != _MIXED for name in names}
        values = {**self._base, **{name: point[name] for name in self._free}, **lists}
        if self._has_host_choice:
            values[_ON_HOST] = "tensor_descriptor" in values.values()
        return Config(values)

    def moves_in_unison(self) -> Iterator[Config]:
        """The configs that differ from `base` in one whole list."""
        point = self.narrow(self._base)
        for field in self._lists:
            for value in self.space.tunables[field]:
                yield self.widen({**point, field: value})

    def _shared(self, config: Config, field: str) -> Any:
        values = {config[name] for name in self._lists[field]}
        return values.pop() if len(values) == 1 else _MIXED
