"""The state that PyTorch keeps for a thread, by which a program records or changes the operations that it runs."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

_OMP_PAUSE_SOFT = 1
_library = functools.cache(ctypes.CDLL)


@contextlib.contextmanager
def set_aside() -> Iterator[None]:
    """Suspend the thread's modes, hooks and tracers. What decides an answer stays: autocast, grad mode, the device."""
    with contextlib.ExitStack() as stack:
        stack.callback(end_thread_pool)
        if (torch := sys.modules.get("torch")) is not None:
            _suspend_modes(torch, stack)
            _suspend_recorders(torch, stack)
        yield


def carried() -> Callable[[], contextlib.AbstractContextManager[object]]:
    """Notes what of this thread's state decides an answer. The result sets that up again, later and on any thread."""
    if (torch := sys.modules.get("torch")) is None:
        return contextlib.nullcontext
    is_inference, has_grad, default = (
        torch.is_inference_mode_enabled(),
        torch.is_grad_enabled(),
        torch.get_default_device(),
    )
    card = torch.cuda.current_device() if torch.cuda.is_initialized() else None
    casts = [(kind, torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)) for kind in ("cpu", "cuda")]

    @contextlib.contextmanager
    def again() -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(is_inference))
            stack.enter_context(torch.set_grad_enabled(has_grad))
            # Autograd's own thread may be the one that is waiting for this one.
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            if default != torch.get_default_device():
                stack.enter_context(default)
            if card is not None:
                stack.enter_context(torch.cuda.device(card))
            for kind, is_enabled, dtype in casts:
                stack.callback(torch.set_autocast_enabled, kind, torch.is_autocast_enabled(kind))
                stack.callback(torch.set_autocast_dtype, kind, torch.get_autocast_dtype(kind))
                torch.set_autocast_enabled(kind, is_enabled)
                torch.set_autocast_dtype(kind, dtype)
            yield

    return again


def unpack_hook() -> object | None:
    """What gives back the tensors that autograd saves on this thread now. Under activation checkpointing it recomputes.

    The graph holds it for as long as it may be called.
    """
    torch = sys.modules.get("torch")
    hooks = None if torch is None else torch._C._autograd._top_saved_tensors_default_hooks(True)
    return None if hooks is None else hooks[1]


def _suspend_modes(torch: Any, stack: contextlib.ExitStack) -> None:
    stack.enter_context(importlib.import_module("torch.utils._python_dispatch")._disable_current_modes())
    if torch._C._functorch.peek_interpreter_stack() is not None:
        transforms = importlib.import_module("torch._functorch.pyfunctorch")
        stack.enter_context(transforms.temporarily_clear_interpreter_stack())
    modes = [torch.overrides._pop_mode() for _ in range(torch._C._len_torch_function_stack())]
    for mode in modes:
        stack.callback(torch.overrides._push_mode, mode)
    for mode in reversed(modes):
        if type(mode).__name__ == "DeviceContext":  # The default device.
            torch.overrides._push_mode(mode)
            stack.callback(torch.overrides._pop_mode)


def _suspend_recorders(torch: Any, stack: contextlib.ExitStack) -> None:
    autograd = torch._C._autograd
    while (hooks := autograd._top_saved_tensors_default_hooks(True)) is not None:
        autograd._pop_saved_tensors_default_hooks()
        stack.callback(autograd._push_saved_tensors_default_hooks, *hooks)
    if (tracing := torch._C._get_tracing_state()) is not None:
        torch._C._set_tracing_state(None)
        stack.callback(torch._C._set_tracing_state, tracing)
    # A weight that tuning had cast would spare the program its own cast, in this pass but not in a recomputation.
    stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
    torch.set_autocast_cache_enabled(False)


def end_thread_pool() -> None:
    """Checks start this thread's pool of OpenMP threads, and a child that is forked later would wait for them for ever.

    The pool starts again when it is next needed.
    """
    if (torch := sys.modules.get("torch")) is not None:
        with contextlib.suppress(AttributeError):  # This build has no OpenMP.
            _library(torch._C.__file__).omp_pause_resource_all(_OMP_PAUSE_SOFT)
