"""How generated host code makes its launches."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def launch_options(options: Mapping[str, Any]) -> dict[str, Any] | None:
    """What Helion's launcher passes on to Triton. None if it would do more than launch, such as add arguments."""
    if any(value for name, value in options.items() if name.startswith("_")):
        return None
    given = {name: value for name, value in options.items() if not name.startswith("_")}
    return {name: value for name, value in given.items() if not (name == "ptx_options" and value is None)}


def run_host(function: Callable[..., Any], args: Sequence[Any], launcher: Callable[..., object]) -> Any:
    """Call a generated host function, which hands its launches to `launcher`."""
    return function(*args, _launcher=launcher)
