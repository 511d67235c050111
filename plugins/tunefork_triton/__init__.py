"""The adapter for Triton kernels."""

import tunefork

from .adapter import TritonAdapter


@tunefork.hookimpl
def tunefork_adapters() -> dict[str, type[tunefork.Adapter]]:
    return {"triton": TritonAdapter}
