"""The half of the adapter that runs in the caller's process. It loads the rest only once a kernel has been made."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from tunefork import Adapter, Config, Diagnosis, Problem, Program, TuneforkError, kit

if TYPE_CHECKING:
    from .kernel import CudaKernel


@attrs.frozen
class CudaAdapter(Adapter):
    """CUDA C++ kernels, made by tunefork_cuda.CudaKernel."""

    # Not the package itself: `tunefork run` acts on a host's import, and cannot while it is still loading its plugins.
    host = f"{__package__}.kernel"

    def priority(self, fn: Any) -> int | None:
        if self.host not in sys.modules:
            return None
        from .autotuned import Autotuned
        from .kernel import CudaKernel

        return 50 if isinstance(fn, CudaKernel | Autotuned) else None

    def program(self, problem: Problem) -> Program:
        from .program import program_of

        return program_of(self.unwrap(problem.fn), problem)

    def unwrap(self, fn: Any) -> CudaKernel:
        kernel: CudaKernel = getattr(fn, "kernel", fn)
        return kernel

    def configs(self, fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        tuner = self.tuner(fn)
        return None if tuner is None else tuner.describe(tuple(args), kwargs).space

    def is_idle(self, problem: Problem) -> bool:
        kernel = self.unwrap(problem.fn)
        with contextlib.suppress(Exception):  # A search meets the same error.
            return 0 in kernel.rules[0]({**kernel.constants, **problem.arguments, **next(iter(problem.space))})
        return False

    def snippet(self, config: Config) -> str:
        """The keyword arguments of a launch."""
        return ", ".join(f"{name}={value!r}" for name, value in config.items())

    def identify(self, value: object) -> object | None:
        if self.priority(value) is None:
            return None
        kernel = self.unwrap(value)
        rules = [rule.given for rule in kernel.rules]
        return [kernel.source.digest, kernel.name, kernel.parameters, sorted(kernel.constants.items()), rules]

    def toolchain(self, fn: Any) -> str:
        from .compiling import nvrtc

        return nvrtc.toolchain()

    def constants(self, fn: Any) -> set[str]:
        kernel = self.unwrap(fn)
        return {*kernel.declaration.template, *kernel.constants} - set(kernel.parameters)

    def adopt(self, package: bytes) -> None:
        from .compiling.cache import Cache
        from .compiling.cubin import Cubin

        if (cubin := Cubin.unpack(package)) is not None:
            Cache.default().keep(cubin)

    def autotune(self, fn: Any, configs: Any, options: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
        from .autotuned import Autotuned

        return Autotuned(self.unwrap(fn), configs, options, settings)

    def tuner(self, value: object) -> kit.Tuner | None:
        return None if self.priority(value) is None else getattr(value, "tuner", None)

    def collect_binaries(self, keep: Callable[[str, kit.BundledEntry], None]) -> None:
        from .compiling.bundles import BUNDLES

        BUNDLES.keep = keep

    def serve_binaries(self, binaries: kit.Binaries, strict: bool) -> None:
        from .compiling.bundles import BUNDLES

        BUNDLES.served, BUNDLES.strict = binaries, strict

    def diagnose(self) -> Iterable[Diagnosis]:
        from .compiling import nvrtc

        try:
            nvrtc.warm_up()
        except TuneforkError as error:
            return [Diagnosis("error", "CUDA C++", str(error), "pip install nvidia-cuda-nvrtc 'cuda-core<1.3'")]
        return [Diagnosis("ok", "CUDA C++", f"{nvrtc.toolchain()} compiles a kernel")]
