"""Reports as web pages."""

from typing import Any

from tunefork import hookimpl


@hookimpl
def tunefork_commands() -> dict[str, Any]:
    return {}
