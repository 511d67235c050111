"""Describes the plain launches of a kernel to the core."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from tunefork import Space, TuneforkError
from tunefork.kit import Attempt, Call, Choice, Override, budget_of, warn_once

from ..autotune.tuner import KernelTuner, ran_unreliably
from ..internals import autotuner
from .written import EitherGrid, Reader, Written

# Nobody has asked for this very kernel to be tuned, so a search that finds little must not take long.
_BUDGET_S = 8.0


class LaunchTuner(KernelTuner):
    """The tuner of one kernel's plain launches. Its owner is an autotuner of its own, with no configs and no hooks."""

    def __init__(self, kernel: Any, override: Override | None) -> None:
        super().__init__(autotuner.bare(kernel), None, override.settings if override else _settings_for(kernel))
        self.override, self.reader = override, Reader(kernel, override)

    def describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any = None) -> Call:
        return self.call_of(self.reader.read(args, kwargs, grid, self.widen))

    def call_of(self, written: Written) -> Call:
        leeway, grid = written.leeway, written.finished_grid
        args, kwargs = written.by_keyword()
        replaceable = {name: value for name, value in leeway.default.items() if name in written.named}
        function = self.grid_function(written) if replaceable else None
        return Call(
            fn=self.owner,
            args=args,
            kwargs=kwargs,
            key=written.key(),
            named=(*written.fixed, *leeway.exact),
            space=leeway.space,
            default=leeway.default,
            grid=grid if function is None else EitherGrid(replaceable, grid, function),
            as_written=True,
        )

    def grid_function(self, written: Written) -> Any:
        """What gives the grid for a config that replaces arguments. None if the written grid must do."""
        if self.override is not None and self.override.grid is not None:
            return self.override.grid
        return written.grid if callable(written.grid) else None

    def widest(self, call: Call) -> Call:
        return call

    def own_settings(self) -> Mapping[str, Any]:
        return {} if self.override else {"budget": _BUDGET_S}

    def launch_kwargs(self, call: Call, choice: Choice) -> dict[str, Any]:
        return {**call.kwargs, **({} if choice.config == call.default else choice.config)}

    def attempts(self, call: Call) -> list[Attempt]:
        """Only on copies, and checked. If the launch as written varies by itself, the store is told to keep that."""
        alone = attrs.evolve(call, space=Space.of([call.default]))
        return [*self.checked_attempts(call), Attempt(alone, {"check": False}, suits=ran_unreliably, sticks=True)]

    def refinement(self, call: Call, choice: Choice) -> None:
        """With `widen`, the first search has the tiles already."""

    def after_failure(self, call: Call, error: TuneforkError) -> Choice:
        warn_once(f"{self.owner.base_fn.__name__} runs as written: {error}")
        return self.fixed(call, call.default)


def _settings_for(kernel: Any) -> dict[str, Any]:
    """The configs that `--all` makes up are not the user's, and neither are their faults."""
    if (budget_s := budget_of(kernel.fn)) == 0:  # Its launches are only looked at, for a profile.
        return {"fail_on": False, "mode": "frozen", "store": False, "on_miss": "guess"}
    return {"fail_on": False, "budget": budget_s}
