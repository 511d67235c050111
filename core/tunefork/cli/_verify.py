"""`tunefork verify` prints what checking a kernel at awkward shapes has found. `_tools/verify` does the work."""

from __future__ import annotations

import contextlib
import json
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import click

from .._errors import TuneforkError, first_line
from .._text import counted, is_terminal, printable, progress_line, render_lines
from .._tools.verify.results import Skipped, Unusable, Verification
from .._tools.verify.run import verify as verify_target
from ._options import SPELLING, given_settings
from ._stdout import stdout_to_stderr

_MAX_FAILURES, _MAX_SPLITS, _MAX_REASONS = 10, 3, 5
_FIRST_GAP_S, _MAX_GAP_S = 2.0, 120.0
_CLEAR_LINE = "\r\x1b[K"


class _Progress:
    """Shows one run on stderr, and holds on to what is known, however the run ends."""

    def __init__(self) -> None:
        self.known: Verification | None = None
        self._on_terminal = is_terminal(sys.stderr)
        self._due_s = self._gap_s = _FIRST_GAP_S

    def __call__(self, known: Verification) -> None:
        self.known = known
        done = known.shapes_checked + len(known.skipped)
        text = f"{known.name}: {done} of {counted(known.shapes_planned, 'shape')}, {len(known.failures)} failing"
        if self._on_terminal:
            line = progress_line(done / max(1, known.shapes_planned), text, sys.stderr)
            click.echo(_CLEAR_LINE + line, err=True, nl=False)
        elif known.elapsed_s >= self._due_s:
            self._gap_s = min(2 * self._gap_s, _MAX_GAP_S)
            self._due_s = known.elapsed_s + self._gap_s
            click.echo(printable(f"{text}, {known.elapsed_s:.0f} s"), err=True)

    def close(self) -> None:
        if self._on_terminal:
            click.echo(_CLEAR_LINE, err=True, nl=False)


@click.command()
@click.argument("target")
@click.option("--budget", metavar="TIME", help="How long to look, such as 30s or 5m.  [default: 60s]")
@click.option("--shape", metavar="M=512,N=...", help="Sizes to hold fixed. The others vary.")
@click.option("--dtype", metavar="NAME", help="The one element type to try. By default, all of the kernel's.")
@click.option("--config", metavar="KEY=VALUE,...", help="Check only the configs that have these values.")
@click.option("--witness", "witnesses", metavar="KEY=VALUE,...", multiple=True, help="A config to compare those with.")
@click.option("--max-configs", type=int, metavar="COUNT", help="A larger space is sampled.  [default: 256]")
@click.option("--seed", type=int, help="Seeds the arguments, the shapes and the sample.  [default: 0]")
@click.option("--check", metavar="rtol=..,atol=..", help="The tolerances.")
@click.option("--outputs", metavar="NAME,...", help="The arguments to check. By default, all that are written.")
@click.option("--timeout", metavar="TIME", help="A config that runs for longer has hung.  [default: 60s]")
@click.option("--provider", metavar=SPELLING, help="Who runs the configs. By default, the best for the device.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout, and all else on stderr.")
def verify(target: str, as_json: bool, **flags: Any) -> None:
    """Check TARGET's configs at awkward shapes, and fail if one is wrong.

    TARGET is a ready kernel or a tunefork.Kernel in a file (file.py:name). Nothing is timed or stored. Each failure is
    shrunk to a small shape, and printed with a command that repeats it.
    """
    settings, progress = given_settings(flags), _Progress()
    if "outputs" in settings:
        settings["outputs"] = [name.strip() for name in settings["outputs"].split(",")]
    try:
        with contextlib.closing(progress), stdout_to_stderr() if as_json else contextlib.nullcontext():
            found = verify_target(target, progress=progress, **settings)
    except KeyboardInterrupt:
        if progress.known is None:
            raise
        found = progress.known
    if lines := list(_lines(found)):
        click.echo(render_lines(lines, None), err=as_json)
    if as_json:
        click.echo(json.dumps(found.to_dict(), allow_nan=False))
    if not found.ok:
        raise TuneforkError(printable(_conclusion(found)))
    click.echo(printable(_conclusion(found)), err=as_json)


