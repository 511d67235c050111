"""Tuning that a call does not wait for: mode `background`, `wait` and `compile_ahead`.

In both, a new key runs at once with an *interim* config while the others compile. In the background, its search then
becomes a job for `_system.slices`. After `compile_ahead`, the key's next call does the search.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import contextvars
import os
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import attrs

from .._errors import TuneforkError, UsageError, describe, first_line, log, warn_once
from .._model.config import Config
from .._model.contracts import Provider
from .._model.device import Device
from .._model.result import UNSAFE, Trial
from .._plugins.selection import why_untunable
from .._run.plan import Plan
from .._system.boundary import boundary, in_boundary, tuning_span
from .._system.internals import torch_state
from .._system.recomputing import Recomputing
from .._system.slices import Withdrawn, slices
from .call import Call, Choice

# A call waits this long for a worker to compile its interim config. Then it compiles for itself.
_PATIENCE_S = 30.0

_BLOCKS: set[object] = set()
"""The open blocks of `compile_ahead`. They hold for all threads, as PyTorch runs a backward pass on one of its own."""
_PROVIDERS: dict[tuple[str, str], tuple[Device, Provider]] = {}
"""For each device that has had a job, who knows whether a graph is being captured on it."""
_RECOMPUTING = Recomputing()
_DUE: list[Callable[[], None]] = []
"""The changes of config that are waiting for that."""
_ERRORS: list[TuneforkError] = []
"""Those that the next `wait` is to raise."""


@contextlib.contextmanager
def compile_ahead() -> Iterator[None]:
    """In this block, a new key runs at once with a guess, while all the configs that it will try start to compile.

    Run the first step in it. Every launch is real, and nothing is timed or stored. Each key's first call after the
    block is tuned as usual, and finds its binaries ready or under way.
    """
    _BLOCKS.add(token := object())
    try:
        yield
    finally:
        _BLOCKS.discard(token)


def in_block() -> bool:
    return bool(_BLOCKS)


def holds_interims() -> bool:
    """Whether the interim configs of a block are still in force."""
    return bool(_BLOCKS or _RECOMPUTING)


def before_interim() -> bool:
    """Called before each use of an interim config. Returns whether configs have changed, so that it may be none now."""
    if _DUE and not (in_boundary() or _is_capturing()) and _make_due_changes():
        return True
    if (hook := torch_state.unpack_hook()) is not None:
        _RECOMPUTING.add(hook)
    return False


def _make_due_changes() -> bool:
    if _RECOMPUTING:
        return False
    with contextlib.suppress(IndexError):  # Another thread may be at it too.
        while True:
            _DUE.pop(0)()
    return True


def wait() -> None:
    """Finish all the tuning that mode `background` has pending in this process, and put the winners in place.

    Between a checkpointed forward pass and its backward pass, they take over only after that.

    Raises:
        UsageError: This thread is capturing a graph.
        TuneforkError: A search failed in a way that mode `tune` would have raised at the call.
    """
    if (slices.is_busy or _DUE) and _is_capturing():
        raise UsageError("wait() cannot be called during graph capture: call it before")
    with tuning_span():
        slices.finish()
    _make_due_changes()
    if _ERRORS:
        first, _ERRORS[:] = _ERRORS[0], []
        raise first


def give_slice() -> None:
    """At the edge of a call, let the background work for a moment, if it wants to and if that is safe here."""
    if slices.wanted and not (in_boundary() or _is_capturing() or is_importing() or why_untunable((), {})):
        with tuning_span():
            slices.offer()


def await_compile(future: concurrent.futures.Future[Any], may_lend: bool) -> None:
    """Wait for a worker's compile. If the caller `may_lend` the time, earlier keys are searched meanwhile."""
    if may_lend and not _is_capturing():
        slices.offer_until(future, _PATIENCE_S)
    else:
        concurrent.futures.wait([future], _PATIENCE_S)


def _is_capturing() -> bool:
    return any(provider.capturing(device) for device, provider in list(_PROVIDERS.values()))


