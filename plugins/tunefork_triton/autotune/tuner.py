"""Describes the calls of an autotuned kernel, and lists the ways to search for each."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from tunefork import Config, Problem, Space, TuneforkError, TuningError, UsageError
from tunefork.kit import (
    Attempt,
    Call,
    Choice,
    Randomness,
    Tuner,
    budget_of,
    find_addresses,
    is_array,
    strays,
    tensors_in,
)

from .. import configs, last_launches, record, sources
from ..hooks.skipped_writes import LostWrite
from ..internals import autotuner, jit
from ..launches import effort_of, start_launcher
from .detaching import detach, users_hooks
from .unseen import unseen

_IN_PLACE = {"timer": "user:copies=false"}


class KernelTuner(Tuner):
    """The tuner of one autotuned kernel. Its `owner` is Triton's autotuner, whose key, pruners and hooks it follows."""

    def __init__(self, owner: Any, space: Space | None, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self.owner, self.space = owner, space
        self.tie_keeps_default = getattr(owner, "_refuses_ties", False) or settings.get("default") is not None
        self._kernel = autotuner.layers(owner)[-1]
        self.wider: Space | None = None
        """The space of an override, which takes the place of the one that `widen` would make."""
        self.keyed = True
        """False until the first call shows which arguments are integers, if no key was given."""

    def describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any = None) -> Call:
        space, key = self.pruned(self.space, args, kwargs, grid), self.key(args, kwargs)
        named, default = tuple(self.owner.keys), self._default(space)
        return Call(
            fn=self.owner, args=args, kwargs=kwargs, key=key, named=named, space=space, default=default, grid=grid
        )

    def named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        named = {**dict(zip(self.owner.arg_names, args, strict=False)), **kwargs}
        if not self.keyed:
            whole = (
                name for name in self.owner.arg_names if type(named.get(name)).__name__ in ("int", "bool", "SymInt")
            )
            self.owner.keys, self.keyed = list(whole), True
        for name in (name for space in (self.space, self.wider) if space is not None for name in space.arguments):
            # Triton's key has no names, so with one left out, the next would be taken for it.
            if name not in named and name in (defaults := autotuner.defaults(self._kernel)):
                named[name] = defaults[name]
            if name not in self.owner.keys:
                if is_array(named.get(name)):  # Triton's key would hold the very tensor.
                    raise UsageError(f"a kernel's space sees its numbers, and {name} is a tensor: name a size instead")
                self.owner.keys = [*self.owner.keys, name]
        return named

    def key(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Triton's key, with names, and with the dtypes of descriptors too."""
        named, parameters = self.named(args, kwargs), self.owner.arg_names
        key = {name: named[name] for name in self.owner.keys if name in named and name in parameters}
        for name in parameters:
            tensor = value if hasattr(value := named.get(name), "dtype") else getattr(value, "base", None)
            if (dtype := getattr(tensor, "dtype", None)) is not None:
                key[f"{name}.dtype"] = str(dtype).removeprefix("torch.")
        return key

    def pruned(self, space: Space | None, args: Sequence[Any], kwargs: Mapping[str, Any], grid: Any) -> Space:
        if space is not None:
            space = self.space_for(space, self.owner, args, kwargs)
        with self.lock, unseen() if autotuner.has_pruner(self.owner) else contextlib.nullcontext():
            return configs.allowed(self.owner, space, args, {"grid": grid, "warmup": False, **kwargs})

    def to_triton(self, call: Call, config: Config) -> Any:
        """The very object that the user listed, if there is one."""
        given = [each.origin for each in call.space if each == config] if call.space.explicit else []
        given += [each for each in self.owner.configs if self.space is None and each.all_kwargs() == config]
        made = configs.to_triton(config, call.kwargs, configs.common_hook(self.owner.configs))
        return next((each for each in given if hasattr(each, "all_kwargs")), made)

    def usable(self, call: Call, choice: Choice) -> bool:
        config = self.to_triton(call, choice.config)
        if config.pre_hook is not None:  # It may be needed to compile, and may write.
            return True
        kwargs = self.launch_kwargs(call, choice)
        self.await_binary(call.args, kwargs)
        if choice.interim:
            launcher_built = start_launcher(self.owner, call.args, kwargs)
            return autotuner.load_error(self.owner, call.args, kwargs, launcher_built) is None
        return autotuner.load_error(self.owner, call.args, kwargs) is None

    def compile_effort(self, call: Call, choice: Choice) -> float:
        if jit.is_interpreted(self._kernel):
            return 0.0
        with contextlib.suppress(Exception):  # Its launch meets the same error.
            kwargs = autotuner.with_heuristics(self.owner, call.args, self.launch_kwargs(call, choice))
            if jit.holds_binary(self._kernel, call.args, kwargs):
                return 0.0
        # Each stage of a pipeline adds a little.
        return effort_of(self._kernel, choice.config) * (1 + 0.1 * int(choice.config.get("num_stages") or 3))

    def drawing_apart(self) -> contextlib.AbstractContextManager[object]:
        return Randomness().apart()

    def detach(self, call: Call, problem: Problem) -> Callable[[], Call]:
        with unseen():
            return detach(call, self.widest(call), problem)

    def watched(self, call: Call) -> list[object]:
        """The kernel's own code is held to its launch as it is lowered."""
        rules, hooks = (rule for _, rule in autotuner.rules(self.owner)), (hook for _, hook in users_hooks(call))
        pruners = [self.owner.early_config_prune, self.owner.perf_model] if self.widen else []
        return [*rules, *hooks, *pruners]

    def await_binary(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Wait if this launch's compile was begun at the program's first kernel."""
        self.await_launch(self._kernel.fn.__name__, lambda: last_launches.describe(self.owner, args, kwargs))

    def note_binary(self, binary: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Tell the store of a launch with a settled config."""
        if isinstance(digest := getattr(binary, "hash", None), str):
            self.note_launch(self.owner, digest, lambda: last_launches.describe(self.owner, args, kwargs))

    def launch_kwargs(self, call: Call, choice: Choice) -> dict[str, Any]:
        """The keyword arguments that the owner's kernel gets for a choice."""
        derived = choice.derive(call.args, call.kwargs) if choice.derive else {}
        return {**call.kwargs, **self.to_triton(call, choice.config).all_kwargs(), **derived}

    def must_raise(self, error: TuneforkError) -> bool:
        return isinstance(error, LostWrite) or super().must_raise(error)

    def attempts(self, call: Call) -> list[Attempt]:
        """On copies. Then, by why that failed: on copies of whole storages, on copies with no check, or in place."""
        name = self._kernel.fn.__name__
        in_place = f"{name} is tuned in place as Triton does it, and is unchecked"
        unchecked = [
            Attempt(call, {"check": False}, suits=ran_unreliably, warning=f"{name} is unchecked", sticks=True),
            # The store keeps this one apart, so that a restart need not see every config fail again.
            Attempt(call, {**_IN_PLACE, "check": False}, suits=_failed_within_bounds, warning=in_place, sticks=True),
            Attempt(call, _IN_PLACE, suits=_never_ran, warning=in_place),
        ]
        return self.checked_attempts(call) + ([] if self.is_strict else unchecked)

    def checked_attempts(self, call: Call) -> list[Attempt]:
        whole = attrs.evolve(call, whole_storages=True)
        return [
            Attempt(call),
            Attempt(whole, {"retune": True}, suits=lambda errors: strays(errors[0]) and _may_reach_further(call)),
        ]

    def refinement(self, call: Call, choice: Choice) -> Attempt | None:
        """With `widen`, a search of the wider space.

        The given configs' winner is its reference, as new configs that are wrong alike could outvote the given ones.
        After a tie there is no such winner.
        """
        result = choice.result
        is_lone = self.wider is not None and call.space.size == 1 and self.settings.get("reference") is None
        if is_lone and (wider := self._wider(call)) is not None:
            # A lone config has no check, but it is what the program would run.
            return Attempt(attrs.evolve(call, space=wider, default=choice.config, as_written=True))
        budget_s = None if self.wider or self.space else budget_of(self._kernel.fn)
        if result is None or not result.checked or result.tied or budget_s == 0 or (wider := self._wider(call)) is None:
            return None
        settings: dict[str, Any] = {} if budget_s is None else {"budget": budget_s}
        if self.settings.get("reference") is None:
            call = attrs.evolve(call, reference_checked=result.checked)
            settings["reference"] = Winner(self.owner, self.to_triton(call, choice.config), call.grid, choice)
            named = self.named(call.args, call.kwargs)
            if result.left_out and self.settings.get("outputs") is None:
                tensors = (name for name, value in named.items() if hasattr(value, "data_ptr") and value.numel())
                settings["outputs"] = [name for name in tensors if name not in result.left_out]
        return Attempt(attrs.evolve(call, space=wider, default=choice.config), settings)

    def widest(self, call: Call) -> Call:
        if (wider := self._wider(call)) is None:
            return call
        return attrs.evolve(call, space=wider, default=call.default or next(iter(call.space)))

    def own_settings(self) -> Mapping[str, Any]:
        return {"timer": self._own_timer(), "widen": self.wider is not None}

    def _own_timer(self) -> str | None:
        if autotuner.overrides(self.owner, "do_bench"):
            return "user"
        if jit.is_interpreted(self._kernel):
            return "user" if autotuner.has_own_timer(self.owner) else None
        return "graph" if self.owner.use_cuda_graph else None

    def reset_to_zero(self, call: Call) -> None:
        """Triton leaves these zeroed after tuning, so candidates may as well start from that."""
        if not (call.is_repeat or autotuner.is_users(self.owner.pre_hook)):
            named = self.named(call.args, call.kwargs)
            for name in self.owner.reset_to_zero:
                if named.get(name) is not None:
                    named[name].zero_()

    def note_grid(self, call: Call) -> Any:
        if any(find_addresses((call.args, dict(call.kwargs)), sources.makes_pointers(self._kernel))):
            raise TuneforkError("its arguments hold addresses, which would mean nothing in another process")
        return record.note_grid(call)

    def rebuild_grid(self, data: Any) -> Any:
        return record.rebuild_grid(data)

    def _default(self, space: Space) -> Any:
        if (default := self.settings.get("default")) is None:
            return None
        pruned = self.owner.early_config_prune or self.owner.perf_model or (self.space and self.space.arguments)
        config = next(iter(Space.of([default])))
        return config if not pruned or config in space else None

    def _wider(self, call: Call) -> Space | None:
        space = self.wider or (configs.widened(self.owner.configs) if self.widen and self.space is None else None)
        return space and self.pruned(space, call.args, call.kwargs, call.grid)


def _failed_within_bounds(errors: Sequence[TuneforkError]) -> bool:
    return isinstance(errors[0], TuningError) and not any(map(strays, errors))


def ran_unreliably(errors: Sequence[TuneforkError]) -> bool:
    """Whether configs ran on the copies, and only their answers were at fault, as when they vary from run to run."""
    first = errors[0]
    ran = isinstance(first, TuningError) and any(each.status in ("wrong", "unstable") for each in first.trials)
    return ran and _failed_within_bounds(errors)


def _never_ran(errors: Sequence[TuneforkError]) -> bool:
    """Whether no config is to blame, as when there is no room for copies."""
    return not isinstance(errors[0], TuningError)


def _may_reach_further(call: Call) -> bool:
    """Whether an argument is a view of a larger storage, or holds a number that may be an address."""
    values = (*call.args, *call.kwargs.values())
    has_view = any(tensor.untyped_storage().nbytes() > tensor.nbytes for tensor in tensors_in(values))
    return has_view or any(find_addresses(values, makes_pointers=True))


@attrs.frozen(eq=False)
class Winner:
    """Launches a config that has been checked, as the reference for others."""

    tuner: Any
    config: Any
    grid: Any
    choice: Choice

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        values = {
            **kwargs,
            **self.config.all_kwargs(),
            **(self.choice.derive(args, kwargs) if self.choice.derive else {}),
        }
        if self.config.pre_hook is not None:
            self.config.pre_hook({**dict(zip(self.tuner.arg_names, args, strict=False)), **values})
        self.tuner.fn.run(*args, grid=self.grid, warmup=False, **values)
