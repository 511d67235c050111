"""`tunefork.install`: takes over other libraries' autotuners, here and in child processes."""

from __future__ import annotations

import atexit
import functools
import json
import os
import sys
from collections.abc import Mapping
from typing import Any

from .._boot._tunefork_imports import after_import
from .._errors import UsageError, describe, warn_once
from .._model.problem import Adapter
from .._plugins.registry import installed
from .._run.environment import session
from . import run_session
from .policy import Policy

_ONE_KERNELS = ("reference", "default", "outputs", "op")


def install(*, summary: bool = True, **settings: Any) -> None:
    """Take over every `triton.autotune` kernel, whenever it was or will be defined, here and in child processes.

    Args:
        summary: Print a line for each kernel on stderr when this process ends.
        settings: Those of `autotune` that hold for any kernel. Give plugins by name, as they pass to children.
    """
    if begin_takeover(settings):
        owner, path = os.getpid(), session()["choices"]
        finish = functools.partial(run_session.end, path, summary)
        atexit.register(lambda: os.getpid() == owner and finish())
    take_over_on_import()


def take_over_on_import() -> None:
    for host in session()["hosts"]:
        after_import(host, take_over)


def begin_takeover(settings: Mapping[str, Any]) -> bool:
    if specific := [name for name in settings if name in _ONE_KERNELS]:
        raise UsageError(f"{specific[0]}= is about one kernel: give it to @tunefork.autotune")
    Policy.read(settings, "install")
    for name, value in settings.items():
        try:
            json.dumps(None if name == "store" else value)
        except (TypeError, ValueError):
            raise UsageError(f"{name}= must reach child processes, so give it as text, not {value!r}") from None
    return run_session.begin({name: value for name, value in settings.items() if value is not None})


def take_over() -> None:
    for name, adapter in installed(Adapter).items():
        if adapter.host in sys.modules:
            try:
                adapter.install()
            except Exception as error:
                warn_once(f"{name}'s own autotuner stays in place: {describe(error)}")
