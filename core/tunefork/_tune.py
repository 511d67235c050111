"""`tunefork.tune`: from arguments to a problem, and through the loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from ._adapters import parameter_names
from ._advice import Advice, named_heuristics
from ._config import as_config
from ._contracts import Handler, Heuristic, KernelSource, Provider, Strategy
from ._errors import UsageError
from ._loop import run_loop
from ._placement import find_arrays, pick_adapter, pick_device, pick_provider, place_of
from ._problem import Check, Device, Kernel, Problem
from ._registry import label, lookup
from ._result import Result
from ._settings import as_list, duration_s, read_check, read_shape, whole_number
from ._space import as_space
from ._targets import build_kernel, dtype_name, find_target, make_call


def tune(
    fn: Any,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    space: Any = None,
    grid: Any = None,
    reference: Callable[..., Any] | None = None,
    default: Any = None,
    check: Check | str | None = None,
    outputs: Sequence[str] | str | None = None,
    shape: Mapping[str, int] | str | None = None,
    dtype: Any = None,
    op: str | None = None,
    heuristics: Sequence[str | Heuristic] | str | Heuristic | None = None,
    strategy: str | Strategy = "auto",
    provider: str | Provider | None = None,
    handlers: Sequence[str | Handler] | str | Handler = (),
    budget: float | str | None = None,
    max_trials: int | None = None,
    timeout: float | str = 60.0,
    timer: str | None = None,
    seed: int = 0,
) -> Result:
    """Find the fastest correct config of `fn(*args, **kwargs, **config)`. It runs on copies of the arguments.

    Args:
        fn: A function or a Triton kernel. Or a `Kernel` or a target's name, which makes its own arguments.
        space: A `Space`, or a list of configs.
        grid: A Triton kernel's grid: a tuple, or a function of the arguments by name.
        reference: Called once, without a config, for the right answer. Without one, the candidates vote.
        default: The config to beat. It is tried first.
        check: False, tolerances (`{"rtol": 1e-3}`), or a function of (actual, expected).
        outputs: The names of the arguments to check. By default, all that are written.
        shape: Sizes by name. They make a `Kernel`'s arguments, and guide heuristics, as `dtype` and `op` do.
        heuristics: By default all that apply. An empty list means none.
        provider: By default the one of highest priority for the arguments' device.
        budget: Seconds of search. The final follows it.
        max_trials: The most configs to try, not counting rejected ones.
        timeout: Seconds that a candidate may take to compile, and again to run.
        timer: How the provider measures, such as "graph" or "events:l2=warm".

    Raises:
        UsageError: An argument is wrong.
        TuningError: No config was usable.
        Interrupted: Ctrl-C. It is a `KeyboardInterrupt` that carries the result so far.
    """
    # All that is cheap to check comes before any import of torch.
    budget_s = None if budget is None else duration_s("budget", budget)
    max_trials = None if max_trials is None else whole_number("max_trials", max_trials, 1)
    timeout_s, seed = duration_s("timeout", timeout), whole_number("seed", seed, 0)
    sizes = None if shape is None else read_shape(shape)
    given = {
        "space": space,
        "grid": grid,
        "reference": reference,
        "default": default,
        "check": None if check is None else read_check(check),
        "outputs": outputs,
        "op": op,
    }
    given = {name: value for name, value in given.items() if value is not None}
    if not isinstance(args, tuple | list):
        raise UsageError(f"args must be a tuple of arguments, such as (x,), not a {type(args).__name__}")
    searcher = lookup(Strategy, strategy)
    named = None if provider is None else lookup(Provider, provider)
    advisers = named_heuristics(None if heuristics is None else as_list(heuristics))
    audience = [(label(choice), lookup(Handler, choice)) for choice in as_list(handlers)]

    if isinstance(fn, str | Kernel | KernelSource):
        if args:
            raise UsageError("a Kernel makes its own arguments: give shape= and dtype=, not args=")
        name, source = find_target(fn) if isinstance(fn, str) else (None, fn)
        device = pick_device(None, named)
        kernel = build_kernel(name, source, device)
        kernel = attrs.evolve(kernel, **{"peer": kernel.peer or kernel.reference, **given})
        sizes, dtype, args = make_call(kernel, sizes, dtype, kernel.device or device)
    else:
        device, kernel = None, Kernel(**{"fn": fn, "space": None, **given})
    arrays = list(find_arrays([*args, *(kwargs or {}).values()]))
    if device is None or (place_of(arrays) != device.place and (arrays or named is None)):
        device = pick_device(place_of(arrays), named)
    if dtype is None:
        dtype = next((array.dtype for array in arrays if "float" in str(array.dtype)), None)

    problem = _describe(kernel, kernel.device or device, tuple(args), dict(kwargs or {}), sizes, dtype)
    advice = Advice(attrs.evolve(problem, timer=timer, timeout_s=timeout_s, seed=seed), advisers)
    provider_name, runner = pick_provider(problem.device) if named is None else (label(provider), named)
    moved = kernel.elements_moved
    run = Result(
        name=problem.name,
        device=problem.device,
        shape=problem.shape,
        dtype=problem.dtype,
        provider=provider_name,
        strategy=label(strategy),
        heuristics=advice.names,
        space_size=problem.space.size,
        default=problem.default,
        budget_s=budget_s,
        max_trials=max_trials,
        seed=seed,
        flops=kernel.flops(problem.shape) if kernel.flops else None,
        bytes_moved=moved(problem.shape) * problem.itemsize if moved and problem.itemsize else None,
        notes=(kernel.note,) if kernel.note else (),
    )
    return run_loop(run, advice, searcher, runner, audience)


def _describe(
    kernel: Kernel,
    device: Device,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    shape: Mapping[str, int] | None,
    dtype: object,
) -> Problem:
    adapter = pick_adapter(kernel.fn)
    inner = adapter.unwrap(kernel.fn)
    space = adapter.configs(kernel.fn) if kernel.space is None else kernel.space
    if callable(space):
        space = space(shape or {})
    if space is None:
        raise UsageError("give the configs to choose from, as in space=Space(BLOCK=pow2(64, 1024))")
    if kernel.reference is not None and not callable(kernel.reference):
        raise UsageError(f"reference must be a function of the arguments, not a {type(kernel.reference).__name__}")
    problem = Problem(
        name=kernel.name or getattr(inner, "__name__", None) or type(inner).__name__,
        fn=kernel.fn,
        adapter=adapter,
        space=as_space(space),
        device=device,
        args=args,
        kwargs=kwargs,
        parameters=parameter_names(inner),
        grid=kernel.grid,
        reference=kernel.reference,
        peer=kernel.peer,
        default=None if kernel.default is None else as_config(kernel.default),
        check=read_check(kernel.check),
        outputs=None if kernel.outputs is None else tuple(as_list(kernel.outputs)),
        op=kernel.op,
        dtype=None if dtype is None else dtype_name(dtype),
    )
    arguments = problem.arguments
    if twice := [name for name in problem.space.tunables if name in arguments]:
        raise UsageError(f"{', '.join(twice)} is both a tunable and an argument of the call: remove it from one")
    if shape is None:
        shape = {name: value for name, value in arguments.items() if type(value) is int}
    return attrs.evolve(problem, shape=shape)
