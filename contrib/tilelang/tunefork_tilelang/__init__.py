"""TileLang kernels, whose tunables are arguments of a function under `@tilelang.jit`.

Read `factory` first: it is that function, as tunefork sees it. It is *traced* in the caller's process, so only IR
travels, as a `unit`. `adapter` hands a factory to tunefork as a `program`, whose `runtime` lives in workers. A unit is
compiled to a *library* in the `cache`, which the timing worker checks and `building` then loads for the caller.

`autotuned` is what `tunefork.autotune` makes of a factory. It hands out a `tuned_kernel`, which asks the `tuner`.
Only `_internals` imports TileLang.
"""

from typing import Any

from tunefork import Adapter, hookimpl

from .adapter import TileLangAdapter

__all__ = ["build"]


def build(jit: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As `jit.compile(*args, **kwargs)`, but with the very library that a search has checked, if there is one."""
    from .building import build_as_called

    return build_as_called(jit, args, kwargs)


@hookimpl
def tunefork_adapters() -> dict[str, type[Adapter]]:
    return {"tilelang": TileLangAdapter}
