"""The half of the adapter that runs in the caller's process. It loads the rest only for TileLang's own objects."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from tunefork import Adapter, Config, Diagnosis, Problem, Program, TuneforkError, kit

from ._internals.kinds import kind_of

if TYPE_CHECKING:
    from .factory import Factory


@attrs.frozen
class TileLangAdapter(Adapter):
    """TileLang kernels: functions under @tilelang.jit."""

    host = "tilelang"

    def priority(self, fn: Any) -> int | None:
        return 50 if kind_of(fn) in ("jit", "autotuner") or _is_autotuned(fn) else None

    def program(self, problem: Problem) -> Program:
        from .program import program_of

        return program_of(self.unwrap(problem.fn), problem)

    def unwrap(self, fn: Any) -> Factory:
        from .factory import Factory

        return Factory(_jit_of(fn))

    def place(self, fn: Any) -> str:
        return "cuda"

    def configs(self, fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return fn.tuner.space_for(fn.tuner.space, fn, args, kwargs) if _is_autotuned(fn) else None

    def snippet(self, config: Config) -> str:
        """The keyword arguments of the factory."""
        return ", ".join(f"{name}={value!r}" for name, value in config.items())

    def identify(self, value: object) -> object | None:
        if (kind := kind_of(value := _jit_of(value))) in (None, "autotuner"):
            return None
        from ._internals import settings, tracing

        if kind == "ir":
            return tracing.text_of(value)
        options = settings.plain(settings.options_of(value)) if kind == "jit" else None
        return [kind, tracing.python_function(value), options]

    def toolchain(self, fn: Any) -> str:
        from ._internals import settings

        return settings.toolchain(settings.options_of(self.unwrap(fn).jit)["pass_configs"])

    def constants(self, fn: Any) -> Collection[str]:
        return list(self.unwrap(fn).constants)

    def reduce(self, value: object) -> tuple[Any, ...] | None:
        """A copy starts with empty caches, as loaded kernels cannot be pickled."""
        if kind_of(value) != "jit":
            return None
        from ._internals import settings, tracing

        return tracing.jit_again, (tracing.python_function(value), settings.options_of(value))

    def adopt(self, package: bytes) -> None:
        from .runtime import adopt

        adopt(package)

    def autotune(self, fn: Any, configs: Any, options: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
        from .autotuned import Autotuned

        return Autotuned(_jit_of(fn), configs, options, settings)

    def tuner(self, value: Any) -> kit.Tuner | None:
        return value.tuner if _is_autotuned(value) else None

    def collect_binaries(self, keep: Callable[[str, kit.BundledEntry], None]) -> None:
        from .bundles import BUNDLES

        BUNDLES.keep = keep

    def serve_binaries(self, binaries: kit.Binaries, strict: bool) -> None:
        from .bundles import BUNDLES

        BUNDLES.served, BUNDLES.strict = binaries, strict

    def diagnose(self) -> Iterable[Diagnosis]:
        try:
            from ._internals import settings

            return [Diagnosis("ok", "TileLang", settings.toolchain())]
        except (ImportError, TuneforkError) as error:
            return [Diagnosis("error", "TileLang", str(error), "pip install 'tilelang[nvcc]==0.1.16'")]


def _is_autotuned(value: object) -> bool:
    module = sys.modules.get(f"{__package__}.autotuned")
    return type(value) is getattr(module, "Autotuned", None)


def _jit_of(value: Any) -> Any:
    return value.jit if _is_autotuned(value) else value
