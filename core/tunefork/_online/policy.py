"""The policy of a self-tuning function: its settings, and how they turn a call into a key and a plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from .._errors import UsageError, warn_once
from .._model.kernel import Kernel
from .._plugins import defaults
from .._plugins.registry import registry
from .._run.describe import describe_call
from .._run.environment import (
    SESSION,
    VARIABLES,
    Mode,
    fails_on_miss,
    preference,
    read_bundle,
    read_mode,
    refuse_missing,
    session,
)
from .._run.history.confirming import Demand
from .._run.plan import Plan
from .._run.settings import Settings, read_check, read_depends
from .._store.bundles import open_bundle
from .._store.digest import Digests, Unidentifiable
from .._store.keys import call_key
from .._system.workers import in_worker
from .buckets import Buckets
from .call import Call
from .deploying import bundling
from .modes import CONDUCT, Conduct

# The settings that describe the function, those of the policy itself, and those of a search.
_OF_KERNEL = ("reference", "default", "check", "outputs", "op", "depends")
_OWN = ("mode", "bucket", "widen", "fail_on", "on_miss", "tune_on")
_OF_SEARCH = tuple(field.name for field in attrs.fields(Settings))
# A long silence looks like a hang.
_HANDLERS = (f"{defaults.PROGRESS}:after_s=10",)


@attrs.frozen(kw_only=True, eq=False)
class Policy:
    """All settings of a self-tuning function, as they are at one moment. A tuner reads them anew for each new key."""

    mode: Mode
    buckets: Buckets
    widen: bool
    fails_on_wrong: bool
    fails_on_miss: bool
    bundle: Path | None
    tune_on: Callable[..., Any] | None
    kernel: Mapping[str, Any]
    """Fields of a `Kernel`."""
    settings: Settings

    @classmethod
    def read(cls, given: Mapping[str, Any], caller: str = "autotune", own: Mapping[str, Any] | None = None) -> Policy:
        """What is not given comes from `tunefork run`, the environment or pyproject.toml, and last from `own`."""
        valid = [*_OF_KERNEL, *_OF_SEARCH, *_OWN]
        if unknown := [name for name in given if name not in valid]:
            raise UsageError(f"{caller} has no setting {unknown[0]!r}: its settings are {', '.join(valid)}")
        given = {name: value for name, value in given.items() if value is not None}
        bundle = read_bundle()
        bundled = open_bundle(bundle).settings if bundle else {}
        named = {**session().get("settings", {}), **given}
        values = {**(own or {}), **bundled, **named}
        if "check" in values:
            values["check"] = read_check(values["check"])
        if "reference" in values and not callable(values["reference"]):
            raise UsageError(f"reference must be a function of the arguments, not {values['reference']!r}")
        if "depends" in values:
            values["depends"] = read_depends(values["depends"])
        if "tune_on" in values and not callable(values["tune_on"]):
            raise UsageError(f"tune_on must be a function of some of the arguments, not {values['tune_on']!r}")
        if values.get("fail_on") not in (None, False, "wrong"):
            raise UsageError(f"fail_on can only be wrong, not {values['fail_on']!r}")
        mode = _mode_in_effect(values)
        if not CONDUCT[mode].defers:
            values.setdefault("handlers", _HANDLERS)
        if CONDUCT[mode].stands_aside:
            values["store"], bundle = False, None
        bucket, origin = preference("bucket", named.get("bucket"))
        return cls(
            mode=mode,
            buckets=Buckets.read(bundled.get("bucket") if bucket is None else bucket, origin),
            widen=bool(values.get("widen")),
            fails_on_wrong=bool(values.get("fail_on")),
            fails_on_miss=fails_on_miss(values.get("on_miss")) and not CONDUCT[mode].stands_aside,
            bundle=bundle,
            tune_on=values.get("tune_on"),
            kernel={name: values[name] for name in _OF_KERNEL if name in values},
            settings=Settings(**{name: values[name] for name in _OF_SEARCH if name in values}),
        )

    @property
    def conduct(self) -> Conduct:
        return CONDUCT[self.mode]

    @property
    def has_reference(self) -> bool:
        """Whether there is a reference that configs are held to."""
        return "reference" in self.kernel and self.kernel.get("check") is not False and not self.conduct.stands_aside

    @property
    def is_strict(self) -> bool:
        """Whether a config runs only at sizes at which it has passed its check."""
        return self.has_reference or (self.kernel.get("check") == "bits" and not self.conduct.stands_aside)

    def key_of(self, call: Call) -> dict[str, Any] | None:
        """The call's key as the store has it, with sizes rounded to their buckets. None if it cannot be stored."""
        try:
            key = self.buckets.apply(call_key(call.key))
        except Unidentifiable:
            return None
        # Other tools' keys have no names, only an order: the dtypes of keyword arguments come last, as passed.
        for name in call.kwargs:
            if f"{name}.dtype" in key and f"{name}.shape" not in key:
                key[f"{name}.dtype"] = key.pop(f"{name}.dtype")
        return key

    def plan(
        self,
        call: Call,
        digests: Digests | None = None,
        demand: Demand | None = None,
        *,
        tie_keeps_default: bool = False,
    ) -> Plan:
        self.require_store()
        key, settings, bundle = self.key_of(call), self.settings, self.bundle
        if key is None:
            settings, bundle = attrs.evolve(settings, store=False), None
        elif settings.store is None and not self.conduct.stands_aside and (spare := bundling.spare_store()):
            settings = attrs.evolve(settings, store=spare)
        kernel = Kernel(fn=call.fn, space=call.space, grid=call.grid, **{**self.kernel, "default": call.default})
        problem = describe_call(kernel, call.args, call.kwargs, settings, as_written=call.as_written)
        problem = attrs.evolve(
            problem,
            whole_storages=call.whole_storages,
            reference_checked=call.reference_checked,
            own_arrays=call.own_arrays,
            tie_keeps_default=tie_keeps_default,
        )
        plan = Plan(
            kernel,
            problem,
            settings,
            key=key,
            tune_on=self.tune_on,
            named=call.named,
            adjustable=False,
            digests=digests,
            demand=demand,
            bundle=bundle,
        )
        bundling.note_key(plan)
        return plan

    def require_store(self) -> None:
        if self.mode == "frozen":
            refuse_missing(self.settings.store)


def _mode_in_effect(values: Mapping[str, Any]) -> Mode:
    """The mode that was asked for, unless another setting or the process's role rules it out."""
    _warn_of_unknown_variables()
    mode = read_mode(values.get("mode"))
    if CONDUCT[mode].searches and fails_on_miss(values.get("on_miss")):
        return "frozen"
    # A test must meet its faults, a bundle needs its winners, and a worker times what it calls.
    if CONDUCT[mode].defers and (values.get("fail_on") or bundling.is_collecting() or in_worker()):
        return "tune"
    return mode


def _warn_of_unknown_variables() -> None:
    """A mistyped one would have no effect. Those that begin with TUNEFORK_ and a plugin's name are that plugin's."""
    known = [f"TUNEFORK_{each.upper()}" for each in VARIABLES]
    for name in [name for name in os.environ if name.startswith("TUNEFORK_") and name not in (SESSION, *known)]:
        if not any(name.startswith(f"TUNEFORK_{plugin.name.upper()}_") for plugin in registry().plugins):
            warn_once(f"{name} is no setting: there are {', '.join(known)}")
