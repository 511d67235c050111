"""What tunefork raises, and how a fault is put into words."""

from __future__ import annotations

import functools
import logging
from collections import Counter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._result import Result, Trial

# Faults that must not stop a run go to a logger: `warnings` would raise them under `-W error`.
log = logging.getLogger("tunefork")

_MAX_CAUSES = 4


def _name_the_sender(record: logging.LogRecord) -> bool:
    """In a program that has not set up logging, Python prints a warning with no word of where it came from."""
    if not log.hasHandlers():
        record.msg = f"tunefork: {record.msg}"
    return True


log.addFilter(_name_the_sender)


class TuneforkError(Exception):
    """A fault whose message is written for the user."""


class UsageError(TuneforkError, ValueError):
    """A bad target, space, shape, name or option."""


class Unrepeatable(UsageError):
    """A call can change something that can be neither copied nor put back, so no config may be tried on it."""


class TuningError(TuneforkError):
    """No config was usable. The message sums up the causes."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    @property
    def trials(self) -> tuple[Trial, ...]:
        return self.result.trials

    def __str__(self) -> str:
        if measured := [trial for trial in self.trials if trial.status == "ok"]:
            metrics = ", ".join(dict.fromkeys(["time", *(name for trial in measured for name in trial.metrics)]))
            return f"no trial has the objective {self.result.objective!r}: choose from {metrics}"
        causes = Counter((trial.status, first_line(trial.error or "")) for trial in self.trials)
        parts = [f"{count} {status} ({cause})" for (status, cause), count in causes.most_common(_MAX_CAUSES)]
        if others := Counter(status for (status, _), n in causes.most_common()[_MAX_CAUSES:] for _ in range(n)):
            parts += [f"{count} more {status}" for status, count in others.items()]
        summary = "; ".join(parts) or f"nothing was tried (stopped: {self.result.stopped})"
        return f"no usable config for {self.result.name}: {summary}"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a run. `result` holds the trials so far, and the handlers have received it."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result


@functools.lru_cache(maxsize=4096)
def warn_once(message: str) -> None:
    """Log a warning, unless this process has already logged the same."""
    log.warning("%s", message)


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def describe(error: BaseException) -> str:
    """One line that names an exception."""
    text = " ".join(str(error).split())
    if isinstance(error, TuneforkError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
