"""`tunefork plugins` lists what the installed plugins offer."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, TypedDict

import attrs
import click

from .._errors import UsageError, first_line
from .._model.result import JSON_VERSION
from .._plugins.registry import HOOKS, Offer, registry
from .._spelling import option_fields
from .._text import columns


class _Option(TypedDict):
    """One option of something offered, as `--json` prints it."""

    name: str
    required: bool
    default: str
    help: str


class _Row(TypedDict):
    """Something that a plugin offers, as `--json` prints it."""

    kind: str
    name: str
    plugin: str
    origin: str
    summary: str
    options: list[_Option]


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
    click.echo("\n".join(_lines(rows, broken, with_options=name is not None)))


def _lines(rows: list[_Row], broken: list[dict[str, str]], with_options: bool) -> Iterator[str]:
    cells = [[row["kind"], row["name"], f"{row['summary']} [{row['plugin']}, {row['origin']}]"] for row in rows]
    cells += [["broken", each["plugin"], f"{each['error']} [{each['origin']}]"] for each in broken]
    lines = [line.lstrip() for line in columns(cells, left=3)]
    for row, line in zip(rows, lines, strict=False):
        yield line
        if with_options:
            yield from columns([[_setting(option), str(option["help"])] for option in row["options"]], left=2)
    yield from lines[len(rows) :]


def _setting(option: _Option) -> str:
    if option["required"]:
        return f"{option['name']} (required)"
    return f"{option['name']}={option['default']}"


def _row(name: str, offer: Offer, origin: str) -> _Row:
    if offer.kind == "command":
        text, options = offer.value.help, []
    else:
        text = offer.value.__doc__
        options = [_option(key, field) for key, field in option_fields(offer.value).items()]
    summary = first_line(text or "")
    return _Row(kind=offer.kind, name=name, plugin=offer.plugin, origin=origin, summary=summary, options=options)


def _option(name: str, field: attrs.Attribute[Any]) -> _Option:
    required = field.default is attrs.NOTHING
    default = "..." if required or hasattr(field.default, "factory") else str(field.default)
    return _Option(name=name, required=required, default=default, help=field.metadata.get("help", ""))
