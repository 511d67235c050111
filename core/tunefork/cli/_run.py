"""`tunefork run`."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from typing import Any

import click

from .. import _session
from .._autotune import begin_takeover
from .._errors import UsageError
from .._preferences import MODES, session
from ._options import bucket_flag, given_settings, search_flags, widen_flag

# The terminal sends these to the command itself. Others come to this process alone, and are passed on.
_FROM_THE_TERMINAL = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--mode", type=click.Choice(MODES), help="What a new key does.  [default: tune]")
@bucket_flag
@widen_flag
@search_flags
@click.option("-m", "module", is_flag=True, help="COMMAND is a module for this Python to run.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], module: bool, **flags: Any) -> None:
    """Run COMMAND with tunefork in place of triton.autotune, as in: tunefork run -- python train.py

    It reaches every Python process below the command, ends with a summary per kernel, and exits as the command did.
    """
    if module:
        command = ("-m", *command)
    if command[0] == "-m" or (command[0].endswith(".py") and os.path.isfile(command[0])):
        command = (sys.executable, *command)
    first = begin_takeover(given_settings(flags))
    code = None
    try:
        code = _wait_for(command)
    finally:
        if first:
            _session.end(session()["choices"], code is not None)
    raise click.exceptions.Exit(code if code >= 0 else 128 - code)


def _wait_for(command: tuple[str, ...]) -> int:
    try:
        # A launcher may have handed this process descriptors that are meant for the command.
        child = subprocess.Popen(command, close_fds=False)
    except OSError as error:
        hint = _hint(command[0]) if isinstance(error, FileNotFoundError) else ""
        raise UsageError(f"cannot run {command[0]}: {error.strerror}{hint}") from None

    def pass_on(number: int, _: object) -> None:
        if number in _PASSED_ON or not _in_the_foreground():
            child.send_signal(number)

    for number in (*_FROM_THE_TERMINAL, *_PASSED_ON):
        signal.signal(number, pass_on)
    return child.wait()


def _hint(program: str) -> str:
    """For a command that was written as for a shell."""
    variable, equals, _ = program.partition("=")
    if equals and variable.isidentifier():
        return f"; set {variable} in front of tunefork, as no shell reads the command"
    return "; write the command without quotes, as no shell reads it" if " " in program else ""


def _in_the_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
