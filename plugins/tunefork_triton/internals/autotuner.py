"""Triton's own autotuner: its key, its pruning, its procedure, and taking it over."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import functools
import inspect
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner, Heuristics

from tunefork import TuneforkError

from . import jit

# As they are before `take_over`. Another library may have wrapped them already.
STOCK_RUN, STOCK_BENCH = Autotuner.run, Autotuner._bench
_TRITONS_FILE = inspect.getfile(Autotuner)
TIMES_A_LONE_CONFIG = not hasattr(triton.knobs.autotuning, "listener")
"""Whether Triton goes through its procedure, and so resets arguments, when pruning leaves one config."""


STOCK = contextvars.ContextVar("stock", default=False)
"""Whether Triton's own procedure is meant, so that what took over its `_bench` must stand aside."""


@contextlib.contextmanager
def as_stock(meant: bool) -> Iterator[None]:
    token = STOCK.set(meant)
    try:
        yield
    finally:
        STOCK.reset(token)


@contextlib.contextmanager
def while_choosing(tuner: Any, guard: contextlib.AbstractContextManager[object]) -> Iterator[None]:
    """For a call of Triton's `run`: keep `guard` up while it tunes, and drop it for the real launch.

    Triton sets `best_config` between the two.
    """
    kind, thread = type(tuner), threading.get_ident()
    set_as_usual: Callable[..., None] = kind.__setattr__

    def set_attribute(self: Any, name: str, value: Any) -> None:
        if name == "best_config" and threading.get_ident() == thread:
            stack.close()
        set_as_usual(self, name, value)

    with contextlib.ExitStack() as stack:
        tuner.__class__ = type(kind.__name__, (kind,), {"__setattr__": set_attribute, "__module__": kind.__module__})
        stack.callback(setattr, tuner, "__class__", kind)
        stack.enter_context(guard)
        yield


def take_over(run: Callable[..., Any], with_grid: Callable[..., Any], bench: Callable[..., Any]) -> None:
    """A subclass reaches `run` through `super()`, or has a `run` of its own that calls `bench` for each config."""
    if Autotuner._bench is not bench:
        Autotuner.run, Autotuner.__getitem__, Autotuner._bench = run, with_grid, bench


def taken_over() -> bool:
    return Autotuner._bench is not STOCK_BENCH


def bare(kernel: Any) -> Any:
    """An autotuner that adds nothing to a kernel."""
    return Autotuner(kernel, kernel.arg_names, [], [], None, None)


def layers(fn: Any) -> list[Any]:
    """The decorators from the outside in, then the kernel itself."""
    found = [fn]
    while not inspect.isfunction(found[-1].fn):
        found.append(found[-1].fn)
    return found


def defaults(kernel: Any) -> dict[str, Any]:
    parameters = inspect.signature(kernel.fn).parameters
    return {name: each.default for name, each in parameters.items() if each.default is not each.empty}


def constexprs(fn: Any) -> set[str]:
    """The parameters that are compiled in."""
    parameters = inspect.signature(layers(fn)[-1].fn).parameters
    return {name for name, each in parameters.items() if "constexpr" in str(each.annotation)}


def rules(fn: Any) -> list[tuple[str, Callable[[Any], Any]]]:
    """Each parameter that a heuristic fills in, and its function, in the order in which Triton calls them."""
    return [rule for layer in layers(fn)[:-1] for rule in getattr(layer, "values", {}).items()]


