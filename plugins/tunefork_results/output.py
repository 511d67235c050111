import sys
from collections.abc import Sequence

from tunefork.kit import printable


def show(lines: Sequence[str]) -> None:
    text = "\n".join(map(printable, lines))
    try:
        print(text, flush=True)
    except OSError:  # Ctrl-C also ends the reader of a pipe, and the result must not go with it.
        print(text, file=sys.stderr, flush=True)
        raise
