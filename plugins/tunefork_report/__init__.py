"""Reports as web pages: the command `tunefork report` and the handler `html`.

A run is one result with its origin. A family is the runs of one kernel that differ only in their calls. A finding is
the sentence that says what a figure shows. A run's default is what the user would have run without tuning.

Read `runs` first, then `page`, which fills the templates in `assets` from `overview` and `details`. Those take their
numbers from `analysis` and `grids`, and show them through `charts` and `tables`. matplotlib and jinja2 are imported
only once a page is made.
"""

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