def with_heuristics(fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments as the kernel itself gets them."""
    completed, positional = dict(kwargs), dict(zip(fn.arg_names, args, strict=False))
    for name, rule in rules(fn):
        completed[name] = rule({**positional, **completed})
    return completed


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


def is_users(hook: Any) -> bool:
    """Whether an autotuner's `pre_hook` or `post_hook` is not Triton's own. It may have been set at any time."""
    return getattr(getattr(hook, "__code__", None), "co_filename", None) != _TRITONS_FILE


def overrides(tuner: Any, name: str) -> bool:
    """Whether a subclass, or the autotuner itself, has a method of its own under a name."""
    if name == "do_bench":  # Triton keeps its own on the instance too, once it has been asked for.
        own = vars(tuner).get(name)
        if own is not None and own is not tuner._do_bench and not _is_tritons(own):
            return True
    elif name in vars(tuner):
        return True
    method = inspect.getattr_static(type(tuner), name, None)
    return method is not vars(Autotuner).get(name) and not _is_ours(method)


def own_timers(tuner: Any) -> list[Any]:
    """The timing functions that the user has given an autotuner, in any of the ways that Triton has."""
    found = (tuner._do_bench, vars(tuner).get("do_bench"), inspect.getattr_static(type(tuner), "do_bench", None))
    functions = (getattr(each, "func", each) if isinstance(each, functools.cached_property) else each for each in found)
    return list({id(each): each for each in functions if each is not None and not _is_tritons(each)}.values())


def has_pruner(tuner: Any) -> bool:
    return bool(tuner.early_config_prune or tuner.perf_model) or overrides(tuner, "prune_configs")


def has_own_procedure(tuner: Any) -> bool:
    """Whether it overrides a step that only Triton's own `run` would call."""
    return overrides(tuner, "_bench") or bool(tuner.cache_results and overrides(tuner, "check_disk_cache"))


def has_own_launch(tuner: Any) -> bool:
    """Whether its kernel's class has a `run` of its own, which may do more than launch the binary."""
    owners = (kind for kind in type(layers(tuner)[-1]).__mro__ if "run" in vars(kind))
    return not _is_tritons(next(owners, Autotuner))


def _is_tritons(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("triton.")


def _is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("tunefork_triton.")


def is_plain(tuner: Any) -> bool:
    """Whether only heuristics lie between an autotuner and its kernel."""
    *between, kernel = layers(tuner.fn)
    return jit.is_jitted(kernel) and all(type(layer) is Heuristics for layer in between)


def key_of(tuner: Any, named: Mapping[str, Any]) -> tuple[Any, ...]:
    """The key of `tuner.cache`, from the arguments that were passed."""
    known = tuner.arg_names
    key = [named[name] for name in tuner.keys if name in named and name in known]
    return (*key, *[str(value.dtype) for name, value in named.items() if hasattr(value, "dtype") and name in known])


@contextlib.contextmanager
def called_with(tuner: Any, args: Sequence[Any]) -> Iterator[None]:
    """Triton's methods find a call's arguments on the autotuner."""
    earlier, tuner.nargs = getattr(tuner, "nargs", None), dict(zip(tuner.arg_names, args, strict=False))
    try:
        yield
    finally:
        tuner.nargs = earlier


def prune(tuner: Any, configs: Sequence[Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Hold the tuner's lock: threads would clash over the arguments."""
    if configs is not tuner.configs:  # Those of a space, which other threads must not find in its place.
        tuner = copy.copy(tuner)
        tuner.configs = list(configs)
    with called_with(tuner, args):
        return list(tuner.prune_configs(dict(kwargs)))


def has_own_timer(tuner: Any) -> bool:
    """Whether it was given a `do_bench`. Triton makes up one, for a GPU, from `warmup`, `rep` and `use_cuda_graph`."""
    made_up = tuner.num_warmups is not None or tuner.num_reps is not None or tuner.use_cuda_graph
    return (tuner._do_bench is not None and not made_up) or overrides(tuner, "do_bench")


def time_ms(tuner: Any, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> float:
    """One config by Triton's own procedure, with every hook. Infinite if it does not compile or fit."""
    private = copy.copy(tuner)
    if jit.is_interpreted(layers(tuner)[-1]) and not has_own_timer(tuner):
        private.do_bench = _by_the_clock
    # Not a subclass's `_bench`: that is the caller here, and is given this time.
    with called_with(private, args):
        timing = STOCK_BENCH(private, *args, config=config, **kwargs)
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


def load_error(
    tuner: Any, args: Sequence[Any], kwargs: Mapping[str, Any], once_compiled: Callable[[], object] = lambda: None
) -> Exception | None:
    """What a launch would raise, as it does not compile or fit the device. With no device to ask, None."""
    if jit.is_interpreted(layers(tuner)[-1]):
        return None
    try:
        triton.runtime.driver.active.get_current_target()
    except Exception:
        return None
    try:
        compiled = tuner.fn.run(*args, **{**kwargs, "grid": None, "warmup": True})
        once_compiled()
        # Asking for the launcher loads the binary. Unlike a second load, calling it raises a first one's error again.
        launcher = compiled.run
        if isinstance(launcher, functools.partial):
            launcher()
    except TuneforkError:  # It comes from a bundle, and is no fault of the config's.
        raise
    except Exception as error:
        return error
    return None
