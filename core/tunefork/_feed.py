"""What a provider takes its configs from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

from ._config import Config


class Feed(ABC):
    """A provider's source of configs. The first is `default=`, if there is one.

    A provider that measures one config at a time iterates over it. One that overlaps its work calls `take`. One that
    hands work on to another provider gives that a feed of its own.
    """

    @abstractmethod
    def take(self) -> Config | None:
        """The next config, or None if there is none for now. With no trial pending, None means the end."""

    def __iter__(self) -> Iterator[Config]:
        return iter(self.take, None)

    def derived(self, config: Config) -> Mapping[str, Any]:
        """The keyword arguments that heuristics add to a config that was taken. Pass them on with it."""
        return {}

    def set_width(self, width: int) -> None:  # noqa: B027
        """Tell the strategy how many pending trials keep this provider busy."""

    @property
    def time_left_s(self) -> float | None:
        """What is left of the time budget, if there is one. At 0, drop pending work once a config is usable."""
        return None
