"""What a device needs so that arguments which are too large to copy can be tuned on."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from tunefork._model.hardware import Hardware


class LendingHardware(Hardware):
    """A `Hardware` that can show a worker the program's own memory. What it maps lasts until `release`."""

    @abstractmethod
    def lend(self, address: int, size: int) -> Any | None:
        """What another process passes to `borrow` to see that memory. None if it cannot be shared."""

    @abstractmethod
    def borrow(self, handle: Any) -> int:
        """The address here of lent memory. An overrun of another allocation must not reach it."""
