"""What `tunefork.choose` returns."""

import inspect
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import attrs

import tunefork
from tunefork import Result, Space, Trial, TuneforkError, TuningError, UsageError

from .groups import batches, read_groups


class Chooser:
    def __init__(
        self,
        implementations: Mapping[str, Callable[..., Any]],
        key: Sequence[str] | Callable[..., Hashable] | None,
        groups: Sequence[tuple[Any, Any]],
        settings: Mapping[str, Any],
    ) -> None:
        self._implementations, self._settings = implementations, settings
        self._groups = read_groups(groups, list(implementations))
        self._key = key if key is None or callable(key) else _NamedKey(next(iter(implementations.values())), key)
        self._winners: dict[Hashable, str] = {}
        self._lock = threading.RLock()
        self.results: dict[Hashable, Result] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        key = (_traits(args), _traits(kwargs)) if self._key is None else self._key(*args, **kwargs)
        if key not in self._winners:
            with self._lock:
                if key not in self._winners:
                    self.results[key] = self._tune(args, kwargs)
                    self._winners[key] = self.results[key].best.config["implementation"]
        return self._implementations[self._winners[key]](*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        """It travels to a worker when a candidate calls it. The choices go along, and the handlers do not."""
        settings = {name: value for name, value in self._settings.items() if name != "handlers"}
        return {**vars(self), "_lock": None, "results": {}, "_settings": settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def _tune(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Result:
        def evaluate(priority: Any) -> int:
            return int(priority(*args, **kwargs) if callable(priority) else priority)

        failed: tuple[Trial, ...] = ()
        result = None
        for batch in batches(list(self._implementations), self._groups, evaluate):
            fn = _Dispatch({name: self._implementations[name] for name in batch})
            try:
                result = tunefork.tune(
                    fn, args, kwargs, space=Space.of({"implementation": n} for n in batch), **self._settings
                )
            except TuningError as error:
                result, failed = error.result, failed + error.trials
                continue
            usable = [trial.config["implementation"] for trial in result.ranked]
            if len(usable) > 1 and result.left_out and (result.checked is None or "return" in result.left_out):
                raise TuneforkError(
                    f"{' and '.join(usable)} give different results, and no majority says which is right: "
                    "give reference=, or loosen check="
                )
            return attrs.evolve(result, trials=failed + result.trials)
        if result is None:
            raise UsageError("every implementation has a negative priority for these arguments")
        raise TuningError(attrs.evolve(result, trials=failed))


class _Dispatch:
    def __init__(self, implementations: Mapping[str, Callable[..., Any]]) -> None:
        self._implementations = implementations
        self.__name__ = " or ".join(implementations)
        # So that arguments are called by the names that the first implementation gives them.
        self.__wrapped__ = next(iter(implementations.values()))

    def __call__(self, /, *args: Any, implementation: str, **kwargs: Any) -> Any:
        return self._implementations[implementation](*args, **kwargs)


class _NamedKey:
    """The named arguments in full, and of the other tensors only the dtype and device."""

    def __init__(self, fn: Callable[..., Any], names: Sequence[str]) -> None:
        self._names = [names] if isinstance(names, str) else list(names)
        try:
            self._signature = inspect.signature(fn)
        except ValueError:
            raise UsageError(f"{fn!r} does not name its parameters: give key= as a function") from None
        if unknown := [name for name in self._names if name not in self._signature.parameters]:
            raise UsageError(
                f"key names {unknown[0]!r}, but the parameters are {', '.join(self._signature.parameters)}"
            )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Hashable:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        values = bound.arguments
        named = (values[name] if isinstance(values[name], float) else _traits(values[name]) for name in self._names)
        kinds = ((v.dtype, getattr(v, "device", None)) for v in values.values() if hasattr(v, "dtype"))
        return (*named, *kinds)


def _traits(value: Any) -> Any:
    """What of a value can decide which implementation is fastest."""
    if hasattr(value, "dtype") and getattr(value, "shape", None) is not None and not isinstance(value, type):
        dense = str(getattr(value, "layout", "")) == "torch.strided"
        strides = value.stride() if dense else getattr(value, "strides", None)
        return tuple(value.shape), strides, value.dtype, getattr(value, "device", None)
    if isinstance(value, tuple) or (isinstance(value, list) and any(hasattr(item, "dtype") for item in value[:1])):
        return tuple(map(_traits, value))
    if isinstance(value, Mapping):
        return frozenset((name, _traits(item)) for name, item in value.items())
    if isinstance(value, list | set | bytes | bytearray):
        return type(value), len(value)
    return value if isinstance(value, int | str | None) or type(value).__name__ in ("dtype", "device") else type(value)
