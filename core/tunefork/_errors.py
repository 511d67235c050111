"""What tunefork raises, and how a fault is put into words."""

from __future__ import annotations

import functools
import logging

# Faults that must not stop a run go to a logger: `warnings` would raise them under `-W error`.
log = logging.getLogger("tunefork")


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


class BadSetting(UsageError):
    """A setting that turns out to be wrong only at a call. Going on untuned would hide that."""


class Unrepeatable(UsageError):
    """A call can change something that can be neither copied nor put back, so no config may be tried on it."""


class Miss(TuneforkError):
    """A winner or a binary is missing, and `on_miss="error"` forbids making up for it."""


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
