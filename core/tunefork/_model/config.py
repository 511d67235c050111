"""One point of a space."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, KeysView, Mapping
from typing import Any

from .._errors import UsageError


class Config(Mapping[str, Any]):
    """A value for each tunable: a hashable, read-only mapping that equals a dict of the same items."""

    __slots__ = ("_hash", "_values", "origin")

    def __init__(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        self._values = {**(values or {}), **more}
        self.origin: Any = None
        """The object that it was read from, such as a `triton.Config`. Copies and equal configs do not have it."""
        try:
            self._hash = hash(frozenset(self._values.items()))
        except TypeError as error:
            raise UsageError(f"a config's values must be hashable, so use tuples for lists: {error}") from None

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    # Mapping's own views go through `__getitem__`, which shows in the cost of a trial.
    def keys(self) -> KeysView[str]:
        return self._values.keys()

    def items(self) -> ItemsView[str, Any]:
        return self._values.items()

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self._values == other._values if isinstance(other, Config) else super().__eq__(other)

    def __reduce__(self) -> tuple[Any, ...]:
        # String hashes differ between processes, so the cached hash must not travel.
        return Config, (self._values,)

    def __tunefork_identity__(self) -> object:
        return self._values

    def __repr__(self) -> str:
        return f"Config({self._values!r})"

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self._values.items())


def as_config(value: object) -> Config:
    """Read a mapping, or anything with `all_kwargs()` such as a `triton.Config`."""
    if isinstance(value, Config):
        return value
    values = value.all_kwargs() if hasattr(value, "all_kwargs") else value
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise UsageError(f"a config is a mapping of names to values or a triton.Config, not {values!r}")
    config = Config(values)
    config.origin = None if values is value else value
    return config
