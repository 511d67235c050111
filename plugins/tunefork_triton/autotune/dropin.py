"""What stands in for Triton's `Autotuner.run`, in `tunefork.autotune` and after `install`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from types import MethodType
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner

from tunefork import Space, UsageError
from tunefork.kit import override_of, warn_once

from .. import configs
from ..internals import autotuner
from .driver import DRIVERS, Driver, driver_of
from .unseen import time_as_triton

_ABSENT: Any = object()


def run(self: Any, /, *args: Any, grid: Any = _ABSENT, warmup: Any = _ABSENT, **kwargs: Any) -> Any:
    driver = self.__dict__.get("_tunefork")
    if driver is None or driver.owner is not self:
        driver = driver_of(self)
    if warmup is False and grid is not _ABSENT:
        return driver.launch_cache.launch(grid, *args, **kwargs)
    return driver.launch(args, kwargs, {k: v for k, v in (("grid", grid), ("warmup", warmup)) if v is not _ABSENT})


def with_grid(self: Any, grid: Any) -> Any:
    """`kernel[grid]`. It goes straight to the launch cache, unless someone has put another `run` in the way."""
    state = self.__dict__
    driver = state.get("_tunefork")
    if driver is None or driver.owner is not self or type(self).run is not run or "run" in state or grid is None:
        return triton.KernelInterface.__getitem__(self, grid)
    return MethodType(driver.launch_cache.launch, grid)  # As functools.partial, but quicker.


def bench(self: Any, /, *args: Any, config: Any, **kwargs: Any) -> Any:
    driver = driver_of(self)
    if driver.tuner.mode == "off":
        return autotuner.STOCK_BENCH(self, *args, config=config, **kwargs)
    timing = None if autotuner.STOCK.get() else driver.timing(config, args, dict(kwargs))
    return time_as_triton(self, config, args, kwargs) if timing is None else timing


class Tuned(Autotuner):  # type: ignore[misc]
    """A kernel under `tunefork.autotune`."""

    run, __getitem__, _bench = run, with_grid, bench
    _refuses_ties = True

    @property
    def results(self) -> dict[tuple[Any, ...], Any]:
        """The `Result` behind each key of `cache` that was tuned or stored."""
        return {
            key: choice.result
            for key, (_, choice) in driver_of(self).choices.items()
            if key is not None and choice.result and not choice.interim
        }


def decorate(fn: Any, given: Any, options: Mapping[str, Any], settings: Mapping[str, Any]) -> Tuned:
    space = given if isinstance(given, Space) else None
    # Whoever else reads `configs` compiles them all, so of a space it has one.
    if space is None:
        listed = list(given or ())
    elif space.arguments:  # No config is known to suit every call.
        listed = [{}]
    else:
        listed = [settings.get("default") or (first := configs.first_of(space)).origin or first]
    if not all(isinstance(each, triton.Config | Mapping) for each in listed):
        raise UsageError(f"autotune takes a Space, or a list of triton.Configs or dicts, not {given!r}")
    if space is not None or not isinstance(given, list) or any(isinstance(each, Mapping) for each in listed):
        given = [configs.to_triton(each) if isinstance(each, Mapping) else each for each in listed]
    named = {**options, "key": options["key"] or []}
    tuned = Tuned(fn, fn.arg_names, given, **named)
    for name in (*named["key"], *tuned.reset_to_zero, *tuned.restore_value):
        if name not in inspect.signature(tuned.base_fn).parameters:
            warn_once(f"{tuned.base_fn.__name__} has no parameter {name!r}, so naming it to autotune does nothing")
    driver = tuned._tunefork = Driver(tuned, space, settings)
    driver.tuner.keyed = options["key"] is not None
    follow_override(tuned)
    return tuned


def follow_override(owner: Any) -> None:
    """If `tunefork.override` has a space for an autotuner's kernel, have that searched after its own configs."""
    if (override := override_of(owner.base_fn)) is None or (earlier := driver_of(owner).tuner).wider is override.space:
        return
    target = override.target
    if override.grid is not None:
        raise UsageError(f"{target} has an autotuner, whose grid follows its configs: leave out grid=")
    tunables = override.space.tunables  # Those of a function of the call are not known yet.
    if missing := [name for name in owner.configs[0].kwargs if tunables and name not in tunables]:
        raise UsageError(f"the configs of {target} set {missing[0]}, so its override must set {missing[0]} too")
    if len({config.pre_hook for config in owner.configs}) > 1:
        raise UsageError(f"cannot override {target}: its configs have different hooks")
    if not (isinstance(owner, Tuned) or autotuner.taken_over()):
        if type(owner).run is not autotuner.STOCK_RUN or autotuner.overrides(owner, "_bench"):
            raise UsageError(f"{target} has an autotuner of its own kind: call tunefork.install() to override it")
        owner.run = MethodType(run, owner)
    owner.keys = owner.keys if override.key is None else list(override.key)
    owner.cache.clear()
    owner._tunefork = Driver(owner, earlier.space, {**earlier.settings, **override.settings})
    owner._tunefork.tuner.wider, owner._tunefork.tuner.keyed = override.space, earlier.keyed or override.key is not None


def review() -> None:
    """Have the autotuners that are in use follow the overrides as they are now."""
    for driver in list(DRIVERS):
        if vars(driver.owner).get("_tunefork") is driver:
            follow_override(driver.owner)
