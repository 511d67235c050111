"""The half of the adapter that runs in the caller's process. It imports Helion's parts only once it meets a kernel."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any, cast

import attrs

from tunefork import Adapter, Config, Problem, Program, Space, UsageError, kit

from .configs import to_fields


@attrs.frozen
class HelionAdapter(Adapter):
    """Kernels made by helion.kernel."""

    host = "helion"

    def priority(self, fn: Any) -> int | None:
        return 50 if _is_kernel(fn) else None

    def program(self, problem: Problem) -> Program:
        from .program import program_for

        return program_for(problem)

    def unwrap(self, fn: Any) -> Any:
        return fn.fn

    def configs(self, fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Space:
        from .tuner import space_of

        return space_of(fn, fn.normalize_args(*args, **kwargs), is_forced=fn.settings.force_autotune)

    def snippet(self, config: Config) -> str:
        return f"helion.Config({', '.join(f'{name}={value!r}' for name, value in to_fields(config).items())})"

    def identify(self, value: object) -> object | None:
        if not _is_kernel(value):
            return None
        from ._internals import code_settings, listed_configs

        return [
            self.unwrap(value),
            code_settings(value),
            listed_configs(value),
            cast(Any, value).settings.autotune_config_filter,
        ]

    def toolchain(self, fn: Any) -> str:
        import torch
        import triton

        # Helion lowers PyTorch's operations through Inductor.
        versions = f"helion {metadata.version('helion')}, triton {triton.__version__}, torch {torch.__version__}"
        return f"{versions}, interpreter" if triton.knobs.runtime.interpret else versions

    def autotune(self, fn: Any, configs: Any, options: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
        raise UsageError("a Helion kernel has its own space: give it autotuner_fn=tunefork_helion.Autotuner()")

    def install(self) -> None:
        # Helion's import brings in Triton, whose takeover gets here too. Another call follows once Helion is whole.
        if not hasattr(sys.modules["helion"], "Kernel"):
            return
        from .takeover import take_over_all

        take_over_all()

    def tuner(self, value: object) -> kit.Tuner | None:
        if not _is_kernel(value):
            return None
        from .takeover import tuner_of

        return tuner_of(value)


def _is_kernel(value: object) -> bool:
    kind = getattr(sys.modules.get("helion"), "Kernel", None)
    return kind is not None and issubclass(type(value), kind)
