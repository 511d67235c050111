"""Tuning that a call does not wait for: mode `background`, `wait` and `compile_ahead`.

In both, a new key runs at once with an *interim* config while the others compile. In the background, its search then
becomes a job for `_system.slices`. After `compile_ahead`, the key's next call does the search.
"""

from __future__ import annotations

import contextlib
import contextvars
import os
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator

from .._errors import TuneforkError, UsageError, describe, first_line, log, warn_once
from .._model.config import Config
from .._model.contracts import Provider
from .._model.device import Device
from .._model.result import FAULTY
from .._plugins.selection import why_untunable
from .._run.plan import Plan
from .._system.boundary import boundary, in_boundary
from .._system.internals import torch_state
from .._system.slices import slices
from .call import Call, Choice

_BLOCKS: set[object] = set()
"""The open blocks of `compile_ahead`. They hold for all threads, as PyTorch runs a backward pass on one of its own."""
_PROVIDERS: dict[tuple[str, str], tuple[Device, Provider]] = {}
"""For each device that has had a job, who knows whether a graph is being captured on it."""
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


def wait() -> None:
    """Finish all the tuning that mode `background` has pending in this process, and put the winners in place.

    Raises:
        UsageError: This thread is capturing a graph.
        TuneforkError: A search failed in a way that mode `tune` would have raised at the call.
    """
    if slices.is_busy and _is_capturing():
        raise UsageError("wait() cannot be called during graph capture: call it before")
    slices.finish()
    if _ERRORS:
        first, _ERRORS[:] = _ERRORS[0], []
        raise first


def give_slice() -> None:
    """At the edge of a call, let the background work for a moment, if it wants to and if that is safe here."""
    if slices.wanted and not (in_boundary() or _is_capturing() or _is_importing() or why_untunable((), {})):
        slices.offer()


def _is_capturing() -> bool:
    return any(provider.capturing(device) for device, provider in list(_PROVIDERS.values()))


def _is_importing() -> bool:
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


class Search:
    """The job that tunes one call in the background. It is made at the call, and holds none of the program's tensors.

    Args:
        restore: Gives the call again, on copies.
        settle: Does what mode `tune` would do for it.
        must_raise: Whether an error is the user's to hear of.
    """

    def __init__(
        self,
        plan: Plan,
        interim: Choice,
        restore: Callable[[], Call],
        settle: Callable[[Call], Choice],
        must_raise: Callable[[TuneforkError], bool],
    ) -> None:
        self._name, self._device, self._provider = plan.problem.name, plan.problem.device, plan.provider
        self._interim, self._restore, self._settle, self._must_raise = interim.config, restore, settle, must_raise
        self._context, self._torch_state = contextvars.copy_context(), torch_state.carried()
        _PROVIDERS[self._device.kind, self._device.place] = (self._device, self._provider)

    def run(self) -> None:
        with boundary():
            try:
                self._context.run(self._run)
            except Exception as error:
                warn_once(f"{self._name} keeps the config that it was started with, unchecked: {describe(error)}")
                if isinstance(error, TuneforkError) and self._must_raise(error):
                    traceback.clear_frames(error.__traceback__)  # They hold the copies.
                    _ERRORS.append(error)

    def resume(self) -> None:
        self._provider.synchronize(self._device)

    def _run(self) -> None:
        with self._torch_state():
            self.resume()
            call = self._restore()
            choice = self._settle(call)
            self._warn_if_refuted(choice)
            assert call.on_winner is not None
            call.on_winner(call, choice)

    def _warn_if_refuted(self, choice: Choice) -> None:
        for trial in choice.result.trials if choice.result else ():
            if trial.config == self._interim and trial.status in (*FAULTY, "crash"):
                log.warning(
                    "%s ran with %s until now, and that config has proved %s (%s): do not trust its earlier results",
                    *(self._name, trial.config, trial.status, first_line(trial.error or "as stored")),
                )


def _forget() -> None:
    """A forked child, such as a data loader's worker, would never come to the end of a block."""
    for state in (_BLOCKS, _PROVIDERS, _ERRORS):
        state.clear()


os.register_at_fork(after_in_child=_forget)
