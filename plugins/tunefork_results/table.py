"""The `table` handler, which prints the summary of a search."""

from collections import Counter

import attrs

from tunefork import Config, Handler, Result
from tunefork.kit import duration, table_lines

from .output import show

_STOPPED = {
    "budget": ", stopped by the budget",
    "max_trials": ", stopped at the trial limit",
    "interrupted": ", interrupted before the final",
    "error": ", stopped by an error",
}
_CHECKED = {
    "reference": "matches the reference",
    "vote": "agrees with most other configs",
    "bits": "gives the default's very bits",
    None: "unchecked",
}
_MAX_CAUSES = 5
# Nothing defines this name, so a config that is pasted without its hook raises, and never gives a wrong answer.
_UNKNOWN_HOOK = "YOUR_PRE_HOOK"


@attrs.frozen
class Table(Handler):
    """Prints the fastest configs, the failures, and the winner with a config to paste."""

    top: int = attrs.field(default=5, validator=attrs.validators.ge(0), metadata={"help": "rows to show; 0 for all"})

    def finish(self, result: Result) -> None:
        if result.stopped == "error" and not result.trials:
            return
        sections = [_heading(result), self._ranking(result), _failures(result), _winner(result)]
        sections.append([f"note: {note}" for note in result.notes])
        lines: list[str] = []
        for section in filter(None, sections):
            lines += [*section, ""]
        show(lines[:-1])

    def _ranking(self, result: Result) -> list[str]:
        trials = result.ranked[: self.top or None]
        if not trials:
            return []
        names = list(dict.fromkeys(name for trial in trials for name in trial.config))
        metrics = [result.objective] if result.objective else []
        rows = [["#", *metrics, "time", *names]]
        for rank, trial in enumerate(trials, 1):
            rows.append(
                [
                    str(rank),
                    *(f"{trial.metrics[name]:g}" for name in metrics),
                    duration(trial.time_us or 0),
                    *(str(trial.config.get(name, "")) for name in names),
                ]
            )
        return table_lines(rows)


def _heading(result: Result) -> list[str]:
    device = result.device
    where = f"{device.name} ({device.kind})" if device.name else device.kind
    shape = ",".join(f"{name}={size}" for name, size in result.shape.items())
    what = " ".join(filter(None, [result.name, shape, result.dtype]))
    counts = ", ".join(f"{count} {status}" for status, count in Counter(t.status for t in result.trials).most_common())
    who = f"provider {result.provider}, strategy {result.strategy}, heuristics {', '.join(result.heuristics) or 'none'}"
    tried = "1 trial" if len(result.trials) == 1 else f"{len(result.trials)} trials"
    effort = f"{tried} in {result.elapsed_s:.1f} s{_STOPPED.get(result.stopped, '')}"
    lines = [f"{what} on {where}", who, f"{effort}: {counts or 'none'}"]
    if result.reused:
        share = "all" if result.reused == len(result.trials) else result.reused
        lines.append(f"{share} of them came from the store; retune starts afresh")
    return lines


def _failures(result: Result) -> list[str]:
    """For each status, how often it came up, and the first cause."""
    failed = [trial for trial in result.trials if trial.status not in ("ok", "duplicate")]
    lines = []
    for status, count in Counter(trial.status for trial in failed).most_common(_MAX_CAUSES):
        example = next(trial for trial in failed if trial.status == status)
        cause = (example.error or "").partition("\n")[0][:200]
        lines.append(f"  {count} {status}, such as {example.config}: {cause}")
    return lines


def _winner(result: Result) -> list[str]:
    if not result.ranked:
        return []
    best = result.best
    time_us = best.time_us or 0
    rate = ""
    if result.flops:
        tera = result.flops / time_us / 1e6
        rate = f", {tera:.{1 if tera >= 10 else 3}f} TFLOP/s"
    elif result.bytes_moved:
        rate = f", {result.bytes_moved / time_us / 1e3:.1f} GB/s"
    rows = [("winner", f"{duration(time_us)}{rate} ({_CHECKED[result.checked]})"), ("speed-up", _gain(result))]
    if result.objective:
        rows.insert(
            1, ("objective", f"{result.objective} = {best.metrics[result.objective]:g}, the least of those tried")
        )
    if result.peer_us:
        rows.append(("PyTorch", f"{duration(result.peer_us)}; the winner is {result.peer_us / time_us:.2f}x as fast"))
    rows += _to_paste(result)
    if best.derived:
        rows.append(("derived", f"{Config({k: str(v) for k, v in best.derived.items()})} (for this shape)"))
    return [f"{label:<9} {text}" for label, text in rows]


def _gain(result: Result) -> str:
    """Over the default alone. Any other baseline is just the config that the search happened to try first."""
    baseline = result.baseline
    if result.default is None:
        return "unknown: give the config in use as the default"
    if baseline.config != result.default:
        return "unknown: the default config has no usable time"
    return f"{result.speedup:.2f}x over the default config, {duration(baseline.time_us or 0)} ({baseline.config})"


def _to_paste(result: Result) -> list[tuple[str, str]]:
    code = result.snippet or repr(dict(result.best.config))
    lacks_hook = result.hooked and "pre_hook=" not in code
    if lacks_hook and code.startswith("triton.Config("):
        code = f"{code.removesuffix(')')}, pre_hook={_UNKNOWN_HOOK})"
    rows = [("config", code)]
    if lacks_hook or _UNKNOWN_HOOK in code:
        rows.append(("pre_hook", "configs of this run have one: give the winner its own, or its answer may be wrong"))
    return rows
