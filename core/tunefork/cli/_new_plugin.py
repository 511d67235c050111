"""`tunefork new-plugin`."""

from __future__ import annotations

import re
import shutil
from pathlib import Path
from string import Template

import click

from .._errors import TuneforkError, UsageError
from .._plugins.registry import registry
from . import _template

_NAME = re.compile(r"[a-z][a-z0-9]*(?:[-_][a-z0-9]+)*")
_MAX_LENGTH = 40


@click.command("new-plugin")
@click.argument("name")
@click.option(
    "--kind", "kinds", multiple=True, type=click.Choice(list(_template.PARTS)), help="Only these.  [default: all four]"
)
def new_plugin(name: str, kinds: tuple[str, ...]) -> None:
    """Write tunefork-NAME/, a plugin package that installs and passes its tests as it is."""
    name = re.sub(r"^tunefork[-_]", "", name.lower())
    if not _NAME.fullmatch(name) or len(name) > _MAX_LENGTH:
        raise UsageError(f"a name is up to {_MAX_LENGTH} letters and digits, parted by - or _, not {name!r}")
    package, folder = f"tunefork_{name.replace('-', '_')}", Path(f"tunefork-{name}")
    for plugin in registry().plugins:
        if name in (plugin.name, *(offer.name for offer in plugin.offers)):
            raise UsageError(f"the name {name} is taken by {plugin.origin}: choose another")
    files = _template.files(list(dict.fromkeys(kinds or _template.PARTS)))
    try:
        folder.mkdir()
    except OSError as error:
        raise UsageError(f"cannot make {folder}: {error.strerror}") from None
    try:
        for path, text in files.items():
            file = folder / Template(path).substitute(package=package)
            file.parent.mkdir(exist_ok=True)
            file.write_text(Template(text).substitute(name=name, package=package))
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise TuneforkError(f"cannot write {folder}: {error.strerror}") from None
    click.echo(f"wrote {folder}/. Next:\n\n  pip install -e ./{folder}\n  pytest {folder}\n  tunefork plugins {name}")
