"""Times a winner's real calls now and then, and has it tuned again if they are far from the time that it won with."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, count
from time import monotonic
from typing import Any, Protocol

from ..._errors import describe, log, warn_once
from ..._model.result import Result
from ..._plugins.selection import why_untunable
from ..._run.plan import Plan
from ..._store.sizes import Sizes
from ..._system.boundary import in_boundary
from ..._system.internals import torch_state
from ..._system.slices import slices
from ..._system.stopwatch import Stopwatch
from .evidence import Evidence, Side

# The time between a key's samples. It doubles for as long as they show nothing.
GAP_S, MAX_GAP_S = 1.0, 32.0
# The least time between the samples of any two keys, so that their number does not add to the cost.
PACE_S = 0.05
# A key's calls may differ in size. So many in a row are looked at, for one of the size that was tuned.
_LOOKS = 8


class _Pace:
    """When the process may take its next sample."""

    def __init__(self) -> None:
        self.next_at = 0.0


_PACE = _Pace()


class Retuner(Protocol):
    """Hands a real call to the background, and is then bound to tell the monitor how that ended."""

    def __call__(self, describe_call: Callable[[], Any], monitor: Monitor, suspicion: Side) -> bool:
        """False if that cannot be done just now. It raises if it never can."""


class Monitor:
    """Watches the real times of one key's winner. A tuner makes it for a `Choice`, and passes it on to a new winner.

    An adapter asks `is_due` at each call. If so, it calls `begin` before the launch, and `end` after it if `begin` gave
    True. None of them waits for the device or raises.

    Args:
        plan: That of the call which got the winner. Nothing of its arguments is kept.
        won: The search that it won.
        won_at: The exact `Sizes` of that search. Calls of other sizes take other times, and are never sampled.
    """

    def __init__(self, plan: Plan, won: Result, won_at: str, stopwatch: Stopwatch, retune: Retuner) -> None:
        problem = plan.problem
        self._name, self._parameters, self._device = problem.name, problem.parameters, problem.device
        self._provider, self._stopwatch, self._retune = plan.provider, stopwatch, retune
        self._evidence, self._won_at = Evidence(_time_of(won)), won_at
        self.won = won
        self.since = time.time()
        """A record that is newer than this is another process's, or another key's."""
        self.is_retuning = False
        """Whether the job is under way. Every call is then due, so that all are seen."""
        self.is_recomputed = False
        """Whether a call was seen that activation checkpointing may run again, and that must then get its config."""
        self._lock, self._pid = threading.Lock(), os.getpid()
        self._gap_s, self._due_at = GAP_S, monotonic() + GAP_S
        self._has_sample, self._looks = False, 0

    def is_due(self) -> bool:
        """Whether this call is to go through `begin`. It is all that any other call pays."""
        if not self.is_recomputed and torch_state.unpack_hook() is not None:
            self.is_recomputed = True
        now = monotonic()
        return now >= self._due_at and (self.is_retuning or now >= _PACE.next_at)

    def begin(self, args: Sequence[Any], kwargs: Mapping[str, Any], describe_call: Callable[[], Any]) -> bool:
        """Whether the launch that follows is being timed. `describe_call` gives its `Call`, with `on_winner`."""
        if self.is_retuning or not self._lock.acquire(blocking=False):
            return False
        try:
            return self._begin(args, kwargs, describe_call)
        except Exception as error:
            self._give_up(error)
            return False
        finally:
            self._lock.release()

    def end(self) -> None:
        try:
            self._stopwatch.stop()
            self._has_sample = True
        except Exception as error:
            self._give_up(error)

    # How the job ended.

    def dismiss(self) -> None:
        """By itself, the winner takes the time that it won with."""
        self._evidence.dismiss()
        self._go_on()

    def rebase(self, won: Result, won_at: str) -> None:
        """The winner of another search has taken over."""
        self.won, self._won_at, self.since = won, won_at, time.time()
        self._evidence.rebase(_time_of(won))
        self._go_on()

    def close(self) -> None:
        """Sample no more."""
        self._due_at, self.is_retuning = math.inf, False

    def warn(self, cause: object) -> None:
        """Tell the user of a suspicion that cannot be followed up."""
        side = self._evidence.suspicion
        warn_once(f"{self._name} runs much {side} than when it was tuned, and keeps its config: {cause}")

    def _go_on(self) -> None:
        self._gap_s = GAP_S
        self._due_at, self.is_retuning = math.inf if self._evidence.is_closed else monotonic() + GAP_S, False

    def _begin(self, args: Sequence[Any], kwargs: Mapping[str, Any], describe_call: Callable[[], Any]) -> bool:
        if not self.is_due():  # Another thread has just taken this turn.
            return False
        if os.getpid() != self._pid:  # A forked child leaves tuning to its parent.
            self.close()
            return False
        is_fit = self._is_undisturbed(args, kwargs)
        if is_fit and not self._has_tuned_sizes(args, kwargs):
            self._looks += 1
            if self._looks < _LOOKS:
                return False
            is_fit, self._gap_s = False, min(2 * self._gap_s, MAX_GAP_S)
        is_fit = is_fit and self._read()
        now = monotonic()
        self._looks, self._due_at, _PACE.next_at = 0, now + self._gap_s, now + PACE_S
        if not is_fit:
            return False
        if (suspicion := self._evidence.suspicion) is not None:
            self._follow_up(suspicion, describe_call)
            return False
        self._stopwatch.start()
        return True

    def _is_undisturbed(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether the call really runs now, for the program, and with no search that could take a slice inside it."""
        is_tuning = slices.is_busy or in_boundary()
        return not (is_tuning or why_untunable(args, kwargs) or self._provider.capturing(self._device))

    def _has_tuned_sizes(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        names = chain(self._parameters, (f"args[{at}]" for at in count(len(self._parameters))))
        return Sizes.of({**dict(zip(names, args, strict=False)), **kwargs}).exact == self._won_at

    def _read(self) -> bool:
        """Take in the last sample. Returns whether the stopwatch is free."""
        if not self._has_sample:
            return True
        if (bounds_us := self._stopwatch.read_us()) is None:
            return False
        self._has_sample = False
        self._evidence.add(*bounds_us)
        self._gap_s = min(2 * self._gap_s, MAX_GAP_S) if self._evidence.is_calm else GAP_S
        return True

    def _follow_up(self, suspicion: Side, describe_call: Callable[[], Any]) -> None:
        # The job may end before `_retune` returns, in another thread's slice.
        due_at, self._due_at, self.is_retuning = self._due_at, 0.0, True
        is_handed_over = False
        try:
            is_handed_over = self._retune(describe_call, self, suspicion)
        finally:
            if not is_handed_over:
                self._due_at, self.is_retuning = due_at, False

    def _give_up(self, error: Exception) -> None:
        if self._evidence.suspicion is not None:
            self.warn(f"{describe(error)}. To tune it on other data, give tune_on=")
        log.debug("the real times of %s are no longer sampled: %r", self._name, error)
        self.close()


def _time_of(won: Result) -> float:
    assert won.best.time_us is not None
    return won.best.time_us
