"""`tunefork new-plugin` fills in the templates, and writes them as a package."""

from __future__ import annotations

import re
import shutil
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import click

import tunefork
from tunefork import TuneforkError, UsageError

_HOOKS = {
    "heuristic": "tunefork_heuristics",
    "strategy": "tunefork_strategies",
    "provider": "tunefork_providers",
    "handler": "tunefork_handlers",
    "adapter": "tunefork_adapters",
}
_DEFAULT_KINDS = ("heuristic", "strategy", "provider", "handler")
_CONTRACTS: tuple[type, ...] = (
    tunefork.Heuristic,
    tunefork.Strategy,
    tunefork.Provider,
    tunefork.Handler,
    tunefork.Adapter,
    tunefork.KernelSource,
    tunefork.Timer,
    tunefork.Exporter,
)
_NAME = re.compile(r"[a-z][a-z0-9]*(?:[-_][a-z0-9]+)*")
_MAX_LENGTH = 40


@click.command("new-plugin")
@click.argument("name")
@click.option(
    "--kind", "kinds", multiple=True, type=click.Choice(list(_HOOKS)), help="Only these.  [default: all but adapter]"
)
def new_plugin(name: str, kinds: tuple[str, ...]) -> None:
    """Write tunefork-NAME/, a plugin package that installs and passes its tests as it is."""
    name = re.sub(r"^tunefork[-_]", "", name.lower())
    if not _NAME.fullmatch(name) or len(name) > _MAX_LENGTH:
        raise UsageError(f"a name is up to {_MAX_LENGTH} letters and digits, parted by - or _, not {name!r}")
    package, folder = f"tunefork_{name.replace('-', '_')}", Path(f"tunefork-{name}")
    _refuse_taken(name)
    files = _render(name, package, sorted(set(kinds or _DEFAULT_KINDS)))
    try:
        folder.mkdir()
    except OSError as error:
        raise UsageError(f"cannot make {folder}: {error.strerror}") from None
    try:
        for path, text in files.items():
            file = folder / path
            file.parent.mkdir(exist_ok=True)
            file.write_text(text, encoding="utf-8")
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise TuneforkError(f"cannot write {folder}: {error.strerror}") from None
    click.echo(f"wrote {folder}/. Next:\n\n  pip install -e ./{folder}\n  pytest {folder}\n  tunefork plugins {name}")


def _refuse_taken(name: str) -> None:
    """The name goes to the plugin and to all that it offers, and one that is shared cannot be selected by itself."""
    for point in metadata.entry_points(group="tunefork.v1", name=name):
        origin = f"{point.dist.name} {point.dist.version}" if point.dist else point.module
        raise UsageError(f"the name {name} is taken by {origin}: choose another")
    for contract in _CONTRACTS:
        if name in tunefork.installed(contract):
            raise UsageError(f"the name {name} is taken by an installed {contract.__name__}: choose another")


def _render(name: str, package: str, kinds: Sequence[str]) -> dict[str, str]:
    """The text of each file of the new package, by its path."""
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tunefork_scaffold"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    sources = {path: path for path in ("pyproject.toml", "README.md", "tests/test_contracts.py")}
    sources.update({f"{package}/{module}.py": f"package/{module}.py" for module in ("__init__", *kinds)})
    values = {"name": name, "package": package, "kinds": kinds, "hooks": _HOOKS}
    return {path: templates.get_template(f"{source}.jinja").render(values) for path, source in sources.items()}
