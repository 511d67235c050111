"""What `tunefork.choose` returns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from tunefork import Space, Trial, TuningError, UsageError
from tunefork.kit import Call, Choice, Unrepeatable, warn_once

from .groups import Group, batches, read_groups
from .keys import Keys, KeySpelling
from .recursion import Name, name_of
from .self_tuning import CallTuner, SelfTuning


class Chooser(SelfTuning):
    """Calls the fastest of several implementations. Its one tunable is the implementation's name."""

    def __init__(
        self,
        implementations: Mapping[str, Callable[..., Any]],
        key: KeySpelling,
        groups: Sequence[tuple[Any, Any]],
        settings: Mapping[str, Any],
    ) -> None:
        self.implementations = implementations
        super().__init__((key, groups), settings)

    def _make_tuner(self) -> CallTuner:
        implementations, (key, groups) = self.implementations, self._recipe
        keys = Keys(next(iter(implementations.values())), key)
        return _GroupTuner(implementations, keys, read_groups(groups, list(implementations)), self._settings)

    def _bind(self, values: Mapping[str, Any]) -> tuple[Callable[..., Any], Mapping[str, Any]]:
        return self.implementations[values["implementation"]], {}

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels to a worker when a candidate calls it."""
        return self._copy({"implementations": self.implementations})


class _GroupTuner(CallTuner):
    """Searches one batch of implementations after another, until one has a winner."""

    tie_keeps_default = True

    def __init__(
        self, implementations: Mapping[str, Any], keys: Keys, groups: Sequence[Group], settings: Mapping[str, Any]
    ) -> None:
        super().__init__(settings)
        self._names, self.keys, self._groups = list(implementations), keys, groups
        self.fn = _Dispatch(implementations)
        self.name = self.fn.name

    def describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any = None) -> Call:
        names = [name for batch in self._batches(args, kwargs) for name in batch]
        if not names:
            raise UsageError("every implementation has a negative priority for these arguments")
        key = self.keys.named(args, kwargs)
        return Call(fn=self.fn, args=args, kwargs=kwargs, key=key, named=self.keys.names, space=_space(names))

    def describe_blindly(self) -> Call:
        """A priority that depends on the arguments may mean "never", so it ranks below all the others."""
        ranked = batches(self._names, self._groups, _blind_rank)
        names = [name for batch in ranked for name in batch]
        return Call(fn=self.fn, args=(), kwargs={}, key={}, space=_space(names))

    def guard(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        batches(self._names, self._groups, lambda rank: -1 if callable(rank) and rank(*args, **kwargs) < 0 else 0)

    def search(self, call: Call) -> Choice:
        failed: tuple[Trial, ...] = ()
        last_resort: Choice | None = None
        ranked = self._batches(call.args, call.kwargs)
        for batch in sorted(ranked, key=lambda names: all(self.is_refuted(call, each) for each in _space(names))):
            is_whole = len(batch) == call.space.size
            try:
                choice = self.search_with(call if is_whole else attrs.evolve(call, space=_space(batch)))
            except TuningError as error:
                last, failed = error.result, failed + error.trials
                continue
            except Unrepeatable as error:
                if self.must_raise(error):
                    raise
                warn_once(f"{self.fn.__name__} runs untuned: {error}")
                return self.fallback(call)
            result = choice.result
            assert result is not None
            choice = attrs.evolve(choice, result=attrs.evolve(result, trials=failed + result.trials))
            if not self.is_refuted(call, choice.config):
                return choice
            last_resort = last_resort or choice
        if last_resort is None:
            raise TuningError(attrs.evolve(last, trials=failed))
        return last_resort

    def _batches(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[list[str]]:
        return batches(self._names, self._groups, lambda rank: int(rank(*args, **kwargs) if callable(rank) else rank))


def _blind_rank(priority: int | Callable[..., int]) -> int:
    """A priority, when the arguments cannot be read. Fixed ones move up by one, to make room for the functions."""
    if callable(priority):
        return 0
    return priority + 1 if priority >= 0 else priority


def _space(names: Sequence[str]) -> Space:
    return Space.of({"implementation": name} for name in names)


def searched_name(fn: Any) -> Name:
    """The name by which a tuned function knows that `fn` is its own code."""
    return fn.name if isinstance(fn, _Dispatch) else name_of(fn)


class _Dispatch:
    """The implementations as one function, for a search. Its name is part of the key of what is stored."""

    def __init__(self, implementations: Mapping[str, Callable[..., Any]]) -> None:
        self._implementations = implementations
        self.name = name_of(*implementations.values())
        self.__name__ = " or ".join(implementations)
        # So that arguments are called by the names that the first implementation gives them.
        self.__wrapped__ = next(iter(implementations.values()))

    def __tunefork_identity__(self) -> object:
        return self._implementations

    def __call__(self, /, *args: Any, implementation: str, **kwargs: Any) -> Any:
        return self._implementations[implementation](*args, **kwargs)
