"""`tunefork.tune`: from arguments to a plan, which it carries out."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from .._errors import UsageError
from .._model.contracts import Handler, Heuristic, KernelSource, Provider, Strategy
from .._model.device import Device
from .._model.kernel import Check, Kernel
from .._model.result import Result
from .._model.space import seeing
from .._plugins import defaults
from .._plugins.selection import why_untunable
from .describe import describe_call, named_arguments
from .plan import Plan
from .settings import Settings, read_check, read_depends, read_pruner, read_shape
from .targets import build_kernel, make_call


def tune(
    fn: Any,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    space: Any = None,
    grid: Any = None,
    prune_configs_by: Mapping[str, Any] | None = None,
    depends: Sequence[str | os.PathLike[str]] | str | None = None,
    reference: Callable[..., Any] | None = None,
    default: Any = None,
    check: Check | str | None = None,
    outputs: Sequence[str] | str | None = None,
    shape: Mapping[str, int] | str | None = None,
    dtype: Any = None,
    op: str | None = None,
    flops: float | None = None,
    heuristics: Sequence[str | Heuristic] | str | Heuristic | None = None,
    strategy: str | Strategy = defaults.STRATEGY,
    provider: str | Provider | None = None,
    handlers: Sequence[str | Handler] | str | Handler = (),
    budget: float | str | None = None,
    max_trials: int | None = None,
    timeout: float | str = 60.0,
    timer: str | None = None,
    objective: str | None = None,
    seed: int = 0,
    store: str | os.PathLike[str] | bool | None = None,
    retune: bool = False,
    explain: bool | None = None,
) -> Result:
    """Find the fastest correct config of `fn(*args, **kwargs, **config)`. It runs on copies of the arguments.

    Args:
        fn: A function or a Triton kernel. Or a `Kernel` or a target's name, which makes its own arguments.
        space: A `Space`, or a list of configs.
        grid: A Triton kernel's grid: a tuple, or a function of the arguments by name.
        prune_configs_by: Narrows the space for this call, as in `triton.autotune`.
        depends: Files that decide what `fn` does. A stored result holds only while their contents stay.
        reference: Called once, without a config, for the right answer. Without one, the candidates vote.
        default: The config to beat. It is tried first. For a `Kernel`, it may be a function of the shape.
        check: False, tolerances (`{"rtol": 1e-3}`), or a function of (actual, expected).
        outputs: The names of the arguments to check. By default, all that are written.
        shape: Sizes by name. They make a `Kernel`'s arguments, and guide heuristics, as `dtype` and `op` do.
        flops: The floating-point operations of one call, for its rate in TFLOP/s.
        heuristics: By default all that apply. An empty list means none.
        provider: By default the one of highest priority for the arguments' device.
        budget: Seconds of search. The final follows it.
        max_trials: The most configs to try, not counting rejected ones.
        timeout: Seconds that a candidate may take to compile, and again to run.
        timer: How the provider measures, such as "graph" or "events:l2=warm".
        objective: The name of a metric of the provider's, to minimise in place of time.
        store: The folder that keeps results, or False. A stored search is returned, resumed or extended.
        retune: Start afresh, and replace what is stored.
        explain: Log why the store has no answer.

    Raises:
        UsageError: An argument is wrong.
        TuningError: No config was usable.
        Interrupted: Ctrl-C. It is a `KeyboardInterrupt` that carries the result so far.
    """
    # Settings are validated first, as that is cheap, and comes before any import of torch.
    settings = Settings(
        heuristics=heuristics,
        strategy=strategy,
        provider=provider,
        handlers=handlers,
        budget=budget,
        max_trials=max_trials,
        timeout=timeout,
        timer=timer,
        objective=objective,
        seed=seed,
        store=store,
        retune=retune,
        explain=explain,
    )
    if flops is not None and not (isinstance(flops, numbers.Real) and 0 < flops < 1e300):
        raise UsageError(f"flops must be a positive number, not {flops!r}")
    sizes = None if shape is None else read_shape(shape)
    given = {
        "space": space,
        "grid": grid,
        "prune_configs_by": read_pruner(prune_configs_by),
        "depends": read_depends(depends),
        "reference": reference,
        "default": default,
        "check": None if check is None else read_check(check),
        "outputs": outputs,
        "op": op,
        "flops": None if flops is None else lambda shape: float(flops),
    }
    given = {name: value for name, value in given.items() if value is not None}
    if not isinstance(args, tuple | list):
        raise UsageError(f"args must be a tuple of arguments, such as (x,), not a {type(args).__name__}")
    if reason := why_untunable(args, kwargs or {}):
        raise UsageError(f"this call cannot be tuned, as {reason}: tune on real tensors, with no tracer or sanitizer")
    kwargs = kwargs or {}
    if not isinstance(fn, str | Kernel | KernelSource):
        if callable(space) and shape is None:
            given["space"] = seeing(space, named_arguments(fn, args, kwargs))
        kernel = Kernel(**{"fn": fn, "space": None, **given})
        problem = describe_call(kernel, args, kwargs, settings, shape=sizes, dtype=dtype)
        return Plan(kernel, problem, settings).carry_out()

    if args:
        raise UsageError("a Kernel makes its own arguments: give shape= and dtype=, not args=")
    kernel, device = build_kernel(fn, provider)
    kernel = attrs.evolve(kernel, **{"peer": kernel.peer or kernel.reference, **given})
    return plan_at_shape(kernel, device, settings, sizes, dtype, kwargs).carry_out()


def plan_at_shape(
    kernel: Kernel,
    device: Device,
    settings: Settings,
    shape: Mapping[str, int] | None,
    dtype: object,
    kwargs: Mapping[str, Any],
) -> Plan:
    """The plan for a kernel that makes its own arguments. The store knows the call by its sizes."""
    target, provider = kernel.device or device, settings.named_provider()
    place = target.place if provider is None else provider.place_for(target)
    sizes, dtype, args = make_call(kernel, shape, dtype, place)
    if callable(kernel.default):
        kernel = attrs.evolve(kernel, default=kernel.default(sizes))
    key = {**sizes, **kwargs}
    if dtype:
        key["dtype"] = dtype
    problem = describe_call(kernel, args, kwargs, settings, shape=sizes, dtype=dtype, device=device)
    return Plan(kernel, problem, settings, key=key, code=[kernel.fn, kernel.make_args])
