import os
import sys
import threading
import time

import attrs

from tunefork import Config, Handler, Result, Trial
from tunefork.kit import duration, printable

_REDRAW_S = 0.1


@attrs.define(eq=False)
class Progress(Handler):
    """Shows progress on stderr: one live line on a terminal, and plain lines when piped."""

    every_s: float = attrs.field(
        default=2.0, validator=attrs.validators.gt(0), metadata={"help": "seconds between lines when piped"}
    )
    after_s: float = attrs.field(
        default=0.0, validator=attrs.validators.ge(0), metadata={"help": "seconds of silence at the start"}
    )
    _shown: bool = attrs.field(default=False, init=False)
    _run: Result | None = attrs.field(default=None, init=False)
    _times_us: dict[Config, float | None] = attrs.field(factory=dict, init=False)
    _failed: set[Config] = attrs.field(factory=set, init=False)
    _started: float = attrs.field(default=0.0, init=False)
    _done: threading.Event = attrs.field(factory=threading.Event, init=False)
    _ticker: threading.Thread | None = attrs.field(default=None, init=False)

    def start(self, run: Result) -> None:
        self._run, self._started = run, time.monotonic()
        self._times_us, self._failed, self._done = {}, set(), threading.Event()
        self._shown = False
        if run.reused:  # It is all from the store.
            return
        if not self.after_s:
            self._announce(run)
        # A thread keeps the clock moving while a trial is slow.
        self._ticker = threading.Thread(target=self._tick, args=(run,), name="tunefork-progress", daemon=True)
        self._ticker.start()

    def trial(self, trial: Trial) -> None:
        if trial.status == "rejected":
            return
        self._times_us[trial.config] = trial.time_us
        (self._failed.add if trial.time_us is None else self._failed.discard)(trial.config)

    def finish(self, result: Result) -> None:
        self._done.set()
        if self._ticker is not None:
            self._ticker.join()
        if not self._shown:
            return
        best = (
            f"best {duration(result.best.time_us or 0)} with {result.best.config}" if result.ranked else "none usable"
        )
        _write(f"{self._counts()}, {best}, {result.elapsed_s:.1f} s", "\n")

    def _announce(self, run: Result) -> None:
        self._shown = True
        _write(f"tuning {run.name} on {run.device.name or run.device.kind}, among {run.space_size:,} configs", "\n")

    def _tick(self, run: Result) -> None:
        if self.after_s and not self._done.wait(self.after_s):
            self._announce(run)
        live = self._shown and sys.stderr.isatty()
        while not self._done.wait(_REDRAW_S if live else self.every_s):
            _write(self._status(), "" if live else "\n")

    def _counts(self) -> str:
        limit = f"/{self._run.max_trials}" if self._run and self._run.max_trials else ""
        return f"tried {len(self._times_us)}{limit}, failed {len(self._failed)}"

    def _status(self) -> str:
        best_us = min(filter(None, list(self._times_us.values())), default=None)
        elapsed_s = time.monotonic() - self._started
        clock = f"{elapsed_s:.0f} s so far"
        if self._run and self._run.budget_s:
            left_s = self._run.budget_s - elapsed_s
            clock = f"{left_s:.0f} s left" if left_s > 0 else "finishing"
        elif self._run and len(self._times_us) >= 5:
            remaining = min(self._run.max_trials or self._run.space_size, self._run.space_size) - len(self._times_us)
            if self._run.max_trials or self._run.space_size <= 10_000:
                clock += f", at most about {max(0, remaining) * elapsed_s / len(self._times_us):.0f} s left"
        return f"{self._counts()}, best {duration(best_us) if best_us else 'none yet'}, {clock}"


def _write(text: str, end: str) -> None:
    text = printable(text)
    try:
        if sys.stderr.isatty():
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            text = "\r\x1b[K" + (text if end else text[: width - 1])
        print(text, end=end, file=sys.stderr, flush=True)
    except (OSError, ValueError):  # Nobody is reading any more.
        pass
