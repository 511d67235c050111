"""Tells tunefork's own workers from the program. A worker has the program's environment, and so its settings."""

from __future__ import annotations

_is_worker = False


def become_worker() -> None:
    """Called by the process that workers are forked from."""
    global _is_worker
    _is_worker = True


def in_worker() -> bool:
    return _is_worker
