"""`tunefork.install`: takes over other libraries' autotuners, here and in child processes."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from .._boot._tunefork_imports import after_import
from .._errors import UsageError, describe, warn_once
from .._model.problem import Adapter
from .._plugins.registry import installed
from .._run.environment import read_bundle, session
from .._store.bundles import open_bundle
from . import run_session
from .deploying.bundling import connect_bundle
from .plain import overrides, selection
from .policy import Policy

_ONE_KERNELS = ("reference", "default", "outputs", "op")


def install(*, summary: bool = True, **settings: Any) -> None:
    """Take over every `triton.autotune` kernel, whenever it was or will be defined, here and in child processes.

    Args:
        summary: Print a line for each kernel on stderr when this process ends.
        settings: Those of `autotune` that hold for any kernel. Give plugins by name, as they pass to children.
            Also `bundle=`, a file from `tunefork bundle`, whose winners and binaries are then used. With `all=True`,
            kernels that have no autotuner are tuned too, as far as the globs in `only=` and `skip=` allow.
    """
    if begin_takeover(settings):
        owner, path = os.getpid(), session()["choices"]

        @atexit.register
        def finish() -> None:
            if os.getpid() == owner:  # A forked child inherits this function.
                run_session.end(path, summary)

    take_over_on_import()


@contextlib.contextmanager
def taken_over(settings: Mapping[str, Any]) -> Iterator[None]:
    """A takeover with no summary, for a command that imports the user's modules from the working folder."""
    is_first = begin_takeover({"on_miss": "guess", "bundle": False, **settings})
    try:
        take_over_on_import()
        sys.path.insert(0, os.getcwd())
        yield
    finally:
        if is_first:
            run_session.end(session()["choices"], summary=False)


def take_over_on_import() -> None:
    """Have each library's autotuner taken over as soon as the library is imported."""
    for host in session()["hosts"]:
        after_import(host, take_over)


def begin_takeover(settings: Mapping[str, Any]) -> bool:
    """Validate the settings, and pass them on to child processes. Returns whether no takeover had begun before."""
    if specific := [name for name in settings if name in _ONE_KERNELS]:
        raise UsageError(f"{specific[0]}= is about one kernel: give it to @tunefork.autotune")
    if (bundle := read_bundle(settings.get("bundle"))) is not None:
        open_bundle(bundle).verify()
    of_kernels = {name: value for name, value in settings.items() if name not in ("bundle", *selection.SELECTING)}
    Policy.read(of_kernels, "install").require_store()
    selection.validate(settings)
    overrides.validate_project()
    for name, value in settings.items():
        try:
            json.dumps(None if name in ("store", "bundle") else value)
        except (TypeError, ValueError):
            raise UsageError(f"{name}= must reach child processes, so give it as text, not {value!r}") from None
    return run_session.begin({name: value for name, value in settings.items() if value is not None})


def take_over() -> None:
    """Take over the autotuners of the libraries that have been imported."""
    for name, adapter in installed(Adapter).items():
        if adapter.host in sys.modules:
            try:
                adapter.install()
                if selection.selects_any() or overrides.from_project():
                    adapter.take_over_launches()
            except Exception as error:
                warn_once(f"{name}'s own autotuner stays in place: {describe(error)}")
    connect_bundle()
