"""Finds plugins by entry point, and what they offer by name."""

from __future__ import annotations

import functools
import inspect
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from importlib import metadata
from typing import Any, TypeVar, cast

import attrs
import pluggy

from .._errors import UsageError, describe, log
from .._model.contracts import Handler, Heuristic, KernelSource, Provider, Strategy
from .._model.hardware import Timer
from .._model.problem import Adapter
from .._model.stored import Exporter
from .._spelling import instantiate, split_spelling
from .._system.packages import GROUP
from . import hookspecs

T = TypeVar("T")

_OWN_PACKAGE = "tunefork"
HOOKS = {
    "heuristic": "tunefork_heuristics",
    "strategy": "tunefork_strategies",
    "provider": "tunefork_providers",
    "handler": "tunefork_handlers",
    "adapter": "tunefork_adapters",
    "kernel": "tunefork_kernels",
    "timer": "tunefork_timers",
    "format": "tunefork_exporters",
    "command": "tunefork_commands",
}
_KINDS: Mapping[type, str] = {
    Heuristic: "heuristic",
    Strategy: "strategy",
    Provider: "provider",
    Handler: "handler",
    Adapter: "adapter",
    KernelSource: "kernel",
    Timer: "timer",
    Exporter: "format",
}
_NAME = re.compile(r"\w[\w.-]*")


@attrs.frozen
class Offer:
    """One named thing that a plugin provides."""

    kind: str
    name: str
    plugin: str
    value: Any
    built_in: bool = False
    """Whether it ships with tunefork."""

    @property
    def full_name(self) -> str:
        return f"{self.plugin}/{self.name}"


@attrs.frozen
class Plugin:
    """One entry point as it was loaded: what it offers, or the error that kept it from loading."""

    name: str
    origin: str
    offers: tuple[Offer, ...] = ()
    error: str | None = None


@attrs.frozen
class Registry:
    """All plugins of this process.

    What ships with tunefork keeps its name whatever else is installed, as defaults, other plugins and stored records
    refer to it by that name.
    """

    plugins: tuple[Plugin, ...]

    def offers(self, kind: str) -> dict[str, Offer]:
        """The offers of one kind, under their shortest names: `plugin/name` only where another has taken `name`."""
        found = [offer for plugin in self.plugins for offer in plugin.offers if offer.kind == kind]
        claims = Counter(offer.name for offer in found)

        def shortest(offer: Offer) -> str:
            return offer.name if offer.built_in or claims[offer.name] == 1 else offer.full_name

        return {shortest(offer): offer for offer in found}

    def refuse_shared(self, kind: str, name: str) -> None:
        """Raise `UsageError` if several plugins claim `name`."""
        claimants = [offer.full_name for offer in self.offers(kind).values() if offer.name == name]
        if len(claimants) > 1:
            raise UsageError(f"more than one plugin has a {kind} {name!r}: write {' or '.join(claimants)}")

    def find(self, kind: str, name: str) -> Offer:
        """The offer that has `name` as its shortest or its full name."""
        offers = self.offers(kind)
        for shortest, offer in offers.items():
            if name in (shortest, offer.full_name):
                return offer
        self.refuse_shared(kind, name)
        broken = [plugin for plugin in self.plugins if plugin.error]
        for plugin in broken:
            if plugin.name == name.partition("/")[0]:
                raise UsageError(f"{kind} {name!r} is unavailable: plugin {plugin.name} is broken: {plugin.error}")
        causes = "".join(f"; it may be in the broken plugin {plugin.name} ({plugin.error})" for plugin in broken)
        raise UsageError(f"unknown {kind} {name!r}: choose from {', '.join(sorted(offers)) or 'none'}{causes}")


@functools.cache
def registry() -> Registry:
    """The plugins that are installed. They are loaded once, when they are first needed."""
    return load(metadata.entry_points(group=GROUP))