def is_importing() -> bool:
    """A job may need the module whose lock this thread holds."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in frames)


def quickest_first(
    guesses: Iterable[Choice], effort: Callable[[Choice], float], used: Collection[Config], default: Config | None
) -> Iterator[Choice]:
    """Guesses in the order for an interim config: compiled ones, measured ones and the default, then the simplest.

    A config that won somewhere is worth its compile, and is often in the compiler's cache. Of the others, only those
    that were `used` before can be compiled already.
    """
    favoured: list[Choice] = []
    others: list[Choice] = []
    for guess in guesses:
        is_favoured = guess.origin != "heuristic" or guess.config == default
        if (is_favoured or guess.config in used or not (favoured or others)) and not effort(guess):
            yield guess
        else:
            (favoured if is_favoured else others).append(guess)
    yield from favoured
    yield from sorted(others, key=effort)


@attrs.frozen(kw_only=True)
class Later:
    """What a tuner hands over with a call that is to be tuned later."""

    restore: Callable[[], Call]
    """Gives the call again, on copies."""
    settle: Callable[[Call], Choice]
    """Does what mode `tune` would do for it."""
    is_outdated: Callable[[], bool]
    """Whether the user's functions no longer see what they saw at the call."""
    must_raise: Callable[[TuneforkError], bool]


class Search:
    """The job that tunes one call in the background. It holds none of the program's tensors."""

    def __init__(self, plan: Plan, interim: Choice, later: Later) -> None:
        self._name, self._device, self._provider = plan.problem.name, plan.problem.device, plan.provider
        self._interim, self._later, self._may_be_outdated = interim.config, later, True
        self._context, self._torch_state = contextvars.copy_context(), torch_state.carried()
        _PROVIDERS[self._device.kind, self._device.place] = (self._device, self._provider)

    def run(self) -> None:
        with boundary():
            try:
                self._context.run(self._run)
            except (Exception, SystemExit) as error:
                warn_once(f"{self._name} keeps the config that it was started with, unchecked: {describe(error)}")
                if isinstance(error, TuneforkError) and self._later.must_raise(error):
                    traceback.clear_frames(error.__traceback__)  # They hold the copies.
                    _ERRORS.append(error)

    def resume(self) -> None:
        self._may_be_outdated = True
        with contextlib.suppress(Exception):  # The search meets the same error.
            self._provider.synchronize(self._device)

    def check(self) -> None:
        has_program_run, self._may_be_outdated = self._may_be_outdated, False
        if has_program_run and self._later.is_outdated():
            raise Withdrawn

    def _run(self) -> None:
        with self._torch_state():
            call = self._later.restore()
            try:
                self.check()
                choice = self._later.settle(call)
            except Withdrawn:
                choice = Choice(self._interim, "heuristic", provisional=True)
            is_refuted = self._warn_if_refuted(choice)
            assert call.on_winner is not None
            put_in_place = call.on_winner(call, choice)
        if is_refuted:  # A recomputation with another config does less harm than one more step with a wrong one.
            put_in_place()
        else:
            _DUE.append(put_in_place)
        _make_due_changes()

    def _warn_if_refuted(self, choice: Choice) -> bool:
        """Returns whether the config that has run so far is refuted."""
        for trial in choice.result.trials if choice.result else ():
            if trial.config == self._interim and trial.status in UNSAFE:
                warn_of_refuted(self._name, trial)
                return True
        return False


def warn_of_refuted(name: str, trial: Trial) -> None:
    log.warning(
        "%s ran with %s until now, and that config has proved %s (%s): do not trust its earlier results",
        *(name, trial.config, trial.status, first_line(trial.error or "as stored")),
    )


def _forget() -> None:
    """A forked child, such as a data loader's worker, would never come to the end of a block."""
    for state in (_BLOCKS, _PROVIDERS, _DUE, _ERRORS):
        state.clear()


os.register_at_fork(after_in_child=_forget)
