"""A candidate's fault, on its way to becoming a trial."""

from __future__ import annotations

from tunefork._model.result import Status

_MAX_MESSAGE = 2000
NO_ROOM = (MemoryError, RuntimeError)
"""What a full device raises. PyTorch's error for that is a RuntimeError."""


class Failure(Exception):
    """One config failed. It costs that trial and nothing else."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message if len(message) <= _MAX_MESSAGE else message[:_MAX_MESSAGE] + " [...]"

    def __str__(self) -> str:
        return self.message

    @classmethod
    def of(cls, status: Status, error: BaseException) -> Failure:
        """The failure that `error` amounts to."""
        if isinstance(error, Failure):
            return error
        text = str(error).strip()
        return cls(status, f"{type(error).__name__}: {text}" if text else type(error).__name__)


class Abandoned(Exception):
    """The time budget ran out while a config was running. It gets no trial."""
