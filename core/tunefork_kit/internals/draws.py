"""Gives one thread's random operations in PyTorch generators of their own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class OwnGenerators(TorchDispatchMode):
    """While it is entered, this thread draws from `generator_for(device)` in place of the device's default."""

    supports_higher_order_operators = True

    def __init__(self, generator_for: Callable[[torch.device], torch.Generator]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._generator_for = generator_for
        self.drew = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or else the first operation would import the compiler."""
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """A compiled function stays compiled."""
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in getattr(func, "tags", ()):
            return func(*args, **kwargs)
        named = {each.name: each.default_value for each in func._schema.arguments}
        named.update(zip(list(named), args, strict=False), **kwargs)
        like = next((each.device for each in args if isinstance(each, torch.Tensor)), "cpu")
        device = torch.device(named.get("device") or like)
        is_off = named.get("dropout_p") == 0 or named.get("train") is False
        if is_off or named.get("generator") is not None or device.type not in ("cpu", "cuda"):
            return func(*args, **kwargs)
        self.drew, generator = True, self._generator_for(device)
        if (seeded := _with_generator(func)) is not None:
            positional = [each.name for each in seeded._schema.arguments[: len(args)]]
            if "generator" in positional:
                at = positional.index("generator")
                return seeded(*args[:at], generator, *args[at + 1 :], **kwargs)
            return seeded(*args, **{**kwargs, "generator": generator})
        if func is torch.ops.aten.native_dropout.default:
            return _dropout(named["input"], named["p"], generator)
        # The fused attention and RNN kernels of a GPU take no generator. They borrow the default one for the launch.
        default = (
            torch.default_generator if device.type == "cpu" else torch.cuda.default_generators[generator.device.index]
        )
        state = default.get_state()
        default.set_state(generator.get_state())
        try:
            return func(*args, **kwargs)
        finally:
            generator.set_state(default.get_state())
            default.set_state(state)


def _dropout(values: torch.Tensor, p: float, generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    """What `native_dropout` computes, from parts that take a generator."""
    mask = torch.empty_like(values, dtype=torch.bool).bernoulli_(1 - p, generator=generator)
    return (values * mask).mul_(0.0 if p == 1 else 1 / (1 - p)), mask


@functools.cache
def _with_generator(func: Any) -> Any:
    """The overload of an operation that takes the same arguments and a generator, if there is one."""

    def parameters(overload: Any) -> set[tuple[str, str]]:
        return {(each.name, str(each.type)) for each in overload._schema.arguments}

    wanted = parameters(func) | {("generator", "Optional[Generator]")}
    overloads = (getattr(func.overloadpacket, name) for name in func.overloadpacket.overloads())
    return next((overload for overload in overloads if parameters(overload) == wanted), None)
