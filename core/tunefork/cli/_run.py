"""`tunefork run` sets up the takeover in the environment, and then becomes the user's command."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

import click

from .._online.takeover import begin_takeover
from .._run.environment import MODES, SESSION, session
from .._text import printable
from ._options import all_flags, bucket_flag, given_settings, search_flags, widen_flag
from ._summary import start_summary_process

# Python ignores these as it starts, and a signal stays ignored across exec.
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


class _CannotRun(click.ClickException):
    """The command is there, but does not start. The exit code is a shell's."""

    exit_code = 126


class _NotFound(click.ClickException):
    """There is no such command. The exit code is a shell's."""

    exit_code = 127


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--mode", type=click.Choice(MODES), help="What a new key does.  [default: tune]")
@all_flags
@bucket_flag
@widen_flag
@click.option("--fail-on", type=click.Choice(["wrong"]), help="Fail if configs are wrong, crash or disagree.")
@click.option("--on-miss", type=click.Choice(["guess", "error"]), help="With error, fail on what is not stored.")
@click.option("--bundle", metavar="FILE", help="Use the winners and binaries in a file from tunefork bundle.")
@search_flags
@click.option("-m", "module", is_flag=True, help="COMMAND is a module for this Python to run.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], module: bool, **flags: Any) -> None:
    """Run COMMAND with tunefork in place of triton.autotune, as in: tunefork run -- python train.py

    It reaches every Python process below the command, and ends with a summary per kernel. The command takes the place
    of this process, so its pid, signals and exit status are its own.
    """
    command = complete_command(command, module)
    summary_pid = None
    if begin_takeover(given_settings(flags)) and session()["choices"] and sys.stderr is not None:
        summary_pid = start_summary_process()
    try:
        _become(command)
    except OSError as error:
        if summary_pid is not None:
            os.kill(summary_pid, signal.SIGKILL)
        raise cannot_run(command[0], error) from None


def complete_command(command: tuple[str, ...], is_module: bool) -> tuple[str, ...]:
    """The command, with this Python in front if it is a module or a script."""
    if is_module:
        command = ("-m", *command)
    return (sys.executable, *command) if command[0] == "-m" or _needs_python(command[0]) else command


def cannot_run(program: str, error: OSError) -> click.ClickException:
    message = f"cannot run {program}: {error.strerror}"
    if isinstance(error, FileNotFoundError):
        return _NotFound(printable(message + _hint(program)))
    return _CannotRun(printable(message))


def _needs_python(program: str) -> bool:
    """Whether it is a Python file that would not start by itself, with the interpreter that its first line names."""
    if not (program.endswith(".py") and os.path.isfile(program)):
        return False
    with contextlib.suppress(OSError), open(program, "rb") as file:
        return not (os.sep in program and os.access(program, os.X_OK) and file.read(2) == b"#!")
    return True


def _become(command: tuple[str, ...]) -> NoReturn:
    """Replace this process with the command."""
    if not command[0]:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    environment = _environment_at_start()
    environment.update({name: os.environ[name] for name in (SESSION, "PYTHONPATH")})
    for number in _IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        path = shutil.which(command[0])
        if error.errno != errno.ENOEXEC or path is None or _is_binary(path):
            raise
    # As in a shell, a text file with no #! line is a shell script.
    os.execve("/bin/sh", ["/bin/sh", path, *command[1:]], environment)


def _is_binary(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" in file.readline(128)


def _environment_at_start() -> dict[str, str]:
    """The variables that this process was given. Python has since set LC_CTYPE in the C locale, and a plugin others."""
    try:
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except OSError:
        return dict(os.environ)
    return {name: value for name, equals, value in (entry.partition("=") for entry in entries) if name and equals}


def _hint(program: str) -> str:
    """For a command that was written as for a shell."""
    variable, equals, _ = program.partition("=")
    if equals and variable.isidentifier():
        return f"; set {variable} in front of tunefork, as no shell reads the command"
    return "; write the command without quotes, as no shell reads it" if " " in program else ""
