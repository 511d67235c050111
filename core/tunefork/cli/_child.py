"""Runs the user's command under tunefork and waits for it, for the commands that have work to do afterwards."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._errors import TuneforkError
from .._online import run_session
from .._online.profiling.recording import gather
from .._online.profiling.results import Profile
from .._online.takeover import begin_takeover
from .._run.environment import session
from ._run import cannot_run


def run_child(
    command: Sequence[str], settings: Mapping[str, Any], loss: str, *, summary: bool = False, **wishes: object
) -> None:
    """`wishes` are those of `run_session.ask_for`. If the command fails, the error ends with what is then lost."""
    with _environment_kept():
        is_first = begin_takeover(settings)
        run_session.ask_for(**wishes)
        try:
            status = subprocess.run(command, check=False).returncode
        except OSError as error:
            raise cannot_run(command[0], error) from None
        if is_first:
            run_session.end(session()["choices"], summary)
    if status != 0:
        ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        raise TuneforkError(f"the command {ending}, so {loss}")


def profile_child(command: Sequence[str], settings: Mapping[str, Any], **wishes: Any) -> Profile:
    with tempfile.TemporaryDirectory(prefix="tunefork-profile-") as folder:
        run_child(command, settings, "nothing was measured", profile=folder, **wishes)
        if not (found := gather(Path(folder))).kernels:
            raise TuneforkError("no kernel was seen on a GPU: the command must use one through PyTorch, and then exit")
        return found


@contextlib.contextmanager
def _environment_kept() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
