"""What `tunefork.choose` returns."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import attrs

from tunefork import Result, Space, Trial, TuneforkError, TuningError, UsageError
from tunefork.kit import Call, Choice, Tuner

from .autotuned import untraced
from .groups import Group, batches, read_groups
from .keys import Keys, KeySpelling


class Chooser:
    def __init__(
        self,
        implementations: Mapping[str, Callable[..., Any]],
        key: KeySpelling,
        groups: Sequence[tuple[Any, Any]],
        settings: Mapping[str, Any],
    ) -> None:
        self.implementations, self._recipe = implementations, (key, groups)
        self._keys = Keys(next(iter(implementations.values())), key)
        self._tuner = _GroupTuner(implementations, self._keys, read_groups(groups, list(implementations)), settings)
        self._winners: dict[Hashable, str] = {}
        self.results: dict[Hashable, Result] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        name = self._winners.get(self._keys.quick(args, kwargs)) or untraced(self._decide)(args, kwargs)
        return self.implementations[name](*args, **kwargs)

    def _decide(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
        key = self._keys.quick(args, kwargs)
        with self._tuner.lock:
            if key not in self._winners:
                choice = self._tuner.pick(self._tuner.describe(args, kwargs))
                if choice.provisional:
                    return str(choice.config["implementation"])
                if choice.result is not None:
                    self.results[key] = choice.result
                self._winners[key] = choice.config["implementation"]
            return self._winners[key]

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels to a worker when a candidate calls it. The choices go along, and the handlers do not."""
        settings = {name: value for name, value in self._tuner.settings.items() if name != "handlers"}
        return Chooser, (self.implementations, *self._recipe, settings), {"_winners": self._winners}


class _GroupTuner(Tuner):
    def __init__(
        self, implementations: Mapping[str, Any], keys: Keys, groups: Sequence[Group], settings: Mapping[str, Any]
    ) -> None:
        super().__init__(settings)
        self._names, self._keys, self._groups = list(implementations), keys, groups
        self._dispatch = _Dispatch(implementations)

    def describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any = None) -> Call:
        names = [name for batch in self._batches(args, kwargs) for name in batch]
        if not names:
            raise UsageError("every implementation has a negative priority for these arguments")
        key = self._keys.named(args, kwargs)
        return Call(fn=self._dispatch, args=args, kwargs=kwargs, key=key, named=self._keys.names, space=_space(names))

    def search(self, call: Call) -> Choice:
        failed: tuple[Trial, ...] = ()
        for batch in self._batches(call.args, call.kwargs):
            try:
                choice = self.search_with(attrs.evolve(call, space=_space(batch)))
            except TuningError as error:
                last, failed = error.result, failed + error.trials
                continue
            result = choice.result
            assert result is not None
            usable = [trial.config["implementation"] for trial in result.ranked]
            if len(usable) > 1 and result.left_out and (result.checked is None or "return" in result.left_out):
                raise TuneforkError(
                    f"{' and '.join(usable)} give different results, and no majority says which is right: "
                    "give reference=, or loosen check="
                )
            return attrs.evolve(choice, result=attrs.evolve(result, trials=failed + result.trials))
        raise TuningError(attrs.evolve(last, trials=failed))

    def _batches(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[list[str]]:
        return batches(self._names, self._groups, lambda rank: int(rank(*args, **kwargs) if callable(rank) else rank))


def _space(names: Sequence[str]) -> Space:
    return Space.of({"implementation": name} for name in names)


class _Dispatch:
    def __init__(self, implementations: Mapping[str, Callable[..., Any]]) -> None:
        self._implementations = implementations
        self.__name__ = " or ".join(implementations)
        # So that arguments are called by the names that the first implementation gives them.
        self.__wrapped__ = next(iter(implementations.values()))

    def __tunefork_identity__(self) -> object:
        return self._implementations

    def __call__(self, /, *args: Any, implementation: str, **kwargs: Any) -> Any:
        return self._implementations[implementation](*args, **kwargs)
