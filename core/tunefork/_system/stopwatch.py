"""The contract for timing a call of the program's own while it runs."""

from __future__ import annotations

from abc import ABC, abstractmethod


class Stopwatch(ABC):
    """Times one call at a time on one device. A provider makes it, and it lasts as long as the winner that it times.

    No method may wait for the device. None is called while this thread records a graph.
    """

    @abstractmethod
    def start(self) -> None:
        """Called just before the call, on its thread."""

    @abstractmethod
    def stop(self) -> None:
        """Called just after it, unless it raised."""

    @abstractmethod
    def read_us(self) -> tuple[float, float] | None:
        """The least and the most that the call can have taken on the device. None if it has not ended yet."""
