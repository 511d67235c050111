"""`tunefork.autotune` and `tunefork.install`, which hand over to adapters."""

from __future__ import annotations

import atexit
import functools
import inspect
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import _session
from ._adapters import Adapter
from ._boot._tunefork_imports import after_import
from ._errors import UsageError, describe, warn_once
from ._placement import pick_adapter
from ._policy import Policy
from ._preferences import session
from ._registry import installed
from ._space import Space

_ONE_KERNELS = ("reference", "default", "outputs", "op")


def autotune(
    configs: Any,
    key: Sequence[str] | None = None,
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., Any] | None = None,
    post_hook: Callable[..., Any] | None = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
    **settings: Any,
) -> Callable[[Any], Any]:
    """Decorates a Triton kernel or a function, so that its first call with each key finds the best config.

    The named arguments are those of `triton.autotune`.

    Args:
        configs: A list of configs, or a `Space`.
        key: The arguments whose values call for a new tuning. The dtypes of all tensors count too. By default, all
            integer arguments of a kernel, and all arguments of a function.
        settings: Those of `tune`, such as `reference=`, `budget=` or `store=`. Also `mode=`, `bucket=` and `widen=`.
    """
    if callable(configs):
        raise UsageError("autotune needs configs: write @tunefork.autotune(space, key=[...])")
    Policy.read(settings, "autotune")
    if not isinstance(prune_configs_by, Mapping | None):
        raise UsageError('prune_configs_by takes a dict: write prune_configs_by={"early_config_prune": function}')
    for name in (prune_configs_by or {}).keys() - {"early_config_prune", "perf_model", "top_k"}:
        warn_once(f"prune_configs_by ignores {name!r}: it takes early_config_prune, perf_model and top_k")
    options = {
        "key": [key] if isinstance(key, str) else key,
        "prune_configs_by": prune_configs_by,
        "reset_to_zero": reset_to_zero,
        "restore_value": restore_value,
        "pre_hook": pre_hook,
        "post_hook": post_hook,
        "warmup": warmup,
        "rep": rep,
        "use_cuda_graph": use_cuda_graph,
        "do_bench": do_bench,
        "cache_results": cache_results,
    }
    given = Space(**configs) if isinstance(configs, Mapping) else configs

    def decorate(fn: Any) -> Any:
        adapter = pick_adapter(fn)
        if isinstance(bucket := settings.get("bucket"), Mapping):
            names = options["key"] or inspect.signature(adapter.unwrap(fn)).parameters
            if unknown := [name for name in bucket if name not in names]:  # type: ignore[operator]
                raise UsageError(f"bucket names {unknown[0]!r}, which is not part of the key")
        return adapter.autotune(fn, given, options, settings)

    return decorate


def install(*, summary: bool = True, **settings: Any) -> None:
    """Take over every `triton.autotune` kernel, whenever it was or will be defined, here and in child processes.

    Args:
        summary: Print a line for each kernel on stderr when this process ends.
        settings: Those of `autotune` that hold for any kernel. Give plugins by name, as they pass to children.
    """
    if begin_takeover(settings):
        owner, path = os.getpid(), session()["choices"]
        finish = functools.partial(_session.end, path, summary)
        atexit.register(lambda: os.getpid() == owner and finish())
    take_over_on_import()


def take_over_on_import() -> None:
    for host in session()["hosts"]:
        after_import(host, take_over)


def begin_takeover(settings: Mapping[str, Any]) -> bool:
    if specific := [name for name in settings if name in _ONE_KERNELS]:
        raise UsageError(f"{specific[0]}= is about one kernel: give it to @tunefork.autotune")
    Policy.read(settings, "install")
    for name, value in settings.items():
        try:
            json.dumps(None if name == "store" else value)
        except (TypeError, ValueError):
            raise UsageError(f"{name}= must reach child processes, so give it as text, not {value!r}") from None
    return _session.begin({name: value for name, value in settings.items() if value is not None})


def take_over() -> None:
    for name, adapter in installed(Adapter).items():
        if adapter.host in sys.modules:
            try:
                adapter.install()
            except Exception as error:
                warn_once(f"{name}'s own autotuner stays in place: {describe(error)}")
