"""Picks a run's timer from those that plugins offer, and defines the one timer that benches treat specially."""

from __future__ import annotations

import attrs

from tunefork._errors import UsageError
from tunefork._model.hardware import Hardware, Prepare, Sampler, Timer
from tunefork._plugins.registry import Offer, registry
from tunefork._spelling import instantiate, option_fields, split_spelling


@attrs.frozen
class UserTimer(Timer):
    """The adapter's own timer, such as a Triton autotuner's `do_bench`. It runs in the caller's process."""

    copies: bool = True
    """False times on the caller's own arguments, unchecked."""

    def for_hardware(self, hardware: type[Hardware]) -> Timer:
        if "user" not in hardware.timers:
            raise UsageError(f"timer user needs a GPU: here, choose from {', '.join(hardware.timers)}")
        return self

    def sampler(self, hardware: Hardware, prepare: Prepare) -> Sampler:
        raise TypeError("the timer user does not run in a worker")


def pick_timer(spelling: str | None, hardware: type[Hardware]) -> tuple[str, Timer]:
    """The spelling that trials carry, with every option in it, and the timer. None picks the hardware's default."""
    name, options = split_spelling(spelling or hardware.timers[0])
    name, offer = _find(name)
    timer: Timer = instantiate(offer.value, f"timer {name}", options).for_hardware(hardware)
    pairs = [f"{key}={_spelled(getattr(timer, field.name))}" for key, field in option_fields(type(timer)).items()]
    return f"{name}:{','.join(pairs)}" if pairs else name, timer


def _find(name: str) -> tuple[str, Offer]:
    """The offer of a timer, and its shortest name, so that trials name one timer in one way."""
    plugins = registry()
    offers = plugins.offers("timer")
    is_offered = any(name in (offer.name, offer.full_name) for offer in offers.values())
    if not is_offered and not any(plugin.error for plugin in plugins.plugins):
        # The registry would list them by alphabet. A plugin's own order has the most useful first.
        raise UsageError(f"unknown timer {name!r}: choose from {', '.join(offers) or 'none'}")
    found = plugins.find("timer", name)
    return next(shortest for shortest, offer in offers.items() if offer is found), found


def _spelled(value: object) -> str:
    """An option's value, in quotes if it holds a comma."""
    text = str(value)
    return f'"{text}"' if "," in text else text
