"""Adds to the key of PyTorch's AOTAutograd cache. Written against PyTorch 2.8 to 2.13.

That key is taken from Dynamo's graph, in which a `triton_op` is one node and its backward pass is none. So it holds no
config of the kernels inside. Inductor's own cache is keyed later, by a graph that has the configs.
"""

from __future__ import annotations

import contextlib
import hashlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from tunefork.kit import after_import

_CACHE = "torch._functorch._aot_autograd.autograd_cache"
# For a size that only the data will tell.
_UNKNOWN_SIZE = 4096

Listener = Callable[[], AbstractContextManager[list[str]]]
"""Gives a list that fills, for the length of a block, with all that is handed to a tracer."""


def extend_key(listen: Listener) -> None:
    """Have each key cover what `listen` hears as the graph's operators are traced. With nothing heard, it stays."""

    def wrap() -> None:
        cache: Any = sys.modules[_CACHE]
        if (stock := getattr(cache, "autograd_cache_key", None)) is None:
            return

        def autograd_cache_key(module: Any, *args: Any, **kwargs: Any) -> tuple[str, list[str]]:
            key, debug_lines = stock(module, *args, **kwargs)
            with listen() as heard:
                _rehearse(module if hasattr(module, "graph") else module.gm)
            if not heard:
                return key, debug_lines
            addition = hashlib.sha256(repr(heard).encode()).hexdigest()[:16]
            return key + addition, [*debug_lines, f"[{addition}] tunefork: {heard}"]

        cache.autograd_cache_key = autograd_cache_key

    after_import(_CACHE, wrap)


def example_number(value: Any) -> Any:
    """What a symbolic number was in the call that is being traced. Any other value stays as it is."""
    if type(value).__name__ in ("SymInt", "SymFloat", "SymBool"):
        return _UNKNOWN_SIZE if value.node.hint is None else value.node.hint
    return value


def _rehearse(graph_module: Any) -> None:
    """Run each node that may hide a kernel, forward and backward, on fake tensors that the graph knows nothing of."""
    import torch
    from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    graphs = [module.graph for module in graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    nodes = [node for graph in graphs for node in graph.nodes if _may_hide_a_kernel(node)]
    if not nodes:
        return
    with (
        FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True),
        _disable_saved_tensors_hooks_during_tracing(),
        torch.autograd.set_multithreading_enabled(False),  # The listener hears only its own thread.
    ):
        for node in nodes:
            # An operator may have no backward pass, and need none. If it does need one, PyTorch will say so.
            with contextlib.suppress(Exception):
                _run(node)


def _may_hide_a_kernel(node: Any) -> bool:
    """Whether it calls a library's operator, or has a tensor subclass as an argument, which may call any."""
    import torch
    from torch.utils._python_dispatch import is_traceable_wrapper_subclass

    target = node.target
    if node.op not in ("call_function", "call_method") or isinstance(target, torch._ops.HigherOrderOperator):
        return False
    operator = getattr(target, "overloadpacket", target)
    if isinstance(operator, torch._ops.OpOverloadPacket) and not str(operator).startswith(("aten.", "prims.")):
        return True
    return any(is_traceable_wrapper_subclass(_traced_value(each)) for each in node.all_input_nodes)


def _run(node: Any) -> None:
    import torch
    from torch.utils._pytree import tree_leaves, tree_map

    def differentiable(values: Any) -> list[Any]:
        return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor) and each.requires_grad]

    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda each: tree_map(_stand_in, _traced_value(each)))
    with torch.set_grad_enabled(bool(differentiable(_traced_value(node)))):
        if node.op == "call_method":
            outputs = differentiable(getattr(args[0], node.target)(*args[1:], **kwargs))
        else:
            outputs = differentiable(node.target(*args, **kwargs))
    if outputs:
        gradients = [torch.empty_like(each) for each in outputs]
        torch.autograd.grad(outputs, differentiable((args, kwargs)), gradients, allow_unused=True)


def _traced_value(node: Any) -> Any:
    """Dynamo's graphs and exported ones keep it under different names."""
    return node.meta.get("example_value", node.meta.get("val"))


def _stand_in(value: Any) -> Any:
    """A value like a traced one, with the sizes of the call that is being traced."""
    import torch
    from torch.utils._python_dispatch import is_traceable_wrapper_subclass, transform_subclass

    if not isinstance(value, torch.Tensor):
        return example_number(value)
    shape, strides = torch.Size(map(example_number, value.shape)), tuple(map(example_number, value.stride()))
    if is_traceable_wrapper_subclass(value):
        made: Any = transform_subclass(value, lambda _, inner: _stand_in(inner), shape, strides)
    else:
        made = torch.empty_strided(shape, strides, dtype=value.dtype, device=value.device)
    return made.requires_grad_(value.requires_grad)
