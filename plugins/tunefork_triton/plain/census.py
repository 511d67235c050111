"""Lists the kernels that this process has compiled, so that a profile can tell which of its lines are Triton's."""

from __future__ import annotations

import gc
from typing import Any

from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from ..internals import autotuner, jit
from .interception import is_plain


def loaded_kernels() -> dict[str, tuple[str, str | None]]:
    """See `Adapter.loaded_kernels`. Triton keeps no list of its kernels, so the garbage collector's is searched."""
    found: list[Any] = [each for each in gc.get_objects() if issubclass(type(each), JITFunction | Autotuner)]
    autotuned = {id(autotuner.layers(each)[-1]) for each in found if isinstance(each, Autotuner)}
    names: dict[str, tuple[str, str | None]] = {}
    for kernel in (each for each in found if isinstance(each, JITFunction)):
        why = None if is_plain(kernel) else "it is not launched in Triton's usual way"
        why = "its autotuner gave tunefork no choice" if id(kernel) in autotuned else why
        names.update(dict.fromkeys(jit.binary_names(kernel), (kernel.fn.__name__, why)))
    return names
