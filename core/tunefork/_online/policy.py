"""The settings of a function that tunes itself as it is called."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from .._errors import UsageError
from .._plugins import defaults
from .._run.environment import Mode, preference, read_mode, session
from .._run.settings import Settings, read_check
from .buckets import Buckets

_OF_KERNEL = ("reference", "default", "check", "outputs", "op")
_OWN = ("mode", "bucket", "widen")
# A long silence looks like a hang.
_HANDLERS = (f"{defaults.PROGRESS}:after_s=10",)


@attrs.frozen(kw_only=True, eq=False)
class Policy:
    mode: Mode
    buckets: Buckets
    widen: bool
    kernel: Mapping[str, Any]
    """Fields of a `Kernel`."""
    settings: Settings

    @classmethod
    def read(cls, given: Mapping[str, Any], caller: str = "autotune") -> Policy:
        """What is not given comes from `tunefork run`, the environment or pyproject.toml, as they are now."""
        searching = [field.name for field in attrs.fields(Settings)]
        valid = [*_OF_KERNEL, *searching, *_OWN]
        if unknown := [name for name in given if name not in valid]:
            raise UsageError(f"{caller} has no setting {unknown[0]!r}: its settings are {', '.join(valid)}")
        given = {name: value for name, value in given.items() if value is not None}
        values = {"handlers": _HANDLERS, **session().get("settings", {}), **given}
        if "check" in values:
            values["check"] = read_check(values["check"])
        if not callable(values.get("reference", print)):
            raise UsageError(f"reference must be a function of the arguments, not {values['reference']!r}")
        mode = read_mode(values.get("mode"))
        if mode == "off":
            values["store"] = False
        return cls(
            mode=mode,
            buckets=Buckets.read(*preference("bucket", values.get("bucket"))),
            widen=bool(values.get("widen")),
            kernel={name: values[name] for name in _OF_KERNEL if name in values},
            settings=Settings(**{name: values[name] for name in searching if name in values}),
        )
