"""Prints a handler's lines on stdout."""

import sys
from collections.abc import Sequence

from tunefork.kit import render_lines


def show(lines: Sequence[str]) -> None:
    try:
        print(render_lines(lines, sys.stdout), flush=True)
    except OSError:  # Ctrl-C also ends the reader of a pipe, and the result must not go with it.
        print(render_lines(lines, sys.stderr), file=sys.stderr, flush=True)
        raise
