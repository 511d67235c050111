"""Decides which config a plain launch gets, and remembers that. In any doubt, it is the launch as written."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import attrs

from tunefork import TuneforkError
from tunefork.kit import Call, Choice, boundary, is_capturing, sizes_of, warn_once

from .tuner import LaunchTuner
from .written import Written

_MAX_REMEMBERED = 100_000


@attrs.frozen(kw_only=True)
class Decision:
    """What to launch, and for which other launches with the same key and specialisation that holds too."""

    config: Mapping[str, Any] = attrs.Factory(dict)
    """It is empty for the launch as written."""
    by_shapes: bool = False
    """Whether only for those whose sizes are alike."""
    holds_while: Callable[[], bool] | None = None
    """If it is set, only while this gives True."""


_AS_WRITTEN = Decision()
_JUST_ONCE = Decision(holds_while=lambda: False)


class Choices:
    """The choices for one kernel's launches. A key has a first one, and a winner has one for each kind of call."""

    def __init__(self, tuner: LaunchTuner, on_change: Callable[[], None]) -> None:
        self._tuner, self._on_change = tuner, on_change
        self._known: dict[tuple[Hashable, Hashable], Choice] = {}
        """By key and `_likeness`, which is None for the first."""
        self._obstacles: set[str] = set()

    def decide(self, written: Written) -> Decision:
        leeway = written.leeway
        if leeway.obstacle is not None:
            if leeway.obstacle not in self._obstacles:
                self._obstacles.add(leeway.obstacle)
                self._tuner.report_left_alone(self._tuner.owner, leeway.obstacle)
            return _AS_WRITTEN
        if not math.prod(written.finished_grid):
            return _AS_WRITTEN if leeway.counts_programs else _JUST_ONCE
        key = (leeway, *written.key().items())
        first = choice = self._choice(written, key, None)
        if is_winner := first.config != leeway.default and not (first.interim or first.provisional):
            choice = self._choice(written, key, _likeness(written, first))
        by_shapes = is_winner and bool(first.per_size or written.replaced_by({**choice.config, **first.config}))
        if choice.interim:
            if self._tuner.before_interim():
                return self.decide(written)
            return Decision(by_shapes=by_shapes, holds_while=functools.partial(self._is_still_interim, choice))
        if choice.provisional:
            return Decision(by_shapes=by_shapes, holds_while=is_capturing) if is_capturing() else _JUST_ONCE
        # Arguments that are aligned otherwise get another binary, which may not fit.
        if choice.config == leeway.default or not self._tuner.usable(self._tuner.call_of(written), choice):
            return Decision(by_shapes=by_shapes)
        return Decision(config=choice.config, by_shapes=by_shapes or bool(written.replaced_by(choice.config)))

    def _choice(self, written: Written, key: Hashable, likeness: Hashable) -> Choice:
        if (known := self._known.get((key, likeness))) is not None and not known.has_lapsed:
            return known
        with self._tuner.deciding(), boundary():
            if (known := self._known.get((key, likeness))) is not None and not known.has_lapsed:
                return known  # Another thread has just decided it.
            choice = self._pick(written, key, must_hold=likeness is not None)
            if not choice.provisional:
                if len(self._known) >= _MAX_REMEMBERED:
                    self._known.clear()
                self._known[key, likeness] = choice
            return choice

    def _pick(self, written: Written, key: Hashable, must_hold: bool) -> Choice:
        tuner, default = self._tuner, written.leeway.default
        call = attrs.evolve(tuner.call_of(written), on_winner=functools.partial(self._hear_of_winner, key))
        try:
            choice = tuner.pick(call)
        except TuneforkError as error:
            if tuner.must_raise(error):
                raise
            warn_once(f"{tuner.owner.base_fn.__name__} runs as written: {error}")
            return Choice(default, "heuristic")
        # A mode that makes no check trusts stored options, but no other arguments. In a capture, the check must wait.
        needs_check = must_hold and not choice.interim and (tuner.searches or written.replaced_by(choice.config))
        if needs_check and not tuner.is_confirmed(call, choice):
            return Choice(default, "heuristic", provisional=choice.provisional or tuner.capturing(call))
        return choice

    def _is_still_interim(self, choice: Choice) -> bool:
        return not (choice.has_lapsed or self._tuner.before_interim())

    def _hear_of_winner(self, key: Hashable, call: Call, choice: Choice) -> Callable[[], None]:
        """A search in the background has ended. Once the interims are forgotten, the next launch finds its outcome."""

        def change() -> None:
            with self._tuner.lock:
                self._known = {at: each for at, each in self._known.items() if not (at[0] == key and each.interim)}
                self._on_change()

        return change


def _likeness(written: Written, winner: Choice) -> Hashable:
    """What calls under one key must share for one check of its winner to hold for them all."""
    values = written.named.values()
    if winner.per_size:
        shapes = sizes_of(tuple(value for value in values if type(value) is not int))
        exact = (shapes, written.finished_grid, *(written.named[name] for name in written.leeway.bounds))
    else:
        exact = ()
    if written.replaced_by(winner.config):
        return exact, _classes((sizes_of(tuple(values)), written.finished_grid))
    # Triton compiles anew when one of these changes.
    return exact, tuple((value == 1, value % 16 == 0) for value in values if type(value) is int)


def _classes(sizes: Any) -> Hashable:
    if isinstance(sizes, tuple):
        return tuple(map(_classes, sizes))
    return ((sizes - 1).bit_length(), sizes & -sizes) if type(sizes) is int else sizes