def load(entry_points: Iterable[metadata.EntryPoint]) -> Registry:
    """Load each plugin on its own. pluggy's loader stops at the first import error and hides a repeated name."""
    points = sorted(entry_points, key=lambda point: (point.name, point.value))
    claims = Counter(point.name for point in points)
    plugins = []
    for point in points:
        package = point.dist.name if point.dist else point.module
        built_in = point.dist is not None and package == _OWN_PACKAGE
        name = point.name if built_in or claims[point.name] == 1 else f"{package}.{point.name}"
        origin = f"{package} {point.dist.version}" if point.dist else package
        try:
            plugins.append(Plugin(name, origin, _read_offers(name, point.load(), built_in)))
        except (Exception, SystemExit) as error:
            plugins.append(Plugin(name, origin, error=describe(error)))
            log.warning("plugin %s is broken, and was skipped: %s", name, describe(error))
    return Registry(tuple(plugins))


def _read_offers(plugin: str, module: object, built_in: bool) -> tuple[Offer, ...]:
    # A manager of its own, as a failed registration leaves some of a plugin's hooks behind.
    manager = pluggy.PluginManager("tunefork")
    manager.add_hookspecs(hookspecs)
    manager.register(module, plugin)
    manager.check_pending()
    if not manager.get_hookcallers(module):
        raise UsageError("it implements no hook; mark each one with @tunefork.hookimpl")
    offers = []
    for kind, hook in HOOKS.items():
        for table in getattr(manager.hook, hook)():
            if not isinstance(table, Mapping):
                raise UsageError(f"{hook} must return a dict by name, not a {type(table).__name__}")
            for name, value in table.items():
                _validate(kind, name, value)
                offers.append(Offer(kind, name, plugin, value, built_in))
    return tuple(offers)


def _validate(kind: str, name: object, value: Any) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(f"the {kind} name {name!r} may hold only letters, digits, '_', '.' and '-'")
    if kind == "command":
        import click

        if not isinstance(value, click.Command):
            raise UsageError(f"command {name} must be a click command")
        return
    base = next(base for base, its_kind in _KINDS.items() if its_kind == kind)
    if not (isinstance(value, type) and issubclass(value, base) and attrs.has(value)):
        raise UsageError(f"{kind} {name} must be an attrs class that derives from tunefork.{base.__name__}")
    if inspect.isabstract(value):
        raise UsageError(f"{kind} {name} must define {', '.join(sorted(value.__abstractmethods__))}")


def lookup(base: type[T], choice: str | T) -> T:
    """A fresh instance of the plugin class that `choice` spells, as in `lookup(Provider, "cuda:workers=4")`.

    An instance of `base` is returned as it is. `base` may be narrower than a kind, such as `kit.BenchProvider`.
    """
    if isinstance(choice, base):
        return choice
    kind = next(kind for root, kind in _KINDS.items() if issubclass(base, root))
    if not isinstance(choice, str):
        raise UsageError(f"a {kind} is given by name or as an instance of tunefork.{base.__name__}, not {choice!r}")
    name, options = split_spelling(choice)
    found = registry().find(kind, name).value
    if not issubclass(found, base):
        raise UsageError(f"{kind} {name} cannot be used here: it is no {base.__name__}")
    return cast(T, instantiate(found, f"{kind} {name}", options))


def installed(base: type[T]) -> dict[str, T]:
    """A fresh instance, by name, of every plugin class of one kind that needs no options."""
    made = {}
    for name, offer in registry().offers(_KINDS[base]).items():
        if any(field.init and field.default is attrs.NOTHING for field in attrs.fields(offer.value)):
            continue
        try:
            made[name] = offer.value()
        except Exception as error:
            log.warning("%s %s could not be made, and was skipped: %s", offer.kind, name, describe(error))
    return made


def label(choice: object) -> str:
    """What results and warnings call something that was given by name or as an instance."""
    return choice if isinstance(choice, str) else type(choice).__name__
