"""`tunefork.autotune` and `tunefork.choose`, which hand over to adapters."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from .._errors import UsageError
from .._model.adapter_jobs import AutotuneOptions
from .._model.space import Space, seeing
from .._plugins.selection import pick_adapter
from .._run.describe import parameters_of
from .._run.settings import read_depends, read_pruner
from .buckets import Buckets
from .deploying.bundling import connect_bundle
from .policy import Policy

_NO_CONFIGS = "autotune needs configs: write @tunefork.autotune(space, key=[...])"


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
        configs: A list of configs, a `Space`, or a function that gives either. That takes arguments by name.
        key: The arguments whose values call for a new tuning. The dtypes of all tensors count too. By default, all
            integer arguments of a kernel, and all arguments of a function. Those that the space takes always count.
        settings: Those of `tune`, such as `reference=`, `budget=` or `store=`. Also `mode=`, `bucket=`, `widen=`,
            `on_miss=` and `tune_on=`.
    """
    if callable(configs) and pick_adapter(configs).host is not None:
        raise UsageError(_NO_CONFIGS)
    Policy.read(settings, "autotune")
    _fix_paths(settings)
    options: AutotuneOptions = {
        "key": [key] if isinstance(key, str) else key,
        "prune_configs_by": read_pruner(prune_configs_by),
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

    def decorate(fn: Any = None, /, *others: object, **named: object) -> Any:
        if others or named or (callable(configs) and not any(map(callable, [fn, getattr(fn, "fn", None)]))):
            raise UsageError(_NO_CONFIGS)  # `configs` was the function itself, and this is a call of it.
        adapter = pick_adapter(fn)
        supplied = adapter.supplied(fn)
        parameters = [each.name for each in parameters_of(adapter.unwrap(fn)) if each.name not in supplied]
        space = seeing(given, parameters)
        taken = space.arguments if isinstance(space, Space) else ()
        if unknown := [name for name in taken if name not in parameters]:
            raise UsageError(f"the space names {unknown[0]!r}, which is no tunable, nor among {', '.join(parameters)}")
        names = [*(parameters if callable(key) else options["key"] or parameters), *taken]
        if unknown := [name for name in Buckets.read(settings.get("bucket"), "bucket").by_name if name not in names]:
            raise UsageError(f"bucket names {unknown[0]!r}, which is not part of the key")
        connect_bundle()
        return adapter.autotune(fn, space, options, settings)

    return decorate


def choose(
    implementations: Mapping[str, Callable[..., Any]],
    *,
    key: Sequence[str] | Callable[..., Hashable] | None = None,
    groups: Sequence[tuple[Any, Any]] = (),
    **settings: Any,
) -> Any:
    """A function that calls the fastest of several equivalent ones. It tunes on the first call with each key.

    Its `results` attribute maps each key to the `Result` that decided it.

    Args:
        key: The names of the arguments that matter, or a function of the arguments. By default all of them: the
            shape, strides, dtype and device of tensors, and other values but floats.
        groups: Pairs of (priority, members), where members is a list of names or a dict of names to priorities.
            Only the highest-ranked implementations are tried, and the next only if all of those fail. A priority
            is an int or a function of the arguments, and a negative one means "never".
        settings: Those of `autotune`, such as `reference=`, `timer=` or `mode=`.
    """
    if not isinstance(implementations, Mapping) or not implementations:
        raise UsageError('choose takes a dict of functions by name, such as {"flash": f, "sdpa": g}')
    if "default" in settings:
        raise UsageError("choose has no setting 'default': the first implementation is the baseline")
    Policy.read(settings, "choose")
    _fix_paths(settings)
    connect_bundle()
    adapters = [pick_adapter(fn) for fn in implementations.values()]
    if len(set(map(type, adapters))) > 1:
        raise UsageError("choose takes functions of one kind: wrap each kernel's launch in a Python function")
    return adapters[0].choose(dict(implementations), key, groups, settings)


def _fix_paths(settings: dict[str, Any]) -> None:
    """Settings are read again at each new key, by when the program may be in another folder."""
    if "depends" in settings:
        settings["depends"] = read_depends(settings["depends"])
