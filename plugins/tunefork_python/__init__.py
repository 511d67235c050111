"""The adapter for plain Python and PyTorch functions."""

import tunefork

from .adapter import PythonAdapter


@tunefork.hookimpl
def tunefork_adapters() -> dict[str, type[tunefork.Adapter]]:
    return {"python": PythonAdapter}
