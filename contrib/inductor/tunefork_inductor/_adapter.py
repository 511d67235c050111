"""How the store identifies Inductor's templates, and how `tunefork run` reaches Inductor."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from typing import Any

import attrs

from tunefork import Adapter, Launch, Problem, Program, Runtime, UsageError

from . import _internals, _switch
from ._advisor import Shortlist, Survey, Timings
from ._gemm import Template


@attrs.frozen
class InductorAdapter(Adapter):
    """The GEMM templates of torch.compile. Inductor compiles and times them itself."""

    host = _internals.HOST

    def priority(self, fn: Any) -> int | None:
        return 100 if isinstance(fn, Template) else None

    def program(self, problem: Problem) -> Program:
        return Program(fn=problem.fn, runtime=f"{__name__}:OutsideInductor")

    def identify(self, value: object) -> object | None:
        # What these carry is the outcome of a search, and must not be part of its name.
        if isinstance(value, Timings | Survey):
            return f"inductor {type(value).__name__}"
        return ["inductor Shortlist", value.count] if isinstance(value, Shortlist) else None

    def toolchain(self, fn: Any) -> str:
        return _toolchain()

    def install(self) -> None:
        # The import of Triton also leads here, and that may be half way through Inductor's.
        if _internals.is_imported():
            _switch.enable_unless_decided()


class OutsideInductor(Runtime):
    """A template has no code until Inductor renders it for a graph, so no other provider can launch it."""

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Callable[[], Any]:
        raise UsageError(f"{self.fn.name} runs only inside torch.compile: call tunefork_inductor.enable() and compile")


@functools.cache
def _toolchain() -> str:
    # Triton's distribution has several names, so an imported module is asked first.
    return ", ".join(
        f"{name} {getattr(sys.modules.get(name), '__version__', None) or metadata.version(name)}"
        for name in ("torch", "triton")
    )
