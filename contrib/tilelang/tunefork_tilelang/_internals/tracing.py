"""Runs a function under `@tilelang.jit` to get its IR, and reads that IR's parameters."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import logging
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import tilelang
import torch
from tilelang.engine.host_mapped import get_host_mapped_params
from tilelang.engine.param import KernelParam
from tilelang.jit import _merge_func_compile_args
from tilelang.transform.pass_config import normalize_pass_configs
from tvm import arith, ir, tirx

from tunefork import UsageError

from ..unit import Unit
from . import settings

_FLOATS = ("float16", "bfloat16", "float32", "float64")


def python_function(value: Any) -> Callable[..., Any]:
    """What the user wrote under `@tilelang.jit` or `@T.macro`."""
    function: Callable[..., Any] = getattr(value, "func", value).orig_func
    return function


def source_of(jit: Any) -> str:
    return str(jit.func_source)


def run_time_parameters(jit: Any) -> tuple[str, ...]:
    """The parameters that are declared as tensors or scalars. Only a function in the eager style has any."""
    return tuple(name for name in jit.signature.parameters if name in jit.func.tensor_args)


def jit_again(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    return tilelang.jit(function, **options)


def text_of(func: Any) -> str:
    """All of a function's IR but its source lines."""
    return str(func.script(show_meta=True))


