"""Triton's own autotuner: its key, its pruning, its procedure, and taking it over."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import inspect
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner, Heuristics

from . import jit

# As they are before `take_over`. Another library may have wrapped them already.
STOCK_RUN, STOCK_BENCH = Autotuner.run, Autotuner._bench
TIMES_A_LONE_CONFIG = not hasattr(triton.knobs.autotuning, "listener")
"""Whether Triton goes through its procedure, and so resets arguments, when pruning leaves one config."""


STOCK = contextvars.ContextVar("stock", default=False)
"""Whether Triton's own procedure is meant, so that what took over its `_bench` must stand aside."""


@contextlib.contextmanager
def as_stock() -> Iterator[None]:
    token = STOCK.set(True)
    try:
        yield
    finally:
        STOCK.reset(token)


def take_over(run: Callable[..., Any], with_grid: Callable[..., Any], bench: Callable[..., Any]) -> None:
    """A subclass reaches `run` through `super()`, or has a `run` of its own that calls `bench` for each config."""
    if Autotuner._bench is not bench:
        Autotuner.run, Autotuner.__getitem__, Autotuner._bench = run, with_grid, bench


def taken_over() -> bool:
    return Autotuner._bench is not STOCK_BENCH


def layers(fn: Any) -> list[Any]:
    """The decorators from the outside in, then the kernel itself."""
    found = [fn]
    while not inspect.isfunction(found[-1].fn):
        found.append(found[-1].fn)
    return found


def defaults(kernel: Any) -> dict[str, Any]:
    parameters = inspect.signature(kernel.fn).parameters
    return {name: each.default for name, each in parameters.items() if each.default is not each.empty}


def rules(fn: Any) -> list[tuple[str, Callable[[Any], Any]]]:
    """Each parameter that a heuristic fills in, and its function, in the order in which Triton calls them."""
    return [rule for layer in layers(fn)[:-1] for rule in getattr(layer, "values", {}).items()]


def supplied(fn: Any) -> set[str]:
    """The parameters that its heuristics fill in."""
    return {name for layer in layers(fn) if isinstance(layer, Heuristics) for name in layer.values}


def missing(fn: Any, given: set[str]) -> set[str]:
    """The parameters that a launch would lack."""
    absent = set(fn.arg_names) - given
    return absent and absent - supplied(fn) - defaults(layers(fn)[-1]).keys()


def outermost(fn: Any) -> Any:
    """The first autotuner among a kernel's decorators, or None."""
    return next((layer for layer in layers(fn) if isinstance(layer, Autotuner)), None)


def is_plain(tuner: Any) -> bool:
    """Whether only heuristics lie between an autotuner and its kernel."""
    *between, kernel = layers(tuner.fn)
    return jit.is_jitted(kernel) and all(type(layer) is Heuristics for layer in between)


def key_of(tuner: Any, named: Mapping[str, Any]) -> tuple[Any, ...]:
    """The key of `tuner.cache`, from the arguments that were passed."""
    known = tuner.arg_names
    key = [named[name] for name in tuner.keys if name in named and name in known]
    return (*key, *[str(value.dtype) for name, value in named.items() if hasattr(value, "dtype") and name in known])


def _for_one_call(tuner: Any, args: Sequence[Any]) -> Any:
    """Triton keeps a call's arguments on the autotuner, where threads clash. A copy takes them instead."""
    private = copy.copy(tuner)
    private.nargs = dict(zip(tuner.arg_names, args, strict=False))
    return private


def prune(tuner: Any, configs: Sequence[Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    private = _for_one_call(tuner, args)
    private.configs = list(configs)
    return list(private.prune_configs(dict(kwargs)))


def has_own_timer(tuner: Any) -> bool:
    """Whether it was given a `do_bench`. Triton makes up one, for a GPU, from `warmup`, `rep` and `use_cuda_graph`."""
    made_up = tuner.num_warmups is not None or tuner.num_reps is not None or tuner.use_cuda_graph
    return tuner._do_bench is not None and not made_up


def time_ms(tuner: Any, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> float:
    """One config by Triton's own procedure, with every hook. Infinite if it does not compile or fit."""
    private = _for_one_call(tuner, args)
    if jit.is_interpreted(layers(tuner)[-1]) and not has_own_timer(tuner):
        private.do_bench = _by_the_clock
    with as_stock():
        timing = private._bench(*args, config=config, **kwargs)
    return float(timing[0] if isinstance(timing, Sequence) else timing)


def _by_the_clock(call: Callable[[], object], quantiles: object) -> float:
    started = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - started)


def announce(tuner: Any, key: tuple[Any, ...], tuned: bool) -> None:
    """Tell of a choice in the ways that Triton's knobs ask for."""
    knobs, config = triton.knobs.autotuning, tuner.cache[key]
    if tuned and knobs.print:
        print(f"tunefork tuned {tuner.base_fn.__name__} for {key} in {tuner.bench_time:.2f} s; best config: {config}")
    if (listener := getattr(knobs, "listener", None)) is not None:
        listener(
            fn=layers(tuner)[-1],
            key=key,
            best_config=config,
            configs_timings=tuner.configs_timings,
            duration=tuner.bench_time if tuned else None,
            cache_hit=not tuned,
        )


def loads(tuner: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether a launch would compile and fit the device. With no device to ask, it is taken to."""
    if jit.is_interpreted(layers(tuner)[-1]):
        return True
    try:
        triton.runtime.driver.active.get_current_target()
    except Exception:
        return True
    try:
        tuner.fn.run(*args, **{**kwargs, "grid": None, "warmup": True})._init_handles()
    except Exception:
        return False
    return True
