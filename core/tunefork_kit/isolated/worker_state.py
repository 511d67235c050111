"""What the caller knows of the timing worker's state. All of it lapses when the worker is replaced."""

from __future__ import annotations

from collections.abc import Callable

from tunefork._model.config import Config


class WorkerState:
    """Facts about the present timing worker. A `Launcher` makes one, and keeps it for the run.

    Each fact is kept with the generation of the worker that it is true of, so a new worker starts with none.

    Memory is *clean* when the worker can, by itself, put the arena back as every run must find it: it has saved the
    blocks that configs write, and nothing has touched any other. Only then may the caller skip its own restore. To
    take dirty memory for clean would time or judge one config on what another left. So call `mark_dirty` *before*
    anything that may write to the arena, and `mark_clean` only after it has ended well.
    """

    def __init__(self, generation: Callable[[], int]) -> None:
        self._generation = generation
        self._clean_in: int | None = None
        self._loaded_in: dict[Config, int] = {}
        self._warm_in: dict[Config, int] = {}

    def is_clean(self) -> bool:
        return self._clean_in == self._generation()

    def mark_clean(self) -> None:
        self._clean_in = self._generation()

    def mark_dirty(self) -> None:
        self._clean_in = None

    def is_loaded(self, config: Config) -> bool:
        """Whether the worker holds the config's binary."""
        return self._loaded_in.get(config) == self._generation()

    def mark_loaded(self, config: Config) -> None:
        self._loaded_in[config] = self._generation()

    def is_warm(self, config: Config) -> bool:
        """Whether the worker has run the config, so that the costs of a first run are behind it."""
        return self._warm_in.get(config) == self._generation()

    def mark_warm(self, config: Config) -> None:
        self._warm_in[config] = self._generation()
