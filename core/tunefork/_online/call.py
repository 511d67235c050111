"""The records that an adapter and its `Tuner` exchange: a call, the attempts at it, and the choice that results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import attrs

from .._errors import BadSetting, TuneforkError, describe
from .._model.arrays import is_array
from .._model.call_space import taken_by
from .._model.config import Config
from .._model.result import Checked, Result, TuningError
from .._model.space import Space
from .._plugins.selection import pick_adapter
from .._run.describe import named_arguments, parameter_names
from .monitoring.monitor import Monitor

Origin = Literal["tuned", "stored", "nearest", "heuristic"]
"""How a config was chosen: by a search now, by one in the store, by the nearest shape's, or with no measurement."""


@attrs.frozen(kw_only=True, eq=False)
class Call:
    """One call of a self-tuning function, as `Tuner.describe` gives it. It lasts until its config is chosen."""

    fn: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    key: Mapping[str, Any]
    """Named values, before bucketing. A tensor stands for its shape, strides and dtype."""
    space: Space
    """The configs that are allowed for this call."""
    default: Any = None
    grid: Any = None
    whole_storages: bool = False
    """See `Problem`."""
    reference_checked: Checked = "reference"
    """See `Problem`."""
    as_written: bool = False
    """See `Problem`."""
    own_arrays: Mapping[str, Any] = attrs.Factory(dict)
    """See `Problem`."""
    is_repeat: bool = False
    """Whether its key has a config already, and only its sizes are new."""
    is_retune: bool = False
    """Whether its key has a winner already. The call must then not wait for its copies: see `Snapshot`."""
    named: Sequence[str] = ()
    """The arguments that the user named in `key=`. The store keeps their text, and a digest of any other."""
    nested: bool = False
    """Whether another search may be waiting for this call, which therefore must not wait for a lock of the store."""
    on_winner: Callable[[Call, Choice], Callable[[], None]] | None = None
    """Given by an adapter that can change a key's config later, and may therefore get an `interim` choice.

    A search in the background calls it with its copy of the call and its choice. It gives a function that makes the
    change, which is called once that is safe. A `provisional` choice means that the key's next call should ask again.
    """


@attrs.frozen(eq=False)
class Attempt:
    """One way to search for a call's config, such as on copies or in place. `Tuner.attempts` lists them in order."""

    call: Call
    settings: Mapping[str, Any] = attrs.Factory(dict)
    """The settings in which it differs from its tuner."""
    suits: Callable[[Sequence[TuneforkError]], bool] = attrs.field(default=lambda errors: True, kw_only=True)
    """Whether to make it, given the errors of the attempts that were made before it."""
    warning: str | None = attrs.field(default=None, kw_only=True)
    """What the user loses if this attempt decides. It is logged once, with the cause."""
    sticks: bool = attrs.field(default=False, kw_only=True)
    """Whether its stored winner spares a later run the attempts before it, which would be slow to fail again."""


def strays(error: TuneforkError) -> bool:
    """Whether an attempt's configs touched, or waited for, memory beyond their copies. Those may be too small."""
    trials = error.trials if isinstance(error, TuningError) else ()
    return any(each.status in ("crash", "timeout") or "out of bounds" in (each.error or "") for each in trials)


