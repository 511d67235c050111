"""The winner as source code, with what else the user must know before pasting it."""

import attrs

from tunefork.kit import printable

from .runs import Run

# Nothing defines this name, so a config that is pasted without its hook raises, and never gives a wrong answer.
_UNKNOWN_HOOK = "YOUR_PRE_HOOK"


@attrs.frozen
class Paste:
    """The text that the copy button copies."""

    lines: list[str]
    lacks_hook: bool
    """Whether the winner may have a `pre_hook` that the user has to fill in."""


def paste(run: Run) -> Paste:
    """It is never cut short, however long it is."""
    assert run.best is not None
    code = run.result.snippet or repr(dict(run.best.config))
    lacks_hook = run.result.hooked and "pre_hook=" not in code
    if lacks_hook and code.startswith("triton.Config("):
        code = f"{code.removesuffix(')')}, pre_hook={_UNKNOWN_HOOK})"
    return Paste([printable(line) for line in code.split("\n")], lacks_hook or _UNKNOWN_HOOK in code)
