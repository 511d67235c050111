"""Prepares one call of a factory for workers. Each config is traced here, where the factory sees the user's globals."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

import torch

from tunefork import Problem, Program, UsageError, kit

from ._internals import settings
from ._internals.tracing import Output, Trace
from .cache import Cache
from .factory import Factory
from .runtime import TileLaunch

# An output starts with bytes that no kernel would leave by chance: NaN in a float, and this in an integer.
_UNLIKELY_BYTE = 0xA5


def program_of(factory: Factory, problem: Problem) -> Program:
    """Refuses at once what every config would fail on, as far as that shows before a compile."""
    if problem.grid is not None:
        raise UsageError(f"{factory.name} has its own grid, in T.Kernel: leave out grid=")
    if not problem.device.arch.startswith("sm_"):
        raise UsageError(f"{factory.name} needs tensors on an NVIDIA GPU, but these are on {problem.device.place}")
    call = _Call(factory, problem)
    return Program(
        # The timing worker keeps a runtime for each, and `compile_ahead` knows a function by it.
        fn=f"{factory.__module__}.{factory.__qualname__}",
        runtime=f"{__package__}.runtime:TileRuntime",
        launch=call.launch,
        outline=call.outline,
        buffers=call.returned,
        compiled=True,
        self_contained=True,
        by_address=True,
        makes_pointers=call.makes_pointers,
    )


class _Call:
    """Makes the launches of one problem. It lasts for one run."""

    def __init__(self, factory: Factory, problem: Problem) -> None:
        self._factory, self._problem = factory, problem
        factory.named(problem.args, problem.kwargs)
        values, given = factory.split(problem.args, problem.kwargs)
        self._values = [_value(factory.name, each) for each in values]
        self._constants = {**_implied(factory, problem), **given}
        factory.refuse_unfit(self._constants, problem.space.tunables)
        self._place = _place_of(factory.name, self._values) or problem.device.place
        self._target, self._cache = settings.target_of(factory.jit, factory.name, problem.device.arch), Cache.default()
        self._returned: dict[str, torch.Tensor] | None = None
        self._outputs: tuple[Output, ...] = ()
        self.makes_pointers = False
        if (first := self._first_trace()) is not None:
            try:
                self._outputs, self.makes_pointers = first.outputs(self._values), first.makes_pointers
            except UsageError as error:
                raise UsageError(f"{factory.name} cannot be tuned on this call: {error}") from None

    def returned(self) -> Mapping[str, torch.Tensor]:
        """The memory that every config gets for the tensors which it makes."""
        if self._returned is None:
            taken = self._problem.arguments
            names = [f"the output {each.name}" if each.name in taken else each.name for each in self._outputs]
            self._returned = {name: _blank(each, self._place) for name, each in zip(names, self._outputs, strict=True)}
        return self._returned

    def launch(self, config: Mapping[str, Any]) -> TileLaunch:
        try:
            trace = self._factory.trace(self._values, {**self._constants, **config})
        except Exception as error:
            raise kit.Failure.of("compile_error", error) from None
        if _layouts(outputs := trace.outputs(self._values)) != _layouts(self._outputs):
            own, others = (", ".join(map(str, each)) or "nothing" for each in (outputs, self._outputs))
            raise kit.Failure("launch_error", f"it returns {own}, but the first config returns {others}")
        passed = (*self._values, *self.returned().values())
        return TileLaunch(
            config,
            call=(tuple(map(_for_worker, passed)), {}),
            unit=trace.unit(self._target),
            cache=self._cache,
            strides=tuple(each.stride() if isinstance(each, torch.Tensor) else None for each in passed),
            inputs=len(self._values),
        )

    def outline(self, config: Mapping[str, Any]) -> Callable[[], TileLaunch]:
        constants = {**self._constants, **config}
        return functools.partial(_to_compile, self._factory, self._stand_ins, constants, self._target, self._cache)

    @functools.cached_property
    def _stand_ins(self) -> list[Any]:
        """The values, with no memory behind the tensors."""
        return [
            torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device="meta")
            if isinstance(each, torch.Tensor)
            else each
            for each in self._values
        ]

    def _first_trace(self) -> Trace | None:
        problem = self._problem
        configs = chain(filter(None, [problem.default]), problem.space)
        try:
            return self._factory.first_trace(self._values, self._constants, configs)[1]
        except UsageError as error:
            raise UsageError(f"{self._factory.name} cannot be tuned: {error}") from None
        except Exception:  # Each config's trial reports its own error.
            return None


def _to_compile(
    factory: Factory, values: Sequence[Any], constants: Mapping[str, Any], target: str, cache: Cache
) -> TileLaunch:
    return TileLaunch({}, call=((), {}), unit=factory.trace(values, constants).unit(target), cache=cache)


def _implied(factory: Factory, problem: Problem) -> dict[str, Any]:
    """The constants that a target's shape and dtype stand for, as its `make_args` can give only the kernel's values."""
    taken = {*problem.arguments, *problem.space.tunables}
    free = {name: each for name, each in factory.constants.items() if name not in taken}
    implied: dict[str, Any] = {name: size for name, size in problem.shape.items() if name in free}
    if "dtype" in free and free["dtype"].default is free["dtype"].empty and problem.dtype is not None:
        implied["dtype"] = problem.dtype
    return implied


def _value(name: str, value: Any) -> Any:
    if value is None or isinstance(value, torch.Tensor | bool):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise UsageError(
        f"the kernel of {name} can be tuned on PyTorch's tensors and numbers, not a {type(value).__name__}"
    )


def _place_of(name: str, values: Sequence[Any]) -> str | None:
    places = sorted({str(each.device) for each in values if isinstance(each, torch.Tensor)})
    if len(places) > 1:
        raise UsageError(f"the tensors of {name} must be on one device, but are on {' and '.join(places)}")
    return places[0] if places else None


def _layouts(outputs: Sequence[Output]) -> list[object]:
    return [(each.shape, each.dtype) for each in outputs]


def _blank(output: Output, place: str) -> torch.Tensor:
    tensor = torch.empty(output.shape, dtype=output.dtype, device=place)
    byte = 1 if output.dtype is torch.bool else 0xFF if output.dtype.is_floating_point else _UNLIKELY_BYTE
    tensor.view(-1).view(torch.uint8).fill_(byte)
    return tensor


def _for_worker(value: Any) -> Any:
    """A tensor with no elements has no memory to share, and travels only as a plain one."""
    if isinstance(value, torch.Tensor) and not value.numel():
        return torch.empty(value.shape, dtype=value.dtype, device=value.device)
    return value
