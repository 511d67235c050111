"""The `progress` handler, which shows how far a search has come."""

import contextlib
import sys
import threading
import time

import attrs

from tunefork import Config, Handler, Result, Trial
from tunefork.kit import duration, is_terminal, printable, progress_line

_REDRAW_S = 0.2
_LONGEST_GAP_S = 120.0
# A search of a larger space ends long before it has tried every config, so the size says nothing of the time left.
_LARGEST_COUNTED_SPACE = 10_000
_TRIALS_TO_ESTIMATE = 5
_ERASE_LINE = "\r\x1b[K"


@attrs.define(eq=False)
class Progress(Handler):
    """Shows progress on stderr: a bar on a terminal, and a few plain lines when piped."""

    every_s: float = attrs.field(
        default=2.0,
        validator=attrs.validators.gt(0),
        metadata={"help": "seconds to the first line when piped; each later gap is twice as long"},
    )
    after_s: float = attrs.field(
        default=0.0, validator=attrs.validators.ge(0), metadata={"help": "seconds of silence at the start"}
    )
    _shown: bool = attrs.field(default=False, init=False)
    _max_trials: int | None = attrs.field(default=None, init=False)
    _times_us: dict[Config, float | None] = attrs.field(factory=dict, init=False)
    _failed: set[Config] = attrs.field(factory=set, init=False)
    _started: float = attrs.field(default=0.0, init=False)
    _done: threading.Event = attrs.field(factory=threading.Event, init=False)
    _ticker: threading.Thread | None = attrs.field(default=None, init=False)

    def start(self, run: Result) -> None:
        self._max_trials, self._started = run.max_trials, time.monotonic()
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
        if trial.time_us is None:
            self._failed.add(trial.config)
        else:
            self._failed.discard(trial.config)

    def finish(self, result: Result) -> None:
        self._done.set()
        if self._ticker is not None:
            self._ticker.join()
        if not self._shown:
            return
        best = "none usable"
        if result.ranked:
            best = f"best {duration(result.best.time_us or 0)} with {result.best.config}"
        _print_line(f"{self._counts()}, {best}, {result.elapsed_s:.1f} s")

    def _announce(self, run: Result) -> None:
        self._shown = True
        _print_line(f"tuning {run.name} on {run.device.name or run.device.kind}, among {run.space_size:,} configs")

    def _tick(self, run: Result) -> None:
        if self.after_s:
            if self._done.wait(self.after_s):
                return
            self._announce(run)
        if is_terminal(sys.stderr):
            self._draw_bar(run)
        else:
            self._print_changes(run)

    def _draw_bar(self, run: Result) -> None:
        while not self._done.wait(_REDRAW_S):
            with contextlib.suppress(AttributeError, OSError, ValueError):  # stderr is no longer a terminal.
                line = progress_line(self._share_done(run), f"{self._standing()}, {self._clock(run)}", sys.stderr)
                _write(_ERASE_LINE + line)

    def _print_changes(self, run: Result) -> None:
        """Print a line only if there is news, and ever more seldom, so that a long search leaves a short log."""
        printed, gap_s = None, self.every_s
        wait_s = gap_s
        while not self._done.wait(wait_s):
            standing = self._standing()
            if not self._times_us or standing == printed:
                wait_s = self.every_s
                continue
            _print_line(f"{standing}, {self._clock(run)}")
            printed = standing
            wait_s = gap_s = max(self.every_s, min(2 * gap_s, _LONGEST_GAP_S))

    def _counts(self) -> str:
        limit = f"/{self._max_trials}" if self._max_trials else ""
        return f"tried {len(self._times_us)}{limit}, failed {len(self._failed)}"

    def _standing(self) -> str:
        times_us = list(self._times_us.values())  # A copy, as the search adds to them meanwhile.
        best_us = min(filter(None, times_us), default=None)
        return f"{self._counts()}, best {duration(best_us) if best_us else 'none yet'}"

    def _clock(self, run: Result) -> str:
        elapsed_s = time.monotonic() - self._started
        if run.budget_s:
            left_s = run.budget_s - elapsed_s
            return f"{left_s:.0f} s left" if left_s > 0 else "finishing"
        tried, most = len(self._times_us), _most_trials(run)
        if most is None or tried < _TRIALS_TO_ESTIMATE:
            return f"{elapsed_s:.0f} s so far"
        left_s = max(0, most - tried) * elapsed_s / tried
        return f"{elapsed_s:.0f} s so far, at most about {left_s:.0f} s left"

    def _share_done(self, run: Result) -> float | None:
        """How near the search is to the first limit that it will reach. None if it has no limit in sight."""
        shares = []
        if run.budget_s:
            shares.append((time.monotonic() - self._started) / run.budget_s)
        most = _most_trials(run)
        if most:
            shares.append(len(self._times_us) / most)
        return max(shares, default=None)


def _most_trials(run: Result) -> int | None:
    if run.max_trials:
        return min(run.max_trials, run.space_size)
    return run.space_size if run.space_size <= _LARGEST_COUNTED_SPACE else None


def _print_line(text: str) -> None:
    """Print a line that stays, in place of the bar if there is one."""
    erase = _ERASE_LINE if is_terminal(sys.stderr) else ""
    _write(f"{erase}{printable(text)}\n")


def _write(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # Nobody is reading any more.
        if sys.stderr is not None:
            print(text, end="", file=sys.stderr, flush=True)
