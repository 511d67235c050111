"""The plots. Each takes plain numbers and labels, and must be called under `drawing.styled`."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from markupsafe import Markup
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from numpy.typing import NDArray

from . import wording
from .analysis.uncertainty import Estimate
from .drawing import ACCENT, BAD, CHARACTER, INK, MUTED, PAPER, RULE, SECOND, WIDTH, new_axes, svg

DRIFT_BAND = 0.03
MAX_DEVICES = 4
# More dots than this become one embedded image, in a grey that suits a light page and a dark one.
_MAX_DOTS, _DOT = 300, "#8492a3"
_MAX_SAMPLE_DOTS = 80
_HEAT = LinearSegmentedColormap.from_list("heat", ["#07565c", "#2f9296", "#a5d6d0", "#f1f6ee"])


@attrs.frozen
class Cell:
    """One cell of a heat map."""

    text: str
    shade: float | None = None
    """From 0 for the best to 1 for the worst. None is left blank."""
    winner: bool = False


@attrs.frozen
class Grid:
    """A heat map's labels and cells, row by row."""

    row_title: str
    rows: Sequence[str]
    column_title: str
    columns: Sequence[str]
    cells: Sequence[Sequence[Cell]]


def comparison(rows: Mapping[str, Estimate], description: str) -> Markup:
    """The first row is the winner."""
    longest_us = max(max(each.interval_us or (each.time_us,)) for each in rows.values())
    unit, size = wording.unit(longest_us)
    axes = new_axes(38 * len(rows), left=76, right=74)
    reach = float(_drawable([longest_us / size])[0]) * 1.06
    for at, each in enumerate(rows.values()):
        colour = MUTED if at else ACCENT
        axes.barh(at, _drawable([each.time_us / size]), height=0.72, color=colour, alpha=0.3 if at else 0.45)
        samples = _drawable(each.samples_us[:: len(each.samples_us) // _MAX_SAMPLE_DOTS + 1]) / size
        samples = samples[samples <= reach]
        spread = (np.arange(len(samples)) * 0.618 + 0.5) % 1 - 0.5
        axes.plot(samples, at - 0.15 + 0.3 * spread, "o", color=colour, markersize=2.6, markeredgewidth=0, alpha=0.7)
        if each.interval_us:
            axes.plot(_drawable(each.interval_us) / size, [at + 0.2] * 2, "|-", color=INK, markersize=8, linewidth=1.2)
        weight = "normal" if at else "bold"
        axes.text(reach * 1.02, at, wording.duration(each.time_us), va="center", weight=weight)
    axes.set(xlim=(0, reach), ylim=(len(rows) - 0.5, -0.5), xlabel=f"time ({unit})")
    axes.set_yticks(range(len(rows)), list(rows))
    _scale(axes, "x", [0, reach])
    return svg(axes, description)


def progress(
    moments: Sequence[float],
    costs: Sequence[float | None],
    *,
    winner: int,
    default: float | None,
    x_title: str,
    y_title: str,
    description: str,
) -> Markup:
    """`moments` are in order. A cost of None is a failure."""
    axes = new_axes(200, left=58, top=32)
    xs, known = _drawable(moments), np.array([cost is not None for cost in costs])
    ys = _drawable([cost or 0 for cost in costs])
    _scale(axes, "y", ys[known])
    many = len(xs) > _MAX_DOTS
    dots: dict[str, Any] = {"rasterized": many, "alpha": 0.5 if many else 0.8}
    size = 1.6 if len(xs) > 5000 else 2.8 if many else 4.5
    axes.plot(xs[known], ys[known], "o", color=_DOT, markersize=size, markeredgewidth=0, **dots)
    if not known.all():
        failed, edge = xs[~known], axes.get_xaxis_transform()
        axes.plot(failed, [1.0] * len(failed), "|", color="#d9574e", transform=edge, label="failed", **dots)
    if default is not None:
        axes.axhline(_drawable([default])[0], color=SECOND, linestyle="--", linewidth=1.2, label="default")
    records, firsts = np.unique(np.minimum.accumulate(ys[known]), return_index=True)
    steps = [*xs[known][firsts][::-1], xs[-1]], [*records[::-1], records[0]]
    axes.step(*steps, where="post", color=ACCENT, linewidth=2, label="best so far")
    axes.plot(xs[winner], ys[winner], "D", color=ACCENT, markeredgecolor=PAPER, markersize=8, label="winner")
    axes.margins(x=0.03, y=0.09)
    axes.set(xlabel=x_title, ylabel=y_title)
    axes.set_xlim(left=-0.02 * xs[-1] or None)
    axes.xaxis.set_major_locator(_ticks(whole=isinstance(moments[0], int)))
    _legend(axes)
    return svg(axes, description)


def heat_map(grid: Grid, description: str) -> Markup:
    rows = [wording.text(label, 20) for label in grid.rows]
    left = 30 + CHARACTER * max(map(len, rows))
    columns = [wording.text(label, 14) for label in grid.columns]
    longest = CHARACTER * max(map(len, columns))
    slanted = longest > (WIDTH - left - 14) / len(columns)
    height = max(24 * len(rows), min(200, 52 * len(rows)))
    axes = new_axes(height, left=max(left, longest * 0.8 * slanted), bottom=42 + longest * 0.6 * slanted)
    shades = np.array([[np.nan if cell.shade is None else cell.shade for cell in row] for row in grid.cells])
    axes.pcolor(shades, cmap=_HEAT, vmin=0, vmax=1, edgecolors=PAPER, linewidth=2)
    size = min(12, (WIDTH - left) / len(columns) / 4.8)
    for y, row in enumerate(grid.cells):
        for x, cell in enumerate(row):
            colour = MUTED if cell.shade is None else _ink_on(_HEAT(float(cell.shade)))
            weight = "bold" if cell.winner else "normal"
            axes.text(x + 0.5, y + 0.5, cell.text, ha="center", va="center", color=colour, size=size, weight=weight)
            if cell.winner:
                axes.plot([x, x + 1, x + 1, x, x], [y, y, y + 1, y + 1, y], color=SECOND, linewidth=2.2)
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, **slant)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.set(xlim=(0, len(columns)), ylim=(len(rows), 0))
    axes.set(xlabel=wording.text(grid.column_title, 36), ylabel=wording.text(grid.row_title, 18))
    axes.spines[:].set_visible(False)
    return svg(axes, description)


def drift(changes: Mapping[str, Sequence[float | None]], description: str) -> Markup:
    """Each device's baseline times, as shares above their median. None is a measurement that failed."""
    axes = new_axes(130, left=58, top=32)
    axes.axhspan(-100 * DRIFT_BAND, 100 * DRIFT_BAND, color=RULE, alpha=0.55, linewidth=0)
    for (device, values), colour, marker in zip(changes.items(), [ACCENT, SECOND, INK, BAD], "os^v", strict=False):
        ys = _drawable([np.nan if value is None else 100 * value for value in values])
        look: dict[str, Any] = {"marker": marker if len(ys) <= 60 else None, "markersize": 3.5, "linewidth": 1.3}
        axes.plot(np.arange(len(ys)) + 1, ys, color=colour, label=wording.text(device, 11) or "device", **look)
    axes.margins(y=0.15)
    axes.set(xlabel="measurement of the baseline", ylabel="vs. median (%)")
    axes.xaxis.set_major_locator(_ticks(whole=True))
    _scale(axes, "y", [0])
    _legend(axes)
    return svg(axes, description)


def speedups(labels: Sequence[str], ratios: Sequence[float | None], description: str) -> Markup:
    shown = [wording.text(label, 26) for label in labels]
    axes = new_axes(
        max(24 * len(shown), min(200, 52 * len(shown))), left=12 + CHARACTER * max(map(len, shown)), right=56
    )
    lengths = _drawable([ratio or 0 for ratio in ratios])
    reach = max(1.0, lengths.max()) * 1.02
    axes.barh(range(len(shown)), lengths, height=0.62, color=ACCENT, alpha=0.75)
    axes.axvline(1, color=SECOND, linestyle="--", linewidth=1.2)
    for at, ratio in enumerate(ratios):
        axes.text(reach * 1.02, at, wording.times(ratio) if ratio else "none", va="center")
    axes.set_yticks(range(len(shown)), shown)
    axes.set(xlim=(0, reach), ylim=(len(shown) - 0.5, -0.5), xlabel="speed-up over the default")
    _scale(axes, "x", [0, reach])
    return svg(axes, description)


def _ink_on(fill: Sequence[float]) -> str:
    """Whichever of white and black has more contrast, which is at least the 4.5 that WCAG asks for."""
    red, green, blue = (((channel + 0.055) / 1.055) ** 2.4 for channel in fill[:3])
    return "#ffffff" if 0.2126 * red + 0.7152 * green + 0.0722 * blue < 0.179 else "#000000"


def _drawable(values: Sequence[float]) -> NDArray[np.float64]:
    """Axes overflow near the limits of a float."""
    given = np.clip(np.array(values, dtype=float), -1e30, 1e30)
    return np.where((given > 0) & (given < 1e-30), 1e-30, given)


def _scale(axes: Axes, name: str, values: Any) -> None:
    """Logarithmic if the values are positive and far apart."""
    axis, least, most = getattr(axes, f"{name}axis"), min(values), max(values)
    if least > 0 and most > 8 * least:
        axes.set(**{f"{name}scale": "log"})
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if most < 300 * least else (1,), numticks=8))
        axis.set_minor_locator(ticker.NullLocator())
    else:
        axis.set_major_locator(_ticks(whole=False))
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:.5g}"))
    axis.grid(True)


def _ticks(*, whole: bool) -> ticker.Locator:
    return ticker.MaxNLocator(6, integer=whole, steps=[1, 2, 5, 10], min_n_ticks=1 if whole else 3)


def _legend(axes: Axes) -> None:
    # Lines are given by hand, as matplotlib would pass over a device whose name starts with an underscore.
    lines = [line for line in axes.get_lines() if not str(line.get_label()).startswith("_child")]
    names = [str(line.get_label()) for line in lines]
    axes.legend(lines, names, ncols=4, loc="lower right", bbox_to_anchor=(1, 1.04), borderaxespad=0, borderpad=0.3)
