"""Which stored trials a resumed search measures again."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from .._model.config import Config
from .._model.result import Trial

_LEADERS = 3


class Rematch:
    """The queue of stored configs that a resumed search measures again. Its feed makes it.

    The baseline and the fastest few meet the new configs in the final, and vote with them.
    If one of them now fails, the stored verdicts are in doubt, and all are made again.
    """

    def __init__(self, earlier: Sequence[Trial], objective: str | None) -> None:
        self._untouched = {trial.config: trial for trial in earlier}
        usable = [trial for trial in earlier if trial.status == "ok" and trial.cost(objective) is not None]
        leaders = sorted(usable, key=lambda trial: trial.cost(objective) or 0)[:_LEADERS]
        self._witnesses = {trial.config for trial in (*usable[:1], *leaders)}
        self._queue = deque(trial.config for trial in usable if trial.config in self._witnesses)
        self._running: set[Config] = set()

    @property
    def outstanding(self) -> bool:
        return bool(self._queue or self._running)

    @property
    def reused(self) -> int:
        return len(self._untouched)

    def take(self) -> Config | None:
        if not self._queue:
            return None
        self._running.add(self._queue[0])
        return self._queue.popleft()

    def report(self, trial: Trial) -> None:
        self._running.discard(trial.config)
        self._untouched.pop(trial.config, None)
        if trial.config in self._witnesses and trial.time_us is None:
            doubted = (config for config, old in self._untouched.items() if old.status in ("ok", "duplicate", "wrong"))
            self._queue.extend(config for config in doubted if config not in self._witnesses)
            self._witnesses = set()
