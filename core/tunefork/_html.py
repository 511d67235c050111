"""A result or a sweep as a notebook shows it: a plain table, with no script, that takes the notebook's own style."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._text import printable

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


def _text(value: object) -> str:
    text = str(value)
    return html.escape(printable(text[:_MAX_TEXT]) + "…" * (len(text) > _MAX_TEXT))
