"""`tunefork plugins`."""

from __future__ import annotations

import json
from typing import Any

import attrs
import click

from .._errors import UsageError, first_line
from .._model.result import JSON_VERSION
from .._plugins.registry import HOOKS, Offer, registry
from .._spelling import option_fields


@click.command()
@click.argument("name", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def plugins(name: str | None, as_json: bool) -> None:
    """List what the installed plugins offer.

    With NAME, a plugin or something it offers, show the options too.
    """
    found = registry()
    origins = {plugin.name: plugin.origin for plugin in found.plugins}
    rows = [
        _row(key, offer, origins[offer.plugin])
        for kind in HOOKS
        for key, offer in sorted(found.offers(kind).items())
        if name in (None, offer.name, offer.plugin, offer.full_name)
    ]
    broken = [
        {"plugin": plugin.name, "origin": plugin.origin, "error": plugin.error}
        for plugin in found.plugins
        if plugin.error and name in (None, plugin.name)
    ]
    if name is not None and not rows and not broken:
        raise UsageError(f"no plugin is or offers {name!r}: `tunefork plugins` lists them all")
    if as_json:
        click.echo(json.dumps({"version": JSON_VERSION, "offers": rows, "broken": broken}))
        return
    width = max((len(row["name"]) for row in rows), default=0)
    for row in rows:
        click.echo(f"{row['kind']:<9}  {row['name']:<{width}}  {row['summary']} [{row['plugin']}, {row['origin']}]")
        for option in row["options"] if name else ():
            setting = option["name"] + (" (required)" if option["required"] else f"={option['default']}")
            click.echo(f"{'':<11}  {setting:<22} {option['help']}".rstrip())
    for row in broken:
        click.echo(f"{'broken':<9}  {row['plugin']:<{width}}  {row['error']} [{row['origin']}]")


def _row(name: str, offer: Offer, origin: str) -> dict[str, Any]:
    command = offer.kind == "command"
    options = [
        {
            "name": key,
            "required": field.default is attrs.NOTHING,
            "default": "..."
            if field.default is attrs.NOTHING or hasattr(field.default, "factory")
            else str(field.default),
            "help": field.metadata.get("help", ""),
        }
        for key, field in ({} if command else option_fields(offer.value)).items()
    ]
    summary = first_line((offer.value.help if command else offer.value.__doc__) or "")
    return {
        "kind": offer.kind,
        "name": name,
        "plugin": offer.plugin,
        "origin": origin,
        "summary": summary,
        "options": options,
    }
