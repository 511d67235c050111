"""What a sweep produces."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from typing import Any

import attrs

from ..._html import MAX_NOTES, MAX_SHAPES, TIMES, html_table, spell_shape, tunable_names
from ..._model.config import Config
from ..._model.result import JSON_VERSION, Result, plain
from ..._text import duration


@attrs.frozen(kw_only=True)
class Cover:
    """A few configs for all the shapes."""

    configs: tuple[Config, ...]
    choices: tuple[Config | None, ...]
    """For each shape, the best of them. None if all fail there."""
    losses: tuple[float, ...]
    """For each shape, by what share that is slower than the fastest config known."""
    weights: tuple[float, ...] | None = None
    """For each shape, its share of `mean_loss`. None if all count alike."""
    rule: tuple[tuple[Mapping[str, int], Config | None], ...] = ()
    """The dispatch rule, as pairs of sizes and a config. A call gets that of the nearest sizes at or above its own."""

    @property
    def mean_loss(self) -> float:
        if self.weights is None:
            return statistics.fmean(self.losses)
        return sum(weight * loss for weight, loss in zip(self.weights, self.losses, strict=True) if weight)


@attrs.frozen
class Sweep:
    """The results of one target at several shapes."""

    results: tuple[Result, ...]
    """In the order of the shapes. Where no config was usable, `ranked` is empty."""
    cover: Cover | None = attrs.field(default=None, kw_only=True)

    def to_dict(self) -> dict[str, Any]:
        cover = None
        if self.cover is not None:
            rule = [{"shape": sizes, "config": config} for sizes, config in self.cover.rule]
            cover = plain({**attrs.asdict(self.cover, recurse=False), "rule": rule, "mean_loss": self.cover.mean_loss})
        return {"version": JSON_VERSION, "results": [result.to_dict() for result in self.results], "cover": cover}

    def _repr_html_(self) -> str:
        return _as_html(self)


def gain_of(result: Result) -> float | None:
    """The winner's speed-up over `default=`. With none that works, nothing says what the user would have run."""
    return result.speedup if result.ranked and result.baseline.config == result.default else None


def _as_html(sweep: Sweep) -> str:
    results, cover = sweep.results[:MAX_SHAPES], sweep.cover
    winners = [next(iter(result.ranked), None) for result in results]
    names = tunable_names(best.config for best in winners if best)
    metrics = list(dict.fromkeys(result.objective for result in results if result.objective))
    gains = [f"{gain:.2f}{TIMES}" if gain else "" for gain in map(gain_of, results)]
    header = ["shape", *metrics, "time", *(["speed-up"] if any(gains) else []), "check", "trials", *names]
    rows = [
        [
            spell_shape(result.shape),
            *(f"{best.metrics[name]:g}" if best and name in best.metrics else "" for name in metrics),
            duration(best.time_us or 0) if best else "no usable config",
            *([gain] if any(gains) else []),
            (result.checked or "unchecked") if best else "",
            len(result.trials),
            *(best.config.get(name, "") if best else "" for name in names),
        ]
        for result, best, gain in zip(results, winners, gains, strict=True)
    ]
    if cover is not None:
        header += ["cover's config", "cover's loss"]
        for row, choice, loss in zip(rows, cover.choices, cover.losses, strict=False):
            row += ["none works", ""] if choice is None else [choice, f"{loss:+.1%}"]
    title = (
        f"{results[0].name} on {results[0].device.name or results[0].device.kind}: the winner at each shape"
        if results
        else "An empty sweep"
    )
    left = len(sweep.results) - len(results)
    notes = list(dict.fromkeys(note for result in results for note in result.notes))[:MAX_NOTES]
    if left > 0:
        notes.insert(0, f"{left} more shapes are in .results.")
    return html_table(title, header, rows, notes)
