"""Tells a call that can be tuned from one that is being traced, or whose tensors hold no data."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

# For a size that only the data will tell.
_UNKNOWN_SIZE = 4096
_MAX_DEPTH = 8
_SYMBOLIC = ("SymInt", "SymFloat", "SymBool")
TRANSFORMED = "it is inside a transform of torch.func, such as vmap or grad"


def why_untunable(values: Iterable[Any]) -> str | None:
    """Why no candidate can run on these arguments in this thread now, or None if one can."""
    torch: Any = sys.modules.get("torch")
    if torch is None:
        return None
    if reason := active_tracer():
        return reason
    for value in _leaves(torch, values, 0, set()):
        if is_symbolic(value) or isinstance(value, torch.fx.Proxy):
            return "an argument is symbolic"
        if isinstance(value, torch.Tensor) and (value.is_meta or torch._subclasses.fake_tensor.is_fake(value)):
            return "its tensors hold no data"
    return TRANSFORMED if torch._C._are_functorch_transforms_active() else None


def reaches_data(values: Iterable[Any]) -> bool:
    """Whether an untunable call's config will meet real tensors, now or in a graph. A pass over fake ones does not."""
    torch: Any = sys.modules["torch"]
    return torch.compiler.is_compiling() or not str(why_untunable(values)).endswith("hold no data")


def active_tracer() -> str | None:
    """The part of `why_untunable` that is quick enough for every call. Under a tracer, sizes may not be numbers."""
    torch: Any = sys.modules.get("torch")
    if torch is None:
        return None
    state = torch._C
    if state._is_tracing():
        return "torch.jit is tracing it"
    if state._len_torch_dispatch_stack():
        if state._get_dispatch_mode(state._TorchDispatchModeKey.PROXY) is not None:
            return "it is being traced into a graph"
        if state._get_dispatch_mode(state._TorchDispatchModeKey.FAKE) is not None:
            return "under FakeTensorMode, tensors hold no data"
    if state._dispatch_tls_is_dispatch_key_included(state.DispatchKey.PreDispatch):
        return "it is being traced into a graph"
    return None


def is_symbolic(value: object) -> bool:
    return type(value).__name__ in _SYMBOLIC


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Keep what is done to tensors in this block out of every trace and transform."""
    import torch
    from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
    from torch.utils._python_dispatch import _disable_current_modes

    state: Any = torch._C
    without: tuple[Any, ...] = (temporarily_clear_interpreter_stack, _disable_current_modes, state.DisableTorchFunction)
    with contextlib.ExitStack() as stack:
        for context in without:
            stack.enter_context(context())
        stack.callback(state._set_tracing_state, state._get_tracing_state())
        state._set_tracing_state(None)
        yield


def examples(values: Any) -> Any:
    """The values, with the sizes of the example that is being traced in place of symbolic ones.

    Fake tensors are replaced by new ones, so that nothing that is asked of them constrains the graph.
    """
    import torch
    from torch._subclasses.fake_tensor import FakeTensorMode, is_fake
    from torch.utils._pytree import tree_map

    def example(value: Any) -> Any:
        if is_symbolic(value):
            return _UNKNOWN_SIZE if value.node.hint is None else value.node.hint
        if isinstance(value, torch.Size):
            return torch.Size(map(example, value))
        if not is_fake(value) or value.layout != torch.strided:
            return value
        shape, strides = example(value.shape), [*map(example, value.stride())]
        with FakeTensorMode():
            return torch.empty_strided(shape, strides, dtype=value.dtype, device=value.device)

    return tree_map(example, values, is_leaf=lambda value: isinstance(value, torch.Size))


def _leaves(torch: Any, values: Iterable[Any], depth: int, seen: set[int]) -> Iterator[Any]:
    """The values, and what containers, modules and plain objects among them hold."""
    for value in values:
        if isinstance(value, int | float | str | bytes | type):
            continue
        if isinstance(value, torch.Tensor | torch.fx.Proxy) or is_symbolic(value):
            yield value
        elif depth < _MAX_DEPTH and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, torch.nn.Module):
                yield from (*value.parameters(), *value.buffers())
            elif isinstance(value, Mapping):
                yield from _leaves(torch, value.values(), depth + 1, seen)
            elif isinstance(value, tuple | list):
                yield from _leaves(torch, value, depth + 1, seen)
            elif depth < 2 and not callable(value):
                yield from _leaves(torch, getattr(value, "__dict__", {}).values(), depth + 1, seen)
