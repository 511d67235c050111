"""Every use of Helion's private names, as they are in 1.5, and of PyTorch's."""

from __future__ import annotations

import functools
import itertools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import helion
from helion.autotuner import config_fragment
from helion.autotuner.base_search import normalize_autotune_seed_configs
from helion.autotuner.benchmark_provider import BenchmarkProvider, BenchmarkResult, IsolatedBenchmarkFailure
from helion.runtime.kernel import BoundKernel, _input_tensor_aliases
from helion.runtime.settings import default_autotuner_fn
from torch._inductor.codecache import PyCodeCache
from torch.utils._python_dispatch import TorchDispatchMode

from tunefork import Config

from .configs import field_of, from_fields, frozen, to_fields

__all__ = ["BenchmarkProvider", "BenchmarkResult", "IsolatedBenchmarkFailure", "TorchDispatchMode"]

_MAX_VALUES = 720
# The settings that change nothing in a config's code. Any other counts, also one that a later release adds.
_NOT_OF_CODE = ("autotune", "disable_autotuner", "force_autotune", "print_", "ignore_warnings", "output_origin_lines")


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
        return self._named(self._generation.unflatten(self._generation.flatten(config)))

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


def listed_configs(kernel: Any) -> list[Config]:
    return list(map(from_helion, kernel.configs))


def code_settings(kernel: Any) -> dict[str, Any]:
    """The settings that decide what code a config gives."""
    return {name: value for name, value in kernel.settings.to_dict().items() if not name.startswith(_NOT_OF_CODE)}


def is_constant(kernel: Any, name: str) -> bool:
    """Whether a parameter is annotated as `hl.constexpr`."""
    annotations = dict(zip(kernel.signature.parameters, kernel._annotations, strict=True))
    return annotations[name] is helion.language.constexpr


def other_specialisation(kernel: Any, args: Sequence[Any]) -> dict[str, Any]:
    """What Helion tunes a call apart by, beside each argument alone: which are one tensor, and the kernel's `key=`."""
    found: dict[str, Any] = {}
    if (aliases := _input_tensor_aliases(args)) is not None:
        found["helion.aliases"] = str(aliases)  # As text, since numbers would count as sizes.
    if kernel._key_fn is not None:
        found["helion.key"] = kernel._key_fn(*args)
    return found


def launch_options(options: Mapping[str, Any]) -> dict[str, Any] | None:
    """What Helion's launcher passes on to Triton. None if it would do more than launch, such as add arguments."""
    if any(value for name, value in options.items() if name.startswith("_")):
        return None
    given = {name: value for name, value in options.items() if not name.startswith("_")}
    return {name: value for name, value in given.items() if not (name == "ptx_options" and value is None)}


def run_host(function: Callable[..., Any], args: Sequence[Any], launcher: Callable[..., object]) -> Any:
    """Call a generated host function, which hands its launches to `launcher`."""
    return function(*args, _launcher=launcher)


def has_own_autotuner(kernel: Any) -> bool:
    return kernel.settings.autotuner_fn is not default_autotuner_fn


def intercept_tuning(choose: Callable[[Any, tuple[Any, ...], bool], Any]) -> None:
    """Have `choose(bound, args, force)` give each config that Helion would search for, or None to leave it to Helion.

    An `autotuner_fn` alone is never asked about a list of configs. And it runs while Triton's cache is a temporary
    folder, so that the winner would be compiled again, and another shape's search would find no binary.
    """
    if hasattr(original := BoundKernel.autotune, "asks_tunefork"):
        return

    @functools.wraps(original)
    def autotune(bound: Any, args: Sequence[Any], *, force: bool = True, **options: Any) -> Any:
        kernel, settings = bound.kernel, bound.settings
        complete, is_forced = kernel.normalize_args(*args), force or settings.force_autotune
        is_listed = bool(kernel.configs) and not is_forced
        would_search = len(kernel.configs) > 1 if is_listed else settings.autotune_effort != "none"
        is_outdated = bound._cache_managed and kernel.bind(complete) is not bound
        if not would_search or is_outdated or (config := choose(bound, complete, is_forced)) is None:
            return original(bound, args, force=force, **options)
        bound.set_config(config)
        return config

    vars(autotune)["asks_tunefork"] = True
    BoundKernel.autotune = autotune


def helions_autotuner(bound: Any, args: Sequence[Any], options: Mapping[str, Any], provider: Any = None) -> Any:
    """The search that Helion would make by itself, inside its cache, with `provider` in place of its own."""
    cache = default_autotuner_fn(bound, args, **options)
    if provider is not None:
        make = cache._autotuner_factory

        def measured(search: Any) -> Any:
            search._benchmark_provider_cls = provider  # Most searches do not take it as an argument.
            return search

        cache._autotuner_factory = lambda: measured(make())
        measured(cache.autotuner)
    return cache


def count(metrics: Any, results: Sequence[Any]) -> None:
    """Add to the figures that Helion prints as a search ends."""
    for result in results:
        metrics.num_configs_tested += 1
        metrics.num_accuracy_failures += result.status == "accuracy_error"
        metrics.num_compile_failures += result.status in ("error", "timeout")
