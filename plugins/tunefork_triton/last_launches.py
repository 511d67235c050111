"""The launches that a program made last time: as data for the store, and as programs that compile them early."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import triton

from tunefork import Device, Launch, Program

from .internals import autotuner, jit, source_keys
from .internals.build_key import BuildKey
from .internals.cache import binaries, specialisation
from .internals.front_end import FrontEnd
from .launches import launch_to_compile
from .sources import is_named_by_hash

_STAND_INS = source_keys.LastingCopies()


def describe(owner: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A launch of an autotuner's kernel with these arguments, which include a config's. It has no run-time value."""
    kernel = autotuner.layers(owner)[-1]
    front_end = FrontEnd(kernel, triton.runtime.driver.active.get_current_target())
    source, options = front_end.request(args, autotuner.with_heuristics(owner, args, kwargs))
    return {"module": kernel.fn.__module__, "name": kernel.fn.__qualname__, **specialisation.to_data(source, options)}


@attrs.frozen(eq=False)
class LastLaunch:
    """A kernel of this process, and the data of one launch of it."""

    kernel: Any
    data: Any

    @classmethod
    def find(cls, digest: str, data: Any) -> LastLaunch | None:
        """None if Triton's cache has the binary, or if the kernel is not at the top level of a loaded module."""
        if not re.fullmatch("[0-9a-f]{64}", digest) or binaries.is_cached(digest, data["name"]):
            return None
        found = vars(sys.modules[data["module"]]).get(data["name"]) if data["module"] in sys.modules else None
        if not jit.is_kernel(found) or jit.is_interpreted(kernel := autotuner.layers(found)[-1]):
            return None
        # Otherwise the program could change a value before its launch, and still get the early binary.
        return cls(kernel, data) if is_named_by_hash(kernel) else None

    def program(self, device: Device) -> Program:
        return Program(
            fn=self.kernel.src,
            runtime=f"{__package__}.runtime:TritonRuntime",
            outline=lambda config: functools.partial(self._lower, jit.target_of(device)),
            compiled=True,
            self_contained=True,
            by_address=True,
        )

    def _lower(self, target: Any) -> Launch | None:
        if _STAND_INS.are_outdated_for(self.kernel):
            _STAND_INS.clear()
        with _STAND_INS.in_use():
            kernel = _STAND_INS.of(self.kernel)
            source_keys.remember(kernel)
            source, options = specialisation.from_data(self.data, kernel, target)
            launch = launch_to_compile(FrontEnd(kernel, target), BuildKey(), source, options)
        return None if _STAND_INS.are_outdated_for(self.kernel) else launch
