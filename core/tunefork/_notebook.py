"""A result or a sweep as a notebook shows it: a plain table, with no script, that takes the notebook's own style."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._text import duration, printable

if TYPE_CHECKING:
    from ._result import Result
    from ._sweep import Sweep

_MAX_TRIALS, _MAX_SHAPES, _MAX_NAMES, _MAX_NOTES, _MAX_TEXT = 10, 100, 40, 10, 400
_TIMES = "\N{MULTIPLICATION SIGN}"


def result_html(result: Result) -> str:
    ranked, objective = result.ranked, result.objective
    counts = Counter(trial.status for trial in result.trials).most_common()
    remarks = [f"Trials: {', '.join(f'{count} {status}' for status, count in counts) or 'none'}."]
    if ranked:
        best, baseline, top = ranked[0], result.baseline, ranked[:_MAX_TRIALS]
        shown = [(rank, trial) for rank, trial in enumerate(ranked, 1) if rank <= len(top) or trial is baseline]
        names = _names(trial.config for _, trial in shown)
        metrics = [objective] if objective else []
        header = ["rank", *metrics, "time", "speed-up", *names]
        rows = [
            [
                f"{rank} (baseline)" if trial is baseline else rank,
                *(f"{trial.metrics[name]:g}" for name in metrics),
                duration(trial.time_us or 0),
                f"{(baseline.time_us or 0) / (trial.time_us or 1):.2f}{_TIMES}",
                *(trial.config.get(name, "") for name in names),
            ]
            for rank, trial in shown
        ]
        check = f"checked by {result.checked}" if result.checked else "unchecked"
        outcome = f"{duration(best.time_us or 0)}, {check}"
    else:
        failed = Counter((t.status, (t.error or "").strip().partition("\n")[0]) for t in result.trials)
        header, outcome = ["status", "trials", "cause"], "no usable config"
        rows = [[status, count, cause] for (status, cause), count in failed.most_common(_MAX_TRIALS)]
        if objective and any(trial.status == "ok" for trial in result.trials):
            remarks.append(f"No trial has the objective {objective}.")
    what = " ".join(filter(None, [result.name, _sizes(result), result.dtype]))
    return _table(f"{what} on {_device(result)}: {outcome}", header, rows, [*remarks, *result.notes[:_MAX_NOTES]])


def sweep_html(sweep: Sweep) -> str:
    results, cover = sweep.results[:_MAX_SHAPES], sweep.cover
    winners = [next(iter(result.ranked), None) for result in results]
    names = _names(best.config for best in winners if best)
    metrics = list(dict.fromkeys(result.objective for result in results if result.objective))
    header = ["shape", *metrics, "time", "speed-up", "check", "trials", *names]
    rows = [
        [
            _sizes(result),
            *(f"{best.metrics[name]:g}" if best and name in best.metrics else "" for name in metrics),
            duration(best.time_us or 0) if best else "no usable config",
            f"{result.speedup:.2f}{_TIMES}" if best else "",
            (result.checked or "unchecked") if best else "",
            len(result.trials),
            *(best.config.get(name, "") if best else "" for name in names),
        ]
        for result, best in zip(results, winners, strict=True)
    ]
    if cover is not None:
        header += ["cover's config", "cover's loss"]
        for row, choice, loss in zip(rows, cover.choices, cover.losses, strict=False):
            row += ["none works", ""] if choice is None else [choice, f"{loss:+.1%}"]
    title = f"{results[0].name} on {_device(results[0])}: the winner at each shape" if results else "An empty sweep"
    left = len(sweep.results) - len(results)
    notes = list(dict.fromkeys(note for result in results for note in result.notes))[:_MAX_NOTES]
    return _table(title, header, rows, [f"{left} more shapes are in .results."] * (left > 0) + notes)


def _names(configs: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for config in configs for name in config))[:_MAX_NAMES]


def _sizes(result: Result) -> str:
    return ",".join(f"{name}={size}" for name, size in result.shape.items())


def _device(result: Result) -> str:
    return result.device.name or result.device.kind


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]], remarks: Sequence[str]) -> str:
    head = "".join(f'<th scope="col">{_text(cell)}</th>' for cell in header)
    body = "".join(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>" if rows else ""
    below = "".join(f"<p>{_text(remark)}</p>" for remark in remarks)
    # Without these classes, MathJax 2 and 3 would read what lies between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{_text(title)}</strong></p>{table}{below}</div>'


def _text(value: object) -> str:
    text = str(value)
    return html.escape(printable(text[:_MAX_TEXT]) + "…" * (len(text) > _MAX_TEXT))
