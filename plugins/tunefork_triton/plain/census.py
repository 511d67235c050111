"""Lists the kernels that this process has compiled, so that a profile can tell which of its lines are Triton's."""

from __future__ import annotations

import gc

from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from ..autotune.driver import DRIVERS
from ..internals import autotuner, jit
from .interception import KERNELS, is_plain


def loaded_kernels() -> dict[str, tuple[str, str | None]]:
    """See `Adapter.loaded_kernels`.

    Triton keeps no list of its kernels. The garbage collector's lacks those that the program has frozen, as servers
    do, so those that tunefork has taken over are added.
    """
    taken_over = [*list(KERNELS.values()), *(driver.owner for driver in list(DRIVERS))]
    found = [each for each in gc.get_objects() + taken_over if issubclass(type(each), JITFunction | Autotuner)]
    found += [autotuner.layers(each)[-1] for each in found if isinstance(each, Autotuner)]
    autotuned = {id(autotuner.layers(each)[-1]) for each in found if isinstance(each, Autotuner)}
    names: dict[str, tuple[str, str | None]] = {}
    for kernel in (each for each in found if isinstance(each, JITFunction)):
        why = None if is_plain(kernel) else "it is not launched in Triton's usual way"
        why = "its autotuner gave tunefork no choice" if id(kernel) in autotuned else why
        names.update(dict.fromkeys(jit.binary_names(kernel), (kernel.fn.__name__, why)))
    return names
