"""`tunefork doctor` examines the installation, and says how to fix what is wrong."""

from __future__ import annotations

import contextlib
import itertools
import json
import logging
import os
import platform
import shutil
import tempfile
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import attrs
import click

from .._errors import TuneforkError, describe, log
from .._model.contracts import Provider
from .._model.diagnosis import Diagnosis
from .._model.problem import Adapter
from .._model.result import JSON_VERSION
from .._online.policy import Policy
from .._plugins.registry import installed, registry
from .._plugins.selection import pick_device, pick_provider
from .._run.environment import read_store
from .._store.folders import key_folders
from .._store.pins import is_pin_file
from .._system.locks import locked
from .._text import printable
from ..kit import Worker, usable_cores
from ._stdout import stdout_to_stderr

_LOW_DISK_BYTES = 100 << 20
_MAX_KEYS_READ = 2000
_STORE_FIX = "choose another folder with TUNEFORK_STORE"


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def doctor(as_json: bool) -> None:
    """Check the GPU, toolchain, workers, store and plugins, and say how to fix what is wrong.

    The exit code is 1 if there is an error.
    """
    examinations: dict[str, Callable[[], Iterable[Diagnosis]]] = {
        "plugins": _plugins,
        "settings": _settings,
        "store": _store,
        "workers": _workers,
        **{f"adapter {name}": each.diagnose for name, each in installed(Adapter).items()},
        **{f"provider {name}": each.diagnose for name, each in installed(Provider).items()},
        "device": _device,
    }
    found: list[Diagnosis] = []
    for subject, examine in examinations.items():
        with stdout_to_stderr():
            diagnoses = list(_guarded(subject, examine))
        found += diagnoses
        if not as_json:
            _print(diagnoses)
    if as_json:
        click.echo(json.dumps({"version": JSON_VERSION, "checks": [attrs.asdict(each) for each in found]}))
    if any(each.status == "error" for each in found):
        raise click.exceptions.Exit(1)


def _print(diagnoses: Iterable[Diagnosis]) -> None:
    """The columns have fixed widths, as each examination is printed before the next one starts."""
    for each in diagnoses:
        click.echo(printable(f"{each.status:<8} {each.subject:<10} {each.finding}"))
        if each.fix:
            click.echo(printable(f"{'':<19} fix: {each.fix}"))


def _guarded(subject: str, examine: Callable[[], Iterable[Diagnosis]]) -> Iterator[Diagnosis]:
    try:
        for each in examine():
            yield attrs.evolve(each, finding=textwrap.shorten(each.finding, 500))
    except TuneforkError as error:  # Its message has the next step.
        yield Diagnosis("error", subject, describe(error))
    except (Exception, SystemExit) as error:
        yield Diagnosis("error", subject, f"its check failed: {describe(error)}", "reinstall or remove that package")


def _plugins() -> Iterator[Diagnosis]:
    plugins = registry().plugins
    origins = ", ".join(dict.fromkeys(plugin.origin for plugin in plugins if not plugin.error))
    if origins:
        yield Diagnosis("ok", "plugins", f"{origins}, on Python {platform.python_version()}")
    else:
        yield Diagnosis("error", "plugins", "none is installed", "run pip install . in a clone of tunefork")
    for plugin in plugins:
        if plugin.error:
            fix = f"install what it lacks, or pip uninstall {plugin.origin.split()[0]}"
            yield Diagnosis("error", "plugins", f"{plugin.name} is broken: {plugin.error}", fix)
    for (kind, name), count in Counter((o.kind, o.name) for plugin in plugins for o in plugin.offers).items():
        if count > 1:
            fix = f"select it as PLUGIN/{name}, or uninstall one"
            yield Diagnosis("warning", "plugins", f"{count} plugins have a {kind} {name}", fix)


def _settings() -> Iterator[Diagnosis]:
    with _warnings() as warnings:
        mode = Policy.read({}).mode
    yield Diagnosis("ok", "settings", f"mode {mode}")
    yield from (Diagnosis("warning", "settings", each, "correct or remove it") for each in warnings)


def _store() -> Iterator[Diagnosis]:
    if (root := read_store()) is None:
        yield Diagnosis("warning", "store", "it is off, so every start tunes again", "set TUNEFORK_STORE to a folder")
        return
    if is_pin_file(root) and not os.path.exists(root):
        yield Diagnosis("warning", "store", f"the pin file {root} does not exist", "write it with tunefork export pin")
        return
    with _warnings() as warnings:
        counts = [len(key_folder.records()) for key_folder in itertools.islice(key_folders(root), _MAX_KEYS_READ)]
    total = f"over {sum(counts)}" if len(counts) == _MAX_KEYS_READ else str(sum(counts))
    yield Diagnosis("ok", "store", f"{root} has {total} records")
    yield from (Diagnosis("warning", "store", each, "upgrade tunefork, or delete the file") for each in warnings[:5])
    if is_pin_file(root):  # It is only ever read.
        return
    nearest = next(folder for folder in (root, *root.parents) if os.path.lexists(folder))
    try:
        with (
            tempfile.TemporaryDirectory(prefix=".doctor-", dir=nearest) as folder,
            locked(Path(folder, "lock"), timeout_s=5),
        ):
            free_bytes = shutil.disk_usage(folder).free
    except OSError as error:
        finding = f"results cannot be kept in {nearest}: {error.strerror or error}"
        yield Diagnosis("warning", "store", finding, f"{_STORE_FIX}, unless you only read it")
        return
    if free_bytes < _LOW_DISK_BYTES:
        yield Diagnosis("warning", "store", f"only {free_bytes >> 20} MiB are free", f"make room, or {_STORE_FIX}")


def _workers() -> Iterator[Diagnosis]:
    started = time.monotonic()
    try:
        with contextlib.closing(Worker("builtins:int")) as worker:
            worker.wait_ready()
    except TuneforkError as error:
        fix = "allow subprocesses and memfd_create, and check ulimit -u and -n"
        yield Diagnosis("error", "workers", describe(error), fix)
        return
    cores, machine = usable_cores(), os.cpu_count() or 1
    yield Diagnosis("ok", "workers", f"one starts in {time.monotonic() - started:.1f} s; usable cores: {cores}")
    if cores < min(4, machine):
        fix = "widen the CPU affinity or the container's quota: tuning time falls with each core"
        yield Diagnosis("warning", "workers", f"only {cores} of {machine} cores may compile", fix)


def _device() -> Iterator[Diagnosis]:
    device = pick_device(None, None)
    yield Diagnosis("ok", "device", f"tuning uses {device.name or device.kind}, by provider {pick_provider(device)[0]}")


@contextlib.contextmanager
def _warnings() -> Iterator[list[str]]:
    """Collects what would be logged."""
    messages: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        messages.append(record.getMessage())
        return False

    log.addFilter(collect)
    try:
        yield messages
    finally:
        log.removeFilter(collect)
