"""A traced kernel's space, configs and generated code."""

from __future__ import annotations

import functools
import itertools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import helion
from helion.autotuner import config_fragment
from helion.autotuner.base_search import normalize_autotune_seed_configs
from torch._inductor.codecache import PyCodeCache

from tunefork import Config, UsageError

from ..configs import field_of, from_fields, frozen, to_fields

_MAX_VALUES = 720


class Binding:
    """A kernel that Helion has traced for one kind of call: its configs, and the code of each."""

    def __init__(self, bound: Any) -> None:
        self._bound, self._spec, self._settings = bound, bound.config_spec, bound.settings

    @classmethod
    def of(cls, kernel: Any, args: Sequence[Any]) -> Binding:
        return cls(kernel.bind(tuple(args)))

    @functools.cached_property
    def _generation(self) -> Any:
        return self._spec.create_config_generation(
            overrides=self._settings.autotune_config_overrides or None,
            advanced_controls_files=self._settings.autotune_search_acf or None,
        )

    @property
    def obstacle(self) -> str | None:
        """Why only Helion can tune this kernel."""
        if self._settings.backend != "triton":
            return f"its backend is {self._settings.backend}, and not Triton"
        if self._settings.distributed or self._bound.env.process_group_name is not None:
            return "it runs on several devices together"
        return None

    @property
    def own_tunables(self) -> list[str]:
        """The fields that the kernel has declared with `hl.register_tunable`."""
        return list(self._spec.user_defined_tunables)

    @property
    def product_sides(self) -> list[str]:
        """The block sizes that are the rows or the columns of a matrix product."""
        sizes = self._spec.block_sizes
        sides = {side for fact in self._spec.matmul_facts for side in (fact.m_block_id, fact.n_block_id)}
        return [f"block_sizes[{index}]" for index, each in enumerate(sizes.valid_block_ids()) if each in sides]

    def tunables(self) -> dict[str, Sequence[Any]]:
        """The values that Helion would search. A tunable of a kind whose values cannot be listed keeps its default."""
        found: dict[str, Sequence[Any]] = {name: [value] for name, value in self.plain().items()}
        for field, (places, is_sequence) in self._generation._key_to_flat_indices.items():
            fragments = [self._generation.flat_spec[place] for place in places]
            if not is_sequence and isinstance(whole := fragments[0], config_fragment.ListOf):
                fragments, is_sequence = [whole.inner] * whole.length, True
            for index, fragment in enumerate(fragments):
                name = f"{field}[{index}]" if is_sequence else field
                if name in found and field not in self._overrides and (values := _values(field, fragment)):
                    found[name] = values
        return found

    def plain(self) -> Config:
        """The cautious config whose answer Helion itself takes for the right one."""
        return self._spelt(self._spec.autotune_reference_config())

    def default(self) -> Config:
        """What runs with no tuning. It may come from Helion's heuristics."""
        return self._spelt(self._spec.default_config())

    def seeds(self) -> list[Config]:
        """The user's, and then those of Helion's heuristics."""
        users = self._generation.user_seed_flat_config_pairs(normalize_autotune_seed_configs(self._settings))
        return [self._spelt(config) for _, config in (*users, *self._generation.seed_flat_config_pairs())]

    def canonical(self, config: Mapping[str, Any]) -> Config | None:
        """The config after Helion's repairs, which is the same for many that mean the same. None if it is invalid."""
        try:
            repaired = self._generation.unflatten(self._generation.flatten(to_helion(config)))
        except helion.exc.InvalidConfig:
            return None
        if (keep := self._settings.autotune_config_filter) is not None and (repaired := keep(repaired)) is None:
            return None
        return self._named(repaired)

    def objection(self, config: Mapping[str, Any]) -> str | None:
        """Why Helion, or the user's filter, will not have the config as it is."""
        try:
            complete = self._spec.normalized_config(to_helion(config))
        except helion.exc.InvalidConfig as error:
            return str(error)
        keep = self._settings.autotune_config_filter
        if keep is not None and keep(helion.Config(**complete.config)) != complete:
            return "autotune_config_filter rules it out"
        return None

    def source(self, config: Mapping[str, Any]) -> str:
        """The very text that Helion will run the config from, so that it finds the binary in Triton's cache."""
        return str(self._bound.to_triton_code(to_helion(config), emit_repro_caller=self._settings.print_output_code))

    def load(self, source: str) -> types.ModuleType:
        """Import generated code as Helion does. That includes its choice of a folder for Triton's cache."""
        self._bound.env.backend.setup_compile_cache_dir(self._bound.env.device.index or 0)
        return PyCodeCache.load(source)

    def compile(self, config: Mapping[str, Any]) -> Callable[..., Any]:
        """The config's host function. Helion keeps it."""
        return self._bound.compile_config(to_helion(config), allow_print=False)  # type: ignore[no-any-return]

    def users_modules(self) -> dict[str, types.ModuleType]:
        """The modules whose globals generated code may read, by the names that it gives them."""
        imports = self._bound.host_function.global_imports.values()
        return {each.alias: each.value for each in imports if each.member is None and each.alias}

    @property
    def _overrides(self) -> Mapping[str, Any]:
        return self._settings.autotune_config_overrides or {}

    def _spelt(self, config: Any) -> Config:
        """With the overrides. Some of those, such as `maxnreg`, need another `pid_type` than the config has."""
        for change in ({}, *({"pid_type": each} for each in self._spec.allowed_pid_types)):
            try:
                flat = self._generation.flatten(helion.Config(**{**config.config, **change}))
                return self._named(self._generation.unflatten(flat))
            except helion.exc.InvalidConfig as error:
                cause = error
        raise UsageError(f"no config suits autotune_config_overrides={dict(self._overrides)}: {cause}")

    def _named(self, config: Any) -> Config:
        """With every tunable, where Helion leaves out those that have no effect."""
        flat, fields = self._generation.flatten(config), {}
        for field, (places, is_sequence) in self._generation._key_to_flat_indices.items():
            fields[field] = [flat[place] for place in places] if is_sequence else flat[places[0]]
        if loops := config.config.get("reduction_loops"):
            fields["reduction_loops"] = loops  # The flat form has a number where a config has None.
        searched = {name: value for name, value in from_fields(fields).items() if field_of(name) not in self._overrides}
        return Config({**searched, **from_fields(self._overrides)})


def _values(field: str, fragment: Any) -> Sequence[Any]:
    if isinstance(fragment, config_fragment.PermutationFragment):
        return list(itertools.islice(itertools.permutations(range(fragment.length)), _MAX_VALUES))
    if isinstance(fragment, config_fragment.IntegerFragment):
        return range(fragment.low, fragment.high + 1)
    values = list(map(frozen, fragment.search_values(_MAX_VALUES) or ()))
    # A loop as long as the reduction is no loop.
    return [*values[:-1], None] if field == "reduction_loops" else values


def to_helion(config: Mapping[str, Any]) -> Any:
    return helion.Config(**to_fields(config))


def from_helion(config: Any) -> Config:
    return from_fields(config.config)
