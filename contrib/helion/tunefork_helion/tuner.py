"""Describes the calls of one Helion kernel to tunefork, which decides their configs."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import tunefork
from tunefork import Config, Space, TuneforkError, kit

from . import votes
from ._internals import Binding, from_helion, is_constant, listed_configs, other_specialisation
from .space import HelionSpace

_OF_CHECKS = ("check", "outputs", "provider", "timeout")


class HelionTuner(kit.Tuner):
    """The tuner of one kernel. Helion asks it once for each specialisation, and keeps the answer itself.

    If it `is_forced`, it searches Helion's whole space though the kernel lists configs.
    """

    def __init__(self, kernel: Any, settings: Mapping[str, Any], is_forced: bool = False) -> None:
        super().__init__({**judging(kernel.settings), **settings})
        self._kernel, self._is_forced = kernel, is_forced

    def own_settings(self) -> Mapping[str, Any]:
        budget_s = self._kernel.settings.autotune_budget_seconds
        return {"strategy": "helion", **({"budget": budget_s} if budget_s else {})}

    def describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any = None) -> kit.Call:
        kernel = self._kernel
        args = kernel.normalize_args(*args, **kwargs)
        arguments = dict(zip(kernel.signature.parameters, args, strict=True))
        space = space_of(kernel, args, self._is_forced)
        default = self.settings.get("default") or (
            space.default if isinstance(space, HelionSpace) else next(iter(space))
        )
        key = {name: each for name, each in arguments.items() if type(each) is not float or is_constant(kernel, name)}
        return kit.Call(
            fn=kernel,
            args=args,
            kwargs={},
            key={**key, **other_specialisation(kernel, args)},
            space=space,
            default=from_helion(default) if hasattr(default, "config") else default,
        )

    def usable(self, call: kit.Call, choice: kit.Choice) -> bool:
        binding = Binding.of(self._kernel, call.args)
        with contextlib.suppress(Exception):  # Helion has logged why it has no code for the config.
            return binding.objection(choice.config) is None and binding.compile(choice.config) is not None
        return False

    def guess(self, call: kit.Call) -> kit.Choice:
        """With nothing to check it, the default. A tile that is right at one shape may be wrong at the next."""
        best = super().guess(call)
        if best.result is not None or self.is_strict or call.default is None:
            return best
        return self.fixed(call, call.default)

    def drawing_apart(self) -> contextlib.AbstractContextManager[object]:
        return kit.Randomness().apart()

    def doubt(self, call: kit.Call, choice: kit.Choice) -> str | None:
        """Why Helion, which holds every config to its default, might not have let this winner run."""
        if (result := choice.result) is None:
            return None
        if votes.is_tied(result):
            return f"the vote on {', '.join(result.left_out)} is tied"
        if not votes.is_split(result):
            return None
        binding = Binding.of(self._kernel, call.args)
        anchors = [binding.default(), binding.plain()]
        if votes.any_passed(result, anchors):
            return None
        if votes.any_outvoted(result, anchors):
            return "most configs differ from Helion's default"
        if self.searches and self._agree(call, anchors[0], choice.config):
            return None
        return "its configs disagree, and the winner is not known to agree with Helion's default"

    def _agree(self, call: kit.Call, first: Config, second: Config) -> bool:
        """Run two configs against each other. Nothing is stored, as the faster is no winner."""
        settings = {name: self.settings[name] for name in _OF_CHECKS if name in self.settings}
        try:
            result = tunefork.tune(
                self._kernel,
                call.args,
                space=[first, second],
                strategy="exhaustive",
                heuristics=[],
                store=False,
                **settings,
            )
        except TuneforkError:
            return False
        return votes.any_passed(result, [first]) and votes.any_passed(result, [second]) and not votes.is_tied(result)


def space_of(kernel: Any, args: Sequence[Any], is_forced: bool) -> Space:
    """The configs that the kernel lists, or else all that Helion derives for the call."""
    if kernel.configs and not is_forced:
        return Space.of(listed_configs(kernel))
    return HelionSpace(Binding.of(kernel, args))


def judging(settings: Any) -> dict[str, Any]:
    """What a kernel's Helion settings say of right answers, as tunefork's settings."""
    if not settings.autotune_accuracy_check:
        return {"check": False}
    limits = {"rtol": settings.autotune_baseline_rtol, "atol": settings.autotune_baseline_atol}
    limits = {name: value for name, value in limits.items() if value is not None}
    found = {
        "reference": settings.autotune_baseline_fn,
        "check": settings.autotune_baseline_accuracy_check_fn or limits,
    }
    return {name: value for name, value in found.items() if value}
