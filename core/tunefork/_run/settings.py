"""The settings of a run, and the functions that read and validate them."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

from .._errors import UsageError, warn_once
from .._model.contracts import Handler, Heuristic, Provider, Strategy
from .._model.kernel import Check
from .._plugins import defaults
from .._plugins.registry import lookup
from .._spelling import duration_s, parse_pairs, read_value, whole_number
from .environment import read_explain, read_store


def read_shape(shape: Mapping[str, int] | str) -> dict[str, int]:
    if isinstance(shape, str):
        shape = {name: read_value(text) for name, text in parse_pairs(shape).items()}
    if not isinstance(shape, Mapping):
        raise UsageError(f"a shape names its sizes, as in M=512,N=4096, not {shape!r}")
    return {name: whole_number(f"the size {name}", size, 1) for name, size in shape.items()}


def read_check(check: Check | str) -> Check:
    if isinstance(check, str):
        if check.lower() in ("on", "off", "true", "false"):
            return check.lower() in ("on", "true")
        if check.lower() == "bits":
            return "bits"
        if "=" in check:
            check = {key: read_value(text) for key, text in parse_pairs(check).items()}
    if isinstance(check, Mapping):
        for key, value in check.items():
            if key not in ("rtol", "atol") or not isinstance(value, numbers.Real) or not float(value) >= 0:
                raise UsageError(f"check takes rtol and atol, each a number of at least 0, not {key}={value!r}")
        return dict(check) or True
    if isinstance(check, bool) or callable(check):
        return check
    raise UsageError(f"check must be on, off, bits, limits such as rtol=1e-3,atol=1e-5, or a function, not {check!r}")


def read_pruner(rules: object) -> Mapping[str, Any] | None:
    if not isinstance(rules, Mapping | None):
        raise UsageError('prune_configs_by takes a dict: write prune_configs_by={"early_config_prune": function}')
    for name in (rules or {}).keys() - {"early_config_prune", "perf_model", "top_k"}:
        warn_once(f"prune_configs_by ignores {name!r}: it takes early_config_prune, perf_model and top_k")
    return rules


def read_depends(files: object) -> tuple[Path, ...] | None:
    """Absolute paths, as the program may change its folder."""
    try:
        return None if files is None else tuple(Path(each).expanduser().absolute() for each in as_list(files))
    except TypeError:
        raise UsageError(f"depends takes the paths of files, not {files!r}") from None


def as_list(value: Any) -> list[Any]:
    """A list of the choices in a setting that takes several, or one on its own."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _optional_list(value: Any) -> list[Any] | None:
    return None if value is None else as_list(value)


def _budget(value: float | str | None) -> float | None:
    return None if value is None else duration_s("budget", value)


def _max_trials(value: int | None) -> int | None:
    return None if value is None else whole_number("max_trials", value, 1)


def _timeout(value: float | str) -> float:
    return duration_s("timeout", value)


def _objective(name: object) -> str | None:
    if not isinstance(name, str | None):
        raise UsageError(f"objective must be the name of a metric, not {name!r}")
    return None if name in ("time", "time_us") else name


def _seed(value: int) -> int:
    return whole_number("seed", value, 0)


@attrs.frozen(kw_only=True, eq=False)
class Settings:
    """How to search, as `tune` documents it. Making one validates it, and looks up the store. Times are in seconds."""

    heuristics: list[Any] | None = attrs.field(default=None, converter=_optional_list)
    strategy: str | Strategy = defaults.STRATEGY
    provider: str | Provider | None = None
    handlers: list[Any] = attrs.field(default=(), converter=as_list)
    budget: float | None = attrs.field(default=None, converter=_budget)
    max_trials: int | None = attrs.field(default=None, converter=_max_trials)
    timeout: float = attrs.field(default=60.0, converter=_timeout)
    timer: str | None = None
    objective: str | None = attrs.field(default=None, converter=_objective)
    seed: int = attrs.field(default=0, converter=_seed)
    store: Path | None = attrs.field(default=None, converter=read_store)
    retune: bool = False
    explain: bool = attrs.field(default=None, converter=read_explain)

    def __attrs_post_init__(self) -> None:
        self.search_plugins()
        for handler in self.handlers:
            lookup(Handler, handler)

    def search_plugins(self) -> list[Strategy | Provider | Heuristic | None]:
        """The strategy, and the provider and heuristics that the user named."""
        heuristics = (lookup(Heuristic, each) for each in self.heuristics or ())
        return [lookup(Strategy, self.strategy), self.named_provider(), *heuristics]

    def named_provider(self) -> Provider | None:
        """The provider that the user named, if any."""
        return None if self.provider is None else lookup(Provider, self.provider)