def _lines(found: Verification) -> Iterator[str]:
    for failure in found.failures[:_MAX_FAILURES]:
        shrunk = "" if failure.found_at == failure.shape else f" (shrunk from {_place(failure.found_at, None)})"
        yield f"{failure.status}: {failure.config} at {_place(failure.shape, failure.dtype)}{shrunk}"
        yield f"    {first_line(failure.error)}"
        yield f"    {failure.command}"
    if more := found.failures[_MAX_FAILURES:]:
        yield f"and {counted(len(more), 'more failing config')}, which --json lists"
    for split in found.splits[:_MAX_SPLITS]:
        yield f"split: at {_place(split.shape, split.dtype)}, {split.reason}"
        yield f"    {split.command}"
    if more_splits := found.splits[_MAX_SPLITS:]:
        yield f"and {counted(len(more_splits), 'more split')}, which --json lists"
    yield from _by_reason("skipped", "shape", [(each.reason, each) for each in found.skipped])
    yield from _by_reason("could not run", "config", [(first_line(each.error), each) for each in found.unusable])
    if found.left_out and not found.splits:
        yield f"not checked: {', '.join(found.left_out)}"


def _by_reason(heading: str, noun: str, records: list[tuple[str, Skipped | Unusable]]) -> Iterator[str]:
    """A line for each reason, with one example. Reasons that differ only in their numbers are one."""
    groups: dict[str, list[tuple[str, Skipped | Unusable]]] = {}
    for reason, record in records:
        groups.setdefault(re.sub(r"\d+", "", reason), []).append((reason, record))
    commonest = sorted(groups.values(), key=len, reverse=True)
    for group in commonest[:_MAX_REASONS]:
        reason, record = group[0]
        config = f"{record.config} at " if isinstance(record, Unusable) else ""
        example = f"{'such as ' if len(group) > 1 else ''}{config}{_place(record.shape, record.dtype)}"
        yield f"{heading} {counted(len(group), noun)}, {example}: {reason}"
    if rest := sum(map(len, commonest[_MAX_REASONS:])):
        yield f"{heading} {counted(rest, noun)} for other reasons, which --json lists"


def _place(shape: Mapping[str, int], dtype: str | None) -> str:
    return " ".join(filter(None, [*(f"{name}={size}" for name, size in shape.items()), dtype])) or "its one shape"


def _conclusion(found: Verification) -> str:
    configs = f"{found.configs_checked} of {counted(found.configs_planned, 'config')}"
    if found.sampled:
        configs += " (a sample of the space)"
    shapes = f"{found.shapes_checked} of {counted(found.shapes_planned, 'shape')}"
    means = f" by {found.checked}" if found.checked else ""
    ending = {"done": "", "budget": ", until the budget ended", "interrupted": ", until Ctrl-C"}[found.stopped]
    extent = f"checked {configs} at {shapes}{means} in {found.elapsed_s:.1f} s{ending}"
    if found.failures:
        return f"{counted(len(found.failures), 'config')} of {found.name} failed: {extent}"
    if found.splits:
        return (
            f"the configs of {found.name} disagree at {counted(len(found.splits), 'shape')}, with no sure majority: "
            "give the kernel a reference, or if they differ only in scratch, name the real --outputs"
        )
    if found.stopped == "interrupted":
        return f"interrupted, with no failure of {found.name} so far: {extent}"
    if not found.ok and found.shapes_checked:
        return f"too few shapes of {found.name} were reached to pass it, so raise --budget: {extent}"
    if not found.ok:
        return f"nothing was checked: {counted(len(found.skipped), 'shape')} of {found.name} skipped{ending}"
    return f"{found.name} passed: {extent}"
