"""A result or a sweep as a notebook shows it: a plain table, with no script, that takes the notebook's own style."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._text import duration, printable

MAX_TRIALS, MAX_SHAPES, _MAX_NAMES, MAX_NOTES, _MAX_TEXT = 10, 100, 40, 10, 400
TIMES = "\N{MULTIPLICATION SIGN}"


def tunable_names(configs: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for config in configs for name in config))[:_MAX_NAMES]


def spell_shape(shape: Mapping[str, int]) -> str:
    return ",".join(f"{name}={size}" for name, size in shape.items())


def html_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]], remarks: Sequence[str]) -> str:
    head = "".join(f'<th scope="col">{_text(cell)}</th>' for cell in header)
    body = "".join(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>" if rows else ""
    below = "".join(f"<p>{_text(remark)}</p>" for remark in remarks)
    # Without these classes, MathJax 2 and 3 would read what lies between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{_text(title)}</strong></p>{table}{below}</div>'


def result_html(result: Any) -> str:
    """The fastest trials, or else the causes of failure, as a notebook shows them."""
    ranked, objective = result.ranked, result.objective
    counts = Counter(trial.status for trial in result.trials).most_common()
    remarks = [f"Trials: {', '.join(f'{count} {status}' for status, count in counts) or 'none'}."]
    if ranked:
        best, baseline, top = ranked[0], result.baseline, ranked[:MAX_TRIALS]
        shown = [(rank, trial) for rank, trial in enumerate(ranked, 1) if rank <= len(top) or trial is baseline]
        names = tunable_names(trial.config for _, trial in shown)
        metrics = [objective] if objective else []
        # To beat a config that only happened to be tried first is no gain.
        ratio = "speed-up" if baseline.config == result.default else "vs. first"
        header = ["rank", *metrics, "time", ratio, *names]
        rows = [
            [
                f"{rank} (baseline)" if trial is baseline else rank,
                *(f"{trial.metrics[name]:g}" for name in metrics),
                duration(trial.time_us or 0),
                f"{(baseline.time_us or 0) / (trial.time_us or 1):.2f}{TIMES}",
                *(trial.config.get(name, "") for name in names),
            ]
            for rank, trial in shown
        ]
        check = f"checked by {result.checked}" if result.checked else "unchecked"
        outcome = f"{duration(best.time_us or 0)}, {check}"
    else:
        failed = Counter((t.status, (t.error or "").strip().partition("\n")[0]) for t in result.trials)
        header, outcome = ["status", "trials", "cause"], "no usable config"
        rows = [[status, count, cause] for (status, cause), count in failed.most_common(MAX_TRIALS)]
        if objective and any(trial.status == "ok" for trial in result.trials):
            remarks.append(f"No trial has the objective {objective}.")
    what = " ".join(filter(None, [result.name, spell_shape(result.shape), result.dtype]))
    return html_table(
        f"{what} on {result.device.name or result.device.kind}: {outcome}",
        header,
        rows,
        [*remarks, *result.notes[:MAX_NOTES]],
    )


def _text(value: object) -> str:
    text = str(value)
    return html.escape(printable(text[:_MAX_TEXT]) + "…" * (len(text) > _MAX_TEXT))
