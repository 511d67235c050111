"""Puts the page together. Every value passes through the templates' escaping."""

import base64
import functools
import hashlib
import itertools
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from tunefork import Profile
from tunefork.kit import printable

from . import drawing, overview, wording
from .details import details
from .runs import Run, families, labels
from .tables import PAGE_ROWS


class Page:
    """Renders runs as one page. It keeps each run's part, as a sweep's page is written again after every shape."""

    def __init__(self, most_in_full: int) -> None:
        self._most_in_full = most_in_full
        self._parts: dict[Run, Markup] = {}

    def html(self, runs: Sequence[Run], profile: Profile | None = None) -> str:
        """With a profile, the kernels come in its order."""
        profile = profile or Profile()
        places = {line.function: at for at, line in reversed(list(enumerate(profile.kernels)))}
        grouped = sorted(families(runs), key=lambda family: places.get(family[0].kernel, len(profile.kernels)))
        in_full = set(self._in_full(runs, grouped, bool(places)))
        # They go by the order given, so a run keeps its ID as a sweep's page grows.
        anchors = {run: f"run-{at}" for at, run in enumerate(runs, 1) if run in in_full}
        with drawing.styled():
            sections = [self._section(family, f"kernel-{at}", anchors) for at, family in enumerate(grouped, 1)]
        listed = [
            (run, anchors.get(run, f"{section['anchor']}:{row}"))
            for section in sections
            for row, run in enumerate(section["runs"])
        ]
        script = _asset("page.js")
        return (
            _templates()
            .get_template("page.html")
            .render(
                sections=sections,
                index=overview.index_table(*zip(*listed, strict=True)) if len(sections) > 1 else None,
                profile=overview.where_time_goes(profile, sections) if profile.kernels else None,
                total=len(runs),
                has_ids=any(run.stored for run in runs),
                in_full=len(anchors),
                style=Markup(_asset("page.css")),
                script=Markup(script),
                script_digest=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
            )
        )

    def _in_full(self, runs: Sequence[Run], grouped: Sequence[Sequence[Run]], is_ranked: bool) -> list[Run]:
        """Kernels take turns, each with its newest run. Runs of unknown age come first, in the order given."""
        ages = {run: (1, -run.finished.timestamp()) if run.finished else (0, at) for at, run in enumerate(runs)}
        queues = [sorted(family, key=ages.__getitem__) for family in grouped]
        if not is_ranked:
            queues.sort(key=lambda queue: ages[queue[0]])
        turns = [run for turn in itertools.zip_longest(*queues) for run in turn if run is not None]
        return turns[: self._most_in_full or None]

    def _section(self, family: Sequence[Run], anchor: str, anchors: dict[Run, str]) -> dict[str, Any]:
        names = labels(family)
        alone = len(family) == 1 and family[0] in anchors
        return {
            "anchor": anchor,
            "runs": family,
            "shared": {k: v for k, v in family[0].call.items() if all(str(r.call.get(k)) == str(v) for r in family)},
            "shapes": None if alone else overview.across_shapes(family, names, anchors),
            "parts": [
                (run, name, anchors[run], self._part(run, anchors[run]))
                for run, name in zip(family, names, strict=True)
                if run in anchors
            ],
        }

    def _part(self, run: Run, anchor: str) -> Markup:
        if run not in self._parts:
            self._parts[run] = Markup(_templates().get_template("run.html").render(details(run), anchor=anchor))
        return self._parts[run]


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        finalize=_harmless,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(say=wording, moment=overview.moment, page_rows=PAGE_ROWS)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates


def _asset(name: str) -> str:
    return (resources.files("tunefork_report") / "assets" / name).read_text(encoding="utf-8")


def _harmless(value: object) -> object:
    """Escaping keeps text from being markup. This keeps it from reordering the page, or failing to encode."""
    return value if isinstance(value, Markup) else printable(str(value))
