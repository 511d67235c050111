"""Spells the command that repeats one case of a run."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from .configs import value_text
from .shapes import Case


@attrs.frozen(eq=False)
class Commands:
    """Knows how one run was started. What was given as an object has no text, so such a run is repeated in Python."""

    target: object
    settings: Mapping[str, Any]
    """Those that were given and can change a verdict, by their names in Python."""

    def repeat(
        self, case: Case, config: Mapping[str, Any] | None = None, witnesses: Sequence[Mapping[str, Any]] = ()
    ) -> str:
        given = {"shape": case.shape, "dtype": case.dtype, "config": config}
        settings = {**{name: value for name, value in given.items() if value}, **self.settings}
        texts = {name: _text(value) for name, value in settings.items()}
        if isinstance(self.target, str) and None not in texts.values():
            words = ["tunefork", "verify", self.target]
            for name, text in [*texts.items(), *(("witness", _text(each)) for each in witnesses)]:
                words += [f"--{name.replace('_', '-')}", str(text)]
            return shlex.join(words)
        arguments = [repr(self.target) if isinstance(self.target, str) else "kernel"]
        for name, text in texts.items():
            value = settings[name] if isinstance(settings[name], int | float | list) else text
            arguments.append(f"{name}={name if value is None else repr(value)}")
        if witnesses:
            arguments.append(f"witnesses={[_text(each) for each in witnesses]!r}")
        return f"tunefork.verify({', '.join(arguments)})"


def _text(value: object) -> str | None:
    if isinstance(value, Mapping):
        return ",".join(f"{name}={_quoted(value_text(each))}" for name, each in value.items())
    if isinstance(value, list):
        return ",".join(value)
    if isinstance(value, float):
        return f"{value:f}".rstrip("0").rstrip(".")
    return str(value) if isinstance(value, str | int) else None


def _quoted(text: str) -> str:
    """As `parse_pairs` reads it."""
    if "," not in text and text == text.strip().strip("\"'"):
        return text
    return f"'{text}'" if '"' in text else f'"{text}"'
