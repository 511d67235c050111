"""Where tunefork takes the place of Helion's autotuner, or of its measurements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from helion.runtime.kernel import BoundKernel
from helion.runtime.settings import default_autotuner_fn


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