@attrs.frozen
class Output:
    """A tensor that a kernel makes and returns."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"{self.name} of {self.dtype} {self.shape}"


@attrs.frozen(eq=False, slots=False)
class Trace:
    """The IR that a factory gave for one set of arguments, with the settings that TileLang would compile it under."""

    func: Any
    out_idx: tuple[int, ...]
    """Counted from the first parameter, in the order in which they are returned."""
    pass_configs: dict[str, Any]
    compile_flags: tuple[str, ...]

    @functools.cached_property
    def digest(self) -> str:
        """Equal for equal IR, wherever its source stands. The text alone would not tell apart all constants."""
        return hashlib.sha256(f"{text_of(self.func)} {ir.structural_hash(self.func, True)}".encode()).hexdigest()

    @property
    def makes_pointers(self) -> bool:
        """Whether it takes a bare address, or makes one from a number."""
        func = self.func
        found = [each for each in func.params if each not in func.buffer_map and str(each.dtype) == "handle"]

        def note(node: Any) -> None:
            is_pointer = isinstance(node, tirx.Call) and str(node.dtype) == "handle"
            if is_pointer and getattr(node.op, "name", "") == "tirx.reinterpret":
                found.append(node)

        tirx.stmt_functor.post_order_visit(func.body, note)
        return bool(found)

    def unit(self, target: str) -> Unit:
        return Unit(
            name=str(self.func.attrs["global_symbol"]),
            ir=zlib.compress(ir.save_json(self.func).encode(), 1),
            ir_digest=self.digest,
            out_idx=self.out_idx,
            pass_configs=self.pass_configs,
            compile_flags=self.compile_flags,
            target=target,
            toolchain=settings.toolchain(self.pass_configs),
        )

    def outputs(self, values: Sequence[Any]) -> tuple[Output, ...]:
        """What a launch on these values returns, in the order of the parameters. Raises if they plainly do not fit."""
        func = self.func
        inputs = [each for at, each in enumerate(func.params) if at not in self.out_idx]
        if len(inputs) != len(values):
            names = ", ".join(func.buffer_map.get(each, each).name for each in inputs)
            raise UsageError(f"its kernel takes {len(inputs)} arguments ({names}), but got {len(values)}")
        sizes = _Sizes()
        for parameter, value in zip(inputs, values, strict=True):
            if parameter in func.buffer_map and isinstance(value, torch.Tensor):
                sizes.match(func.buffer_map[parameter], value)
            elif isinstance(value, int) and "int" in str(parameter.dtype):
                sizes.learn(parameter, value)
        return tuple(sizes.output(func.buffer_map[func.params[at]]) for at in sorted(self.out_idx))


class _Sizes:
    """The values of a function's dynamic sizes, as the arguments of one launch show them."""

    def __init__(self) -> None:
        self._known: dict[Any, Any] = {}

    def match(self, buffer: Any, tensor: torch.Tensor) -> None:
        declared, given = str(buffer.dtype), str(tensor.dtype).removeprefix("torch.")
        if declared != given and declared in _FLOATS and given in _FLOATS:
            raise UsageError(f"{buffer.name} is declared as {declared}, but is {given}")
        if buffer.dtype.bits * buffer.dtype.lanes != 8 * tensor.element_size():
            return  # Several elements share a byte, so PyTorch counts in other units.
        pairs = list(zip(buffer.shape, tensor.shape, strict=False))
        if len(buffer.shape) != tensor.ndim or any(isinstance(a, tirx.IntImm) and a.value != b for a, b in pairs):
            shape = ", ".join(map(str, buffer.shape))
            raise UsageError(f"{buffer.name} is declared with the shape ({shape}), but has {tuple(tensor.shape)}")
        for expression, size in (*pairs, *zip(buffer.strides, tensor.stride(), strict=False)):
            self.learn(expression, size)

    def learn(self, expression: Any, size: int) -> None:
        """Solve for the one unknown of an expression such as `n` or `n + 1`."""
        rest = self._simplified(expression)
        if len(unknown := tirx.analysis.undefined_vars(rest)) == 1:
            terms = list(arith.detect_linear_equation(rest, unknown))
            if terms and all(isinstance(each, tirx.IntImm) for each in terms) and terms[0].value:
                self._known[unknown[0]] = tirx.IntImm(unknown[0].dtype, (size - terms[1].value) // terms[0].value)

    def output(self, buffer: Any) -> Output:
        shape = [self._simplified(each) for each in buffer.shape]
        if not all(isinstance(each, tirx.IntImm) for each in shape):
            raise UsageError(f"the shape of its output {buffer.name} does not follow from the arguments: pass it in")
        if buffer.dtype.bits < 8 or buffer.dtype.lanes != 1:
            raise UsageError(f"its output {buffer.name} has the packed type {buffer.dtype}: pass it in as an argument")
        return Output(buffer.name, tuple(each.value for each in shape), KernelParam.from_buffer(buffer).torch_dtype())

    def _simplified(self, expression: Any) -> Any:
        if isinstance(expression, tirx.IntImm):
            return expression
        return arith.Analyzer().simplify(tirx.stmt_functor.substitute(expression, self._known))


def trace(jit: Any, arguments: Mapping[str, Any]) -> Trace:
    """Call the factory now. TileLang keeps IR by arguments alone, so nothing is taken from there or left there."""
    fresh = _with_empty_caches(jit)
    with _quietly():
        func = fresh.get_tir(**arguments)
    if (fresh.mode == "eager") != bool(run_time_parameters(jit)):
        raise UsageError("it must either take tensors and be the kernel, or take none and return a T.prim_func")
    if get_host_mapped_params(func):
        raise UsageError("its kernel takes host-mapped memory, which trials cannot copy")
    out_idx, pass_configs, flags = _merge_func_compile_args(func, jit.out_idx, jit.pass_configs, jit.compile_flags)
    indices, count = settings.plain([out_idx] if isinstance(out_idx, int) else out_idx or ()), len(func.params)
    if not all(-count <= index < count for index in indices):
        raise UsageError(f"its out_idx is {indices}, but its kernel has {count} parameters")
    return Trace(
        func,
        tuple(index % count for index in indices),
        settings.plain(normalize_pass_configs(pass_configs)),
        tuple(settings.plain([flags] if isinstance(flags, str) else flags or ())),
    )


class Sizer:
    """Reads from an eager function's tensors the sizes that it declares with `T.const`. It traces each config once."""

    def __init__(self, jit: Any) -> None:
        self._func = _with_empty_caches(jit).func
        self._func.set_mode("eager")

    def sizes(self, arguments: Mapping[str, Any]) -> dict[str, int]:
        (template, values), _ = self._func.parse_args(**arguments)
        names = [name for *_, name in self._func.p1_cache[template].matcher.values()]
        return dict(sorted(zip(names, values, strict=True)))


def _with_empty_caches(jit: Any) -> Any:
    return dataclasses.replace(jit, func=dataclasses.replace(jit.func))


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """TileLang logs the whole source of a function that raises. The error itself reaches the user."""
    logger, thread = logging.getLogger("tilelang.language.eager.builder"), threading.get_ident()

    def is_shown(record: logging.LogRecord) -> bool:
        return record.thread != thread or record.levelno < logging.CRITICAL

    logger.addFilter(is_shown)
    try:
        yield
    finally:
        logger.removeFilter(is_shown)
