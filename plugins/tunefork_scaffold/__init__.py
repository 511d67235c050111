"""Starts a new plugin package: this plugin offers the command `tunefork new-plugin`.

Read `command.py` first. `templates/` mirrors the package that it writes, with one Jinja template for each file.
A kind is a thing that the new package may offer: a heuristic, a strategy, a provider, a handler or an adapter.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork import hookimpl

if TYPE_CHECKING:
    import click


@hookimpl
def tunefork_commands() -> dict[str, click.Command]:
    from .command import new_plugin

    return {"new-plugin": new_plugin}
