"""Under torch.compile and wrap_triton, hands the graph the winner in place of the autotuner.

A compiled graph never calls an autotuner's `run`: Inductor compiles and times its `configs`. Both tracers pass through
one private method of PyTorch, which is wrapped here. Without it, a graph gets the listed configs, or one of a space.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import attrs
import triton
from triton.runtime.autotuner import Autotuner

from tunefork import TuneforkError
from tunefork.kit import Call, after_import, sizes_of, warn_once

from .. import configs
from ..internals import autotuner
from ..internals.cache import graph_cache
from .driver import Driver, driver_of
from .dropin import Tuned

_TRACER = "torch._higher_order_ops.triton_kernel_wrap"
# With no winner in `tune` mode, Inductor times this many guesses.
SHORTLIST = 4
_NARROWED = contextvars.ContextVar("narrowed", default=False)
_HANDED: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("handed", default=None)


@functools.cache
def watch() -> None:
    after_import(_TRACER, _wrap)
    graph_cache.extend_key(_listen)


@contextlib.contextmanager
def _listen() -> Iterator[list[str]]:
    """In this block a traced launch does nothing but list the configs that a graph would get, for a cache's key."""
    handed: list[str] = []
    token = _HANDED.set(handed)
    try:
        yield handed
    finally:
        _HANDED.reset(token)


def _wrap() -> None:
    tracer: Any = getattr(sys.modules[_TRACER], "TritonHOPifier", None)
    if (stock := getattr(tracer, "call_triton_kernel", None)) is None:
        return

    def call_triton_kernel(self: Any, variable: Any, args: Any, kwargs: Any, *rest: Any, **more: Any) -> Any:
        if (handed := _HANDED.get()) is not None:
            if (narrow := _narrowed(variable.kernel, args, kwargs)) is not None:
                handed.append(_spell(narrow))
            return None
        # It calls itself with autotuners of its own making.
        if not _NARROWED.get() and (narrow := _narrowed(variable.kernel, args, kwargs)) is not None:
            variable = type(variable)(kernel=narrow, kernel_idx=None, grid=variable.grid)
        token = _NARROWED.set(True)
        try:
            return stock(self, variable, args, kwargs, *rest, **more)
        finally:
            _NARROWED.reset(token)

    tracer.call_triton_kernel = call_triton_kernel


def _narrowed(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if not (isinstance(kernel, Tuned) or (isinstance(kernel, Autotuner) and autotuner.taken_over())):
        return None
    driver = driver_of(kernel)
    driver.refuse_if_unchecked()
    if not (driver.plain and driver.has_choice) or (driver.tuner.mode == "off" and not driver.tuner.space):
        return None
    try:
        chosen = _configs(driver, tuple(map(_traced, args)), {name: _traced(each) for name, each in kwargs.items()})
    except Exception as error:
        tuner = driver.tuner
        has_no_configs = tuner.space is not None and bool(tuner.space.arguments)
        if tuner.is_strict or has_no_configs or (isinstance(error, TuneforkError) and tuner.must_raise(error)):
            raise
        warn_once(f"a graph gets the configs of {kernel.base_fn.__name__} as they are: {type(error).__name__}: {error}")
        return None
    resets = {"reset_to_zero": kernel.reset_to_zero, "restore_value": kernel.restore_value}
    return Autotuner(kernel.fn, kernel.arg_names, chosen, [], **resets)


def _spell(kernel: Any) -> str:
    """An autotuner's configs, as text that is the same in every process."""

    def text(value: Any) -> str:
        return str(getattr(value, "__qualname__", None) or repr(value))

    spelt = [{name: text(value) for name, value in config.all_kwargs().items()} for config in kernel.configs]
    return f"{kernel.base_fn.__name__} {spelt}"


def _configs(driver: Driver, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[Any]:
    tuner, owner = driver.tuner, driver.owner
    # The pruner sees symbolic sizes, so that the graph is guarded on what it decides.
    call = tuner.widest(tuner.describe(args, kwargs, lambda meta: (1,)))
    if tuner.space is not None and tuner.space.arguments:
        configs.listed(call.space)  # And so do constraints, once they are asked.
    call = attrs.evolve(call, args=tuple(map(_example, args)), kwargs={k: _example(v) for k, v in kwargs.items()})
    key = autotuner.key_of(owner, tuner.named(call.args, call.kwargs))
    call = attrs.evolve(call, key=tuner.key(call.args, call.kwargs))
    with tuner.deciding():
        # An interim config is not worth keeping for the life of a graph.
        known = driver.choices[key][1] if key in driver.choices and not driver.choices[key][1].interim else None
        if tuner.is_strict:
            choices = [tuner.unrunnable(call, "under torch.compile")]
            if choices[0].config != tuner.untuned(call).config or driver.has_reference:
                sizes_of((args, dict(kwargs)))  # The graph then holds only for the sizes that were checked.
        elif known is not None and (known.config in call.space or known.config == call.default):
            choices = [known]
        else:
            found = tuner.guesses(call)
            choices = list(islice(found, 1)) or [tuner.guess(call)]
            tuner.unless_missing(call, choices[0])
            if choices[0].origin != "stored" and tuner.searches:
                choices += islice(found, SHORTLIST - 1)
                warn_once(f"{owner.base_fn.__name__} has no winner for a compiled graph: call it once outside of one")
            if tuner.mode == "record":
                warn_once(
                    f"{owner.base_fn.__name__} was not recorded inside a graph: set TORCHDYNAMO_DISABLE=1 to record"
                )
            if _HANDED.get() is None:
                tuner.report(call, choices[0])
    return [_complete(driver, call, choice, args, kwargs) for choice in choices]


def _complete(driver: Driver, call: Call, choice: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    config = driver.tuner.to_triton(call, choice.config)
    if choice.derive is None:
        return config
    # The graph must be guarded on what the arguments are derived from. A heuristic that takes symbolic sizes does that
    # itself, and for any other the sizes are fixed.
    derived = choice.derive(args, kwargs)
    if derived != choice.derive(call.args, call.kwargs) or any(
        type(each).__name__.startswith("Sym") for each in derived.values()
    ):
        exact = [int(each) if _is_symbolic(each) else _example(each) for each in (*args, *kwargs.values())]
        derived = choice.derive(exact[: len(args)], dict(zip(kwargs, exact[len(args) :], strict=True)))
    options = {name: getattr(config, name) for name in ("num_warps", "num_stages", "num_ctas", "maxnreg")}
    return triton.Config({**config.kwargs, **derived}, **options)


def _traced(value: Any) -> Any:
    """The fake tensor, symbolic number or constant behind one of Dynamo's variables."""
    if not hasattr(value, "is_python_constant"):
        return value
    if hasattr(value, "to_metadata"):  # A tensor descriptor.
        value = value.get_tensor()
    return value.as_python_constant() if value.is_python_constant() else value.as_proxy().node.meta["example_value"]


def _is_symbolic(value: object) -> bool:
    return type(value).__name__ == "SymInt"


@attrs.frozen
class _Tensor:
    """Enough of a tensor to find a record and to compile."""

    dtype: Any
    shape: tuple[int, ...]
    device: Any
    is_contiguous: Callable[[], bool]

    def data_ptr(self) -> int:
        return 0


def _example(value: Any) -> Any:
    """What a traced value was in the call that is being traced."""
    if hasattr(value, "dtype") and hasattr(value, "device"):
        return _Tensor(value.dtype, tuple(map(_example, value.shape)), value.device, value.is_contiguous)
    return graph_cache.example_number(value)
