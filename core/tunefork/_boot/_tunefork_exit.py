"""Has the summary printed before the command's own process ends, so that it comes ahead of the shell's prompt."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from typing import Any

# No job runner sends this one, and a process that does not expect it ignores it.
PRINT_NOW = signal.SIGURG
_PATIENCE_S = 5.0


def is_open(session: dict[str, Any]) -> bool:
    """Whether the session's file of choices is still there. Its path holds a pid, which may have been reused."""
    try:
        return bool(session.get("choices")) and session["id"] in os.readlink(session["choices"])
    except OSError:
        return False


def await_summary(session: dict[str, Any]) -> None:
    """Tell the summary's process to print, and wait until it has ended. Then fail, if `--fail-on` found a fault."""
    if os.getpid() != session["command_pid"] or not is_open(session):
        return
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # Python flushes them again, and reports a failure then.
            stream.flush()
    has_faults = False
    with contextlib.suppress(OSError):
        with open(session["choices"], "rb") as choices:
            has_faults = any(line.startswith(b'{"fault"') for line in choices)
        os.kill(session["summary_pid"], PRINT_NOW)
        deadline = time.monotonic() + _PATIENCE_S
        while is_open(session) and time.monotonic() < deadline:
            time.sleep(0.002)
    if has_faults:
        os._exit(1)
