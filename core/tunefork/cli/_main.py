"""Gathers the commands in one group. It is the one place where errors become a line and an exit code."""

from __future__ import annotations

import contextlib
import logging
import sys
from typing import NoReturn

import click

from .._errors import TuneforkError, UsageError, describe, log
from .._plugins.registry import registry
from ._bundle import bundle
from ._check import check
from ._doctor import doctor
from ._plugins import plugins
from ._prepare import prepare
from ._profile import optimize, profile
from ._run import run
from ._show.command import show
from ._stdout import stdout_to_stderr
from ._tune import tune
from ._verify import verify


class _Commands(click.Group):
    """The core's commands, and those of plugins."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(dict.fromkeys([*self.commands, *registry().offers("command")]))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands:
            return self.commands[cmd_name]
        try:
            command: click.Command = registry().find("command", cmd_name).value
        except UsageError:
            if any(plugin.name == cmd_name and plugin.error for plugin in registry().plugins):
                raise
            ctx.fail(f"unknown command {cmd_name!r}: choose from {', '.join(self.list_commands(ctx))}")
        return command


@click.group(
    cls=_Commands,
    commands=[optimize, profile, run, tune, prepare, bundle, check, verify, show, plugins, doctor],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="tunefork", prog_name="tunefork")
def _group() -> None:
    """Find the fastest correct config of a GPU kernel."""


def main() -> NoReturn:
    warnings = logging.StreamHandler()
    warnings.setFormatter(logging.Formatter("warning: %(message)s"))
    log.addHandler(warnings)
    log.propagate = False
    try:
        # A plugin may print as it is imported. A stream is None if a daemon has started this with it closed.
        with stdout_to_stderr() if sys.stdout and sys.stderr else contextlib.nullcontext():
            registry()
        code = _group.main(prog_name="tunefork", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except TuneforkError as error:
        _fail(describe(error), 2 if isinstance(error, UsageError) else 1)
    except (click.Abort, KeyboardInterrupt):
        _fail("interrupted", 1)
    sys.exit(code if isinstance(code, int) else 0)


def _fail(message: str, code: int) -> NoReturn:
    click.echo(f"error: {' '.join(message.split())}", err=True)
    sys.exit(code)
