"""Answers Helion's requests for a config: for kernels that name an `Autotuner`, and under `tunefork run` for all."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

from tunefork import TuneforkError, kit

from . import _internals
from .tuner import HelionTuner

_TUNER = "_tunefork_tuner"
_takes_all = threading.Event()


class Autotuner:
    """Give it to `helion.kernel` as `autotuner_fn`. It takes the settings of `tunefork.autotune`, such as `budget`."""

    def __init__(self, **settings: Any) -> None:
        self.settings = settings
        _internals.intercept_tuning(_choose)

    def __call__(self, bound: Any, args: Sequence[Any], **options: Any) -> Any:
        """Helion gets here only for a call that tunefork has left to it."""
        return _internals.helions_autotuner(bound, args, options)


def take_over_all() -> None:
    _takes_all.set()
    _internals.intercept_tuning(_choose)


def tuner_of(kernel: Any) -> HelionTuner:
    if _TUNER not in vars(kernel):
        named = kernel.settings.autotuner_fn
        vars(kernel).setdefault(_TUNER, HelionTuner(kernel, named.settings if isinstance(named, Autotuner) else {}))
    tuner: HelionTuner = vars(kernel)[_TUNER]
    return tuner


def _choose(bound: Any, args: tuple[Any, ...], is_forced: bool) -> Any:
    """The `helion.Config` for a call, or None to leave the call to Helion."""
    kernel = bound.kernel
    is_named = isinstance(kernel.settings.autotuner_fn, Autotuner)
    if not (is_named or _takes_all.is_set()) or (tuner := tuner_of(kernel)).mode == "off":
        return None
    if not is_named and _internals.has_own_autotuner(kernel):
        tuner.report_left_alone(kernel, "it has an autotuner_fn of its own")
        return None
    if reason := _internals.Binding(bound).obstacle or _why_not_now(tuner, args):
        kit.warn_once(f"Helion's own autotuner takes {kernel.name}, as {reason}")
        tuner.report_left_alone(kernel, reason)
        return None
    if tuner.searches and (is_forced or not kernel.configs):
        kernel.settings.check_autotuning_disabled()
    if is_forced:  # To Helion, that means the whole space and no cache.
        tuner = HelionTuner(kernel, {**tuner.settings, **({"retune": True} if tuner.searches else {})}, is_forced)
    try:
        with tuner.deciding():
            call = tuner.describe(args, {})
            choice = tuner.pick(call)
    except TuneforkError as error:
        if is_named or tuner.must_raise(error) or not tuner.searches:
            raise
        kit.warn_once(f"Helion's own autotuner takes {kernel.name}: {error}")
        return None
    if (doubt := tuner.doubt(call, choice)) is None:
        return _internals.to_helion(choice.config)
    if tuner.searches:
        kit.warn_once(f"Helion's own autotuner takes {kernel.name} after all, as {doubt}")
        return None
    kit.warn_once(f"{kernel.name} runs with Helion's reference config after all, as {doubt}")
    return _internals.to_helion(_internals.Binding(bound).plain())


def _why_not_now(tuner: HelionTuner, args: tuple[Any, ...]) -> str | None:
    """Helion keeps a config for good, so a guess under a tracer would never be replaced by a winner."""
    return kit.why_untunable(args, {}) if tuner.searches else None
