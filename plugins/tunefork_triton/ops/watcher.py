"""Shows tunefork the Triton launches of a Python function. It imports Triton only if the function's process has."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tunefork import Device
from tunefork.kit import Failure, LaunchWatcher, Sighting

from ..doctor import triton_in_use

if TYPE_CHECKING:
    from .sightings import Sightings

_DRY_RUNS: list[object] = []


def is_dry_run() -> bool:
    """Whether this process is in a dry run. Tensors may hold anything there, so nothing may be tuned on them."""
    return bool(_DRY_RUNS)


class TritonWatcher(LaunchWatcher):
    """Hears of each `kernel[grid](...)`, below any autotuner and heuristics."""

    runtime = "tunefork_triton.runtime:TritonRuntime"

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._sightings: Sightings | None = None

    def is_kernel(self, value: object) -> bool:
        if not triton_in_use():
            return False
        from ..internals import autotuner, jit

        return jit.is_kernel(value) and not jit.is_interpreted(autotuner.layers(value)[-1])

    @contextlib.contextmanager
    def watching(self, hear: Callable[[Sighting], Any], dry: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if dry:
                _DRY_RUNS.append(self)
                stack.callback(_DRY_RUNS.pop)
                import triton  # noqa: F401  The function may import it only as it runs.
            if triton_in_use():
                from .sightings import Sightings

                self._sightings = self._sightings or Sightings(self.device)
                stack.enter_context(self._sightings.watching(hear, dry))
            yield

    def preload(self) -> str | None:
        return f"{__package__}.preloading:beside_torch" if triton_in_use() else None

    def warm_up(self) -> None:
        if triton_in_use():
            from ..internals import build_key, jit

            build_key.BuildKey().work_out()
            jit.prepare_for_launch()

    def metrics(self, launched: Any) -> Mapping[str, float]:
        from ..internals import jit

        return {} if launched is None else {**jit.register_use(launched), "shared": jit.shared_bytes(launched)}

    def failure(self, error: Exception) -> Failure | None:
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        places = {(frame.f_globals.get("__name__"), frame.f_code.co_name) for frame in frames}
        if ("triton.compiler.compiler", "compile") not in places:
            return None
        from ..internals import jit

        return Failure("compile_error", jit.compile_error_text(error))
