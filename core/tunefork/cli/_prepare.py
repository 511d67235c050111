"""`tunefork prepare`: tunes recorded calls, away from the program that made them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from .._errors import TuneforkError, UsageError, describe, log
from .._online.call import Call
from .._online.policy import Policy
from .._online.takeover import taken_over
from .._online.tuner import Tuner
from .._run.environment import read_store
from .._store.calls import RecordedCall
from .._store.folders import KeyFolder, key_folders
from .._store.keys import differences, spell
from .._store.pins import is_pin_file
from .._system.scripts import run_file
from .._text import duration, printable
from .._tools.check.sources import find_tuners, refuse_programs
from ._options import bucket_flag, given_settings, search_flags, widen_flag


@click.command()
@click.argument("scripts", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@bucket_flag
@widen_flag
@search_flags
def prepare(scripts: tuple[Path, ...], **flags: Any) -> None:
    """Tune the calls that `record` mode wrote down, on arguments made to match.

    It imports each kernel's module by name. Give as SCRIPTS the files that cannot be imported so, such as the program
    itself, and those that wrap another module's kernel. They are loaded, not run as __main__.
    """
    settings = given_settings(flags)
    if (root := read_store(settings.get("store"))) is None:
        raise UsageError("the store is off, so there are no recorded calls")
    if is_pin_file(root):
        raise UsageError(
            f"{root} is a pin file, which holds no calls: give --store the folder that they were recorded in"
        )
    calls = [(key_folder, recorded) for key_folder in key_folders(root) if (recorded := RecordedCall.of(key_folder))]
    if not calls:
        raise TuneforkError(f"{root} has no recorded calls: first use tunefork run --mode record -- python ...")
    refuse_programs(scripts, [key_folder.key.kernel for key_folder, recorded in calls if recorded.module == "__main__"])
    # Whatever the imports themselves launch is not tuned.
    with taken_over({**settings, "mode": "frozen"}):
        loaded = [run_file(script) for script in scripts]
        for key_folder, recorded in calls:
            with contextlib.suppress(Exception, SystemExit):  # Its tuning meets the same error, and reports it.
                _compile_ahead(key_folder, recorded, loaded)
        done = sum(_tune(key_folder, recorded, loaded) for key_folder, recorded in calls)
    if done < len(calls):
        raise TuneforkError(f"{len(calls) - done} of {len(calls)} recorded calls were not tuned")


def _rebuilt(
    key_folder: KeyFolder, recorded: RecordedCall, loaded: list[dict[str, Any]]
) -> Iterator[tuple[Tuner, Call]]:
    """The call, for each tuner of its kernel that gives it the recorded key. Raises if none does."""
    tuners = find_tuners(key_folder.key.kernel, recorded, loaded)
    args, kwargs = recorded.rebuild(loaded)
    errors = []
    for tuner in tuners:
        try:
            call = tuner.describe(args, kwargs, tuner.rebuild_grid(recorded.grid))
            if changes := differences(Policy.read(tuner.settings).key_of(call) or {}, key_folder.key.call):
                fix = "give the --bucket that it was recorded with"
                raise TuneforkError(f"its key is now another ({changes[0]}): {fix}")
        except Exception as error:
            errors.append(error)
        else:
            yield tuner, call
    if len(errors) == len(tuners):
        raise errors[0]


def _compile_ahead(key_folder: KeyFolder, recorded: RecordedCall, loaded: list[dict[str, Any]]) -> None:
    """The arguments are made twice, so that only one call's are in memory at a time."""
    for tuner, call in _rebuilt(key_folder, recorded, loaded):
        tuner.compile_ahead(call, mode="tune")


def _tune(key_folder: KeyFolder, recorded: RecordedCall, loaded: list[dict[str, Any]]) -> bool:
    what = f"{key_folder.key.kernel} ({spell(key_folder.key.call)})"
    try:
        choices = [tuner.rehearse(call) for tuner, call in _rebuilt(key_folder, recorded, loaded)]
    except (Exception, SystemExit) as error:
        log.warning("%s", printable(f"{what}: {describe(error)}"))
        return False
    for choice in choices:
        assert choice.result is not None
        time = duration(choice.result.best.time_us or 0)
        click.echo(printable(f"{what}: {choice.origin}, {time} with {choice.config}"))
    return True
