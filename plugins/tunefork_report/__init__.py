"""Reports as web pages. matplotlib and jinja2 are imported only once a page is made."""

import click

from tunefork import Handler, hookimpl

from .command import report
from .handler import Html


@hookimpl
def tunefork_commands() -> dict[str, click.Command]:
    return {"report": report}


@hookimpl
def tunefork_handlers() -> dict[str, type[Handler]]:
    return {"html": Html}
