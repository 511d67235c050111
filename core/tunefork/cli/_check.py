"""`tunefork check` prints the outcome of running the stored winners again. `_tools/check` does the work."""

from __future__ import annotations

import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import click

from .._errors import TuneforkError, UsageError
from .._model.result import JSON_VERSION
from .._run.environment import existing_store
from .._run.settings import Settings, read_check
from .._store.keys import spell
from .._text import duration, printable
from .._tools.check.history import compare, read_entries
from .._tools.check.rule import Outcome, passed
from .._tools.check.run import Checker
from .._tools.check.sources import Sources
from ._options import SPELLING, given_settings, store_flag
from ._stdout import stdout_to_stderr


@click.command()
@click.argument("names", metavar="[KERNEL | ID | FILE.py | TARGET]...", nargs=-1)
@store_flag
@click.option("--against", metavar="DIR", help="Run nothing: compare the store with this earlier one.")
@click.option("--tolerance", metavar="PERCENT", help="The slowdown to allow.  [default: 5%, and 25% on the CPU]")
@click.option("--strict", is_flag=True, help="Fail if any record is skipped.")
@click.option("--check", metavar="off|rtol=..,atol=..", help="The tolerances that it was tuned with.")
@click.option("--outputs", metavar="NAME,...", help="The outputs that it was tuned with.")
@click.option("--provider", metavar=SPELLING, help="Who measures. By default, the best for the device.")
@click.option("--timeout", metavar="TIME", help="The limit for one config.  [default: 60s]")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout, and all else on stderr.")
def check(
    names: tuple[str, ...],
    store: str | None,
    against: str | None,
    tolerance: str | None,
    strict: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Run the stored winners again, and fail on a wrong answer or a slowdown.

    Kernels and IDs select records, as in `tunefork show`. A record that needs a Python file, or a target such as
    fused_moe:kernel=module:function, is run only if you name that here. The store is never changed.
    """
    code = [name for name in names if ":" in name or name.endswith(".py")]
    selected = [name for name in names if name not in code]
    root, share, settings = existing_store(store), _share(tolerance), given_settings(flags)
    if against is not None:
        if code or settings:
            raise UsageError(f"--against runs nothing, so leave out {code[0] if code else f'--{min(settings)}'}")
        stream = compare(read_entries(existing_store(against)), read_entries(root), selected, share)
    else:
        judging: dict[str, Any] = {"check": read_check(settings.pop("check"))} if "check" in settings else {}
        if "outputs" in settings:
            judging["outputs"] = [name.strip() for name in settings.pop("outputs").split(",")]
        Settings(**settings)  # A wrong flag is no fault of a record's.
        stream = Checker(root, Sources(code), share, settings, judging).outcomes(selected)
    outcomes = []
    with stdout_to_stderr() if as_json else contextlib.nullcontext():
        for outcome in stream:
            outcomes.append(outcome)
            click.echo("\n".join(map(printable, _lines(outcome))), err=as_json)
    success, counts = passed(outcomes, strict), Counter(outcome.status for outcome in outcomes)
    if as_json:
        checks = [outcome.to_dict() for outcome in outcomes]
        click.echo(json.dumps({"version": JSON_VERSION, "passed": success, "checks": checks}, allow_nan=False))
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    if counts.keys() <= {"skipped"}:
        raise TuneforkError(f"nothing was checked: {summary or printable(f'{root} has no records')}")
    if not success:
        raise TuneforkError(f"the check failed: {summary}")
    click.echo(f"passed: {summary}", err=as_json)


def _share(tolerance: str | None) -> float | None:
    if tolerance is None:
        return None
    # Without the sign, 0.1 could mean either.
    percent = re.fullmatch(r"\s*(\d{1,6}(?:\.\d*)?|\.\d+)\s*%\s*", tolerance)
    if percent is None:
        raise UsageError(f"tolerance must be a percentage such as 5%, not {tolerance!r}")
    return float(percent[1]) / 100


def _lines(outcome: Outcome) -> Iterator[str]:
    record, parts = outcome.record, []
    if (time_us := outcome.time_us) is not None and outcome.limit_us is not None:
        change, limit = time_us / outcome.stored_us - 1, outcome.limit_us / outcome.stored_us - 1
        parts.append(f"{duration(time_us)}, was {duration(outcome.stored_us)} ({change:+.1%}, limit {limit:+.1%})")
        if len(outcome.times_us) > 1:
            parts.append(f"measured {len(outcome.times_us)} times")
        parts.append(f"checked by {outcome.checked}" if outcome.checked else "the answer is unchecked")
    yield f"{outcome.status:<7}  {record.id}  {record.kernel} ({spell(record.key)})"
    if outcome.status in ("slower", "wrong", "failed"):
        yield f"{'':9}{record.result.best.config}"
    for line in filter(None, [", ".join(parts), outcome.detail, "; ".join(outcome.changes)]):
        yield f"{'':9}{line}"
