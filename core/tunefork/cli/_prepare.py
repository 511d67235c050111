"""`tunefork prepare`."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import _session
from .._adapters import Adapter
from .._autotune import begin_takeover, take_over_on_import
from .._errors import TuneforkError, UsageError, describe, log
from .._preferences import read_store, session
from .._registry import installed
from .._targets import run_file
from .._text import duration, printable
from ..store._calls import NotedCall
from ..store._keys import differences, spell
from ..store._shelves import Shelf, shelves
from ._options import bucket_flag, given_settings, search_flags, widen_flag

if TYPE_CHECKING:
    from .._tuner import Tuner


@click.command()
@click.argument("scripts", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@bucket_flag
@widen_flag
@search_flags
def prepare(scripts: tuple[Path, ...], **flags: Any) -> None:
    """Tune the calls that `record` mode noted, on arguments made to match.

    It imports each kernel's module by name. Give as SCRIPTS the files that cannot be imported so, such as the program
    itself. They are loaded, not run as __main__.
    """
    settings = given_settings(flags)
    if (root := read_store(settings.get("store"))) is None:
        raise UsageError("the store is off, so there are no recorded calls")
    calls = [(shelf, noted) for shelf in shelves(root) if (noted := NotedCall.of(shelf))]
    if not calls:
        raise TuneforkError(f"{root} has no recorded calls: first use tunefork run --mode record -- python ...")
    for script in scripts:
        text = script.read_bytes()
        its_own = any(
            noted.module == "__main__" and f"def {shelf.key.kernel}(".encode() in text for shelf, noted in calls
        )
        if its_own and b"__name__" not in text:
            raise UsageError(f'loading {script} would run the whole program: put that under if __name__ == "__main__":')
    # Whatever the imports themselves launch is not tuned.
    first = begin_takeover({**settings, "mode": "frozen"})
    try:
        take_over_on_import()
        sys.path.insert(0, os.getcwd())
        loaded = [run_file(script) for script in scripts]
        done = sum(_tune(shelf, noted, loaded) for shelf, noted in calls)
    finally:
        if first:
            _session.end(session()["choices"], False)
    if done < len(calls):
        raise TuneforkError(f"{len(calls) - done} of {len(calls)} recorded calls were not tuned")


def _tune(shelf: Shelf, noted: NotedCall, loaded: list[dict[str, Any]]) -> bool:
    what = f"{shelf.key.kernel} ({spell(shelf.key.call)})"
    try:
        tuner = _find(shelf.key.kernel, noted.module, loaded)
        args, kwargs = noted.rebuild()
        call = tuner.describe(args, kwargs, tuner.rebuild_grid(noted.grid))
        if changes := differences(tuner._plan(call, {})[1], shelf.key.call):
            raise TuneforkError(f"its key is now another ({changes[0]}): give the --bucket that it was recorded with")
        choice = tuner.rehearse(call)
    except (Exception, SystemExit) as error:
        log.warning("%s", printable(f"{what}: {describe(error)}"))
        return False
    assert choice.result is not None
    click.echo(printable(f"{what}: {choice.origin}, {duration(choice.result.best.time_us or 0)} with {choice.config}"))
    return True


def _find(kernel: str, module: str, loaded: list[dict[str, Any]]) -> Tuner:
    for namespace in _namespaces(module, loaded):
        classes = [vars(value) for value in namespace.values() if isinstance(value, type)]
        for value in (value for scope in (namespace, *classes) for value in list(scope.values())):
            for adapter in installed(Adapter).values():
                tuner = adapter.tuner(value)
                if tuner is not None and getattr(adapter.unwrap(value), "__name__", None) == kernel:
                    return tuner
    hint = "give the file that defines it" if _is_script(module) else f"{module} does not define it at the top level"
    raise TuneforkError(f"the kernel was not found: {hint}")


def _namespaces(module: str, loaded: list[dict[str, Any]]) -> Iterator[Mapping[str, Any]]:
    yield from (namespace for namespace in loaded if Path(namespace["__file__"]).stem == module.rpartition(".")[2])
    if _is_script(module):
        yield from loaded
    else:
        yield vars(importlib.import_module(module))


def _is_script(module: str) -> bool:
    """To import one of these would run a program."""
    return any(not part.isidentifier() or part.startswith("__") for part in module.split("."))
