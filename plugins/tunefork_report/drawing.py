"""From a matplotlib figure to SVG that sits in the page and takes the page's colours."""

import contextlib
import io
import re
import threading
import warnings
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# A chart is drawn at this width and scaled. Its text is then legible from a phone's width to half a laptop's.
WIDTH = 420
# Generous for one character of a label, so that margins need no layout pass, which would double the time.
CHARACTER = 7.8

INK, MUTED, RULE, PAPER = "#1b2430", "#566170", "#dde2e8", "#fffffe"
ACCENT, SECOND, BAD = "#0b6e75", "#b4600a", "#b3261e"
_VARIABLES = {INK: "ink", MUTED: "muted", RULE: "rule", PAPER: "card", ACCENT: "accent", SECOND: "second", BAD: "bad"}

_STYLE: dict[Any, Any] = {
    # Text stays text: it is not made into outlines, and a dollar sign in a name starts no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "svg.hashsalt": "tunefork",
    "font.size": 12,
    "text.color": INK,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 12,
    "legend.handlelength": 1.3,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 0.9,
    **{f"{axis}tick.{name}": value for axis in "xy" for name, value in [("color", MUTED), ("major.size", 0)]},
    **{f"{axis}tick.{name}": value for axis in "xy" for name, value in [("labelsize", 12), ("major.pad", 5)]},
}
_SETTINGS_IN_USE = threading.Lock()


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """matplotlib's settings are global. The user's own are set aside, and put back."""
    with _SETTINGS_IN_USE, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # The browser has the fonts.
        yield


def new_axes(height: float, *, left: float, bottom: float = 42, top: float = 8, right: float = 14) -> Axes:
    """`height` is that of the plot, and the rest are its margins, all in points."""
    whole = height + bottom + top
    figure = Figure(figsize=(WIDTH / 72, whole / 72))
    return figure.add_axes((left / WIDTH, bottom / whole, (WIDTH - left - right) / WIDTH, height / whole))


def svg(axes: Axes, description: str) -> Markup:
    written = io.StringIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(written, format="svg", transparent=True, dpi=180)
    root = ElementTree.fromstring(written.getvalue())
    for element in root.iter():
        element.tag = _local(element.tag)
    for parent in list(root.iter()):
        # Its style sheet would apply to the whole page.
        parent[:] = [child for child in parent if child.tag not in ("metadata", "style")]
    _inline_definitions(root)
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": description}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _inline_definitions(root: ElementTree.Element) -> None:
    """IDs would clash between a page's charts, so each marker gets its own path. Nothing drawn here needs a clip."""
    paths = {f"#{path.get('id')}": dict(path.attrib) for path in root.iter("path")}
    for element in root.iter():
        given = {_local(name): value for name, value in element.attrib.items()}
        if element.tag == "use":
            shift = f"translate({given.get('x', 0)} {given.get('y', 0)})"
            element.tag, given = "path", {"d": paths[given["href"]].get("d", ""), "transform": shift, **_style(given)}
        if "d" in given:
            given["d"] = re.sub(r"(\.\d\d)\d+", r"\1", " ".join(given["d"].split()))
        element.attrib = {name: value for name, value in given.items() if name not in ("id", "clip-path")}
        element.attrib.update(_style(given))
        element.tail, element.text = None, element.text if element.tag == "text" else None
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child.tag != "defs"]


def _style(attributes: dict[str, str]) -> dict[str, str]:
    def themed(colour: re.Match[str]) -> str:
        return f"var(--{_VARIABLES[colour[0]]})" if colour[0] in _VARIABLES else colour[0]

    return {"style": re.sub("#[0-9a-f]{6}", themed, attributes["style"])} if "style" in attributes else {}


def _local(name: str) -> str:
    return name.rpartition("}")[2]