@attrs.frozen(eq=False)
class Choice:
    """The config that a tuner has chosen for a call, and how it came by it. An adapter keeps one for each key."""

    config: Config
    origin: Origin
    result: Result | None = attrs.field(default=None, kw_only=True)
    """The search that it won. A guess has none."""
    derive: Callable[[Sequence[Any], Mapping[str, Any]], Mapping[str, Any]] | None = attrs.field(
        default=None, kw_only=True
    )
    """If heuristics add arguments to the config: gives them for (args, kwargs). Use it for every call."""
    provisional: bool = attrs.field(default=False, kw_only=True)
    """Whether it is for this one call: one with no work, under a tracer, or inside a search. Do not keep it."""
    per_size: bool = attrs.field(default=False, kw_only=True)
    """Whether it holds only for calls with the same `kit.sizes_of`. For any other, ask the tuner again."""
    interim: bool = attrs.field(default=False, kw_only=True)
    """Whether it stands in for a winner that is still to be found. Call `Tuner.before_interim` at each use."""
    holds_while: Callable[[], bool] | None = attrs.field(default=None, kw_only=True)
    """If set: once this gives False, ask the tuner again, with `is_repeat`, and keep the new choice for the key."""
    won_at: str | None = attrs.field(default=None, kw_only=True)
    """If a search on other data may replace it: a digest of the sizes at which it won."""
    monitor: Monitor | None = attrs.field(default=None, kw_only=True)
    """If set, ask it at each use whether it `is_due`. A winner on other data comes with the same monitor."""
    refutes: frozenset[Config] = attrs.field(default=frozenset(), kw_only=True)
    """Earlier winners that this one's search has proved wrong. Let every choice of those configs lapse."""

    def with_derived(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config:
        """The config, with the arguments that heuristics derive for this call."""
        return self.config if self.derive is None else Config({**self.config, **self.derive(args, kwargs)})

    @property
    def has_lapsed(self) -> bool:
        return self.holds_while is not None and not self.holds_while()

    def lapsed(self) -> Choice:
        """The same, but no longer in force, so that the key's next choice takes its place."""
        return attrs.evolve(self, interim=True, holds_while=lambda: False)


def on_data(call: Call, tune_on: Callable[..., Any]) -> Call:
    """The call with the arrays that `tune_on` gives in place of its own. Only their contents may differ."""
    arguments = named_arguments(call.fn, call.args, call.kwargs)
    taken = taken_by(tune_on, arguments)
    if unknown := [name for name in taken if name not in arguments]:
        raise BadSetting(f"tune_on takes {unknown[0]!r}, but the arguments are {', '.join(arguments)}")
    try:
        data = tune_on(**{name: arguments[name] for name in taken})
    except Exception as error:
        raise BadSetting(f"tune_on raised {describe(error)}") from error
    if not isinstance(data, Mapping):
        raise BadSetting(f"tune_on must give a dict of arrays by the argument's name, not a {type(data).__name__}")
    given = {name: _in_place_of(name, arguments.get(name), array) for name, array in data.items()}
    # An array that is passed twice stays one, unless `tune_on` gives one for each name.
    by_id = {id(arguments[name]): array for name, array in given.items()}
    own = {name: value for name, value in arguments.items() if id(value) in by_id}
    new = {name: given.get(name, by_id[id(value)]) for name, value in own.items()}
    names = [*parameter_names(pick_adapter(call.fn).unwrap(call.fn)), *[""] * len(call.args)]
    args = tuple(new.get(name, value) for name, value in zip(names, call.args, strict=False))
    kwargs = {name: new.get(name, value) for name, value in call.kwargs.items()}
    return attrs.evolve(call, args=args, kwargs=kwargs, own_arrays=own)


def _in_place_of(name: str, own: Any, array: Any) -> Any:
    if not is_array(own):
        raise BadSetting(f"tune_on gives {name!r}, which is no array of the call: sizes belong in the key")
    if _layout(array) != _layout(own):
        raise BadSetting(f"tune_on gives {name} as {_layout(array)}, not as {_layout(own)}")
    needs_grad = getattr(own, "requires_grad", False) and not array.requires_grad
    return array.detach().requires_grad_() if needs_grad else array


def _layout(array: Any) -> str:
    if not is_array(array):
        return f"a {type(array).__name__}"
    strides = array.stride() if hasattr(array, "stride") else getattr(array, "strides", None)
    return f"{array.dtype} {tuple(array.shape)} with strides {strides} on {getattr(array, 'device', 'cpu')}"
