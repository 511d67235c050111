"""Asks all plugins of a kind at once: to pick the device, the provider and the adapter by priority."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from .._errors import TuneforkError, UsageError, describe, log
from .._model.contracts import Provider
from .._model.device import Device
from .._model.problem import Adapter
from .registry import installed

T = TypeVar("T")
A = TypeVar("A")


def pick_device(place: str | None, named: Provider | None) -> Device:
    """The device at `place`. With no place, the best one there is that the named provider supports."""
    try:
        if named is not None and (device := named.find_device(place)) is not None:
            return device
    except TuneforkError:
        raise
    except Exception as error:
        raise TuneforkError(f"provider {type(named).__name__} cannot find its device: {describe(error)}") from error
    providers = installed(Provider)
    found = _answers("provider", providers, lambda provider: _local_device(provider, place))
    if not found:
        kind, _, index = (place or "cpu").partition(":")
        return Device(kind, index=int(index or 0))

    def merit(name: str) -> tuple[bool, bool, int]:
        device = found[name]
        supported = named is not None and named.priority(device) is not None
        return supported, device.kind != "cpu", providers[name].priority(device) or 0

    return found[max(found, key=merit)]


def _local_device(provider: Provider, place: str | None) -> Device | None:
    """A device that does not hold the arguments, such as another host's, is used only when its provider is named."""
    device = provider.find_device(place)
    return device if device is not None and provider.place_for(device) == device.place else None


def pick_provider(device: Device) -> tuple[str, Provider]:
    providers = installed(Provider)
    priorities = _answers("provider", providers, lambda provider: provider.priority(device))
    if not priorities:
        raise UsageError(f"no provider supports {device.place}: install one, or name one of {', '.join(providers)}")
    name = max(priorities, key=priorities.__getitem__)
    return name, providers[name]


def pick_adapter(fn: Any) -> Adapter:
    """The adapter that claims `fn`. One that knows its kind but cannot take it says why with a `UsageError`."""
    adapters = installed(Adapter)
    priorities = _answers("adapter", adapters, lambda adapter: adapter.priority(fn), refusal=UsageError)
    if not priorities:
        raise UsageError(f"cannot tune a {type(fn).__name__}: give a function, a Triton kernel or a tunefork.Kernel")
    return adapters[max(priorities, key=priorities.__getitem__)]


def _answers(
    kind: str, plugins: Mapping[str, T], question: Callable[[T], A | None], refusal: type[Exception] | tuple[()] = ()
) -> dict[str, A]:
    """What each plugin answers, if anything. One that raises is passed over, unless it raises `refusal`."""
    answers = {}
    for name, plugin in plugins.items():
        try:
            if (answer := question(plugin)) is not None:
                answers[name] = answer
        except refusal:
            raise
        except Exception as error:
            log.warning("%s %s failed, and was passed over: %s", kind, name, describe(error))
    return answers


def why_untunable(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """The first reason that an adapter has, or None. Ask it while the caller's thread still has its own modes."""
    values = [*args, *kwargs.values()]
    return next(filter(None, (adapter.why_untunable(values) for adapter in installed(Adapter).values())), None)
