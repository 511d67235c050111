"""The two functions that run in the caller's process, on copies: the reference, and the peer."""

from __future__ import annotations

import functools
import inspect
import statistics
import time
from collections.abc import Callable
from typing import Any

from tunefork import Problem, TuneforkError, UsageError
from tunefork.kit import Failure
from tunefork_kit.arguments.randomness import Randomness, seed_all

from .arena import Arena
from .parcel import Parcel, unpack
from .services import call_and_watch
from .timers import Timer

_PEER_S, _MAX_PEER_SAMPLES = 0.05, 30


def run_reference(reference: Callable[..., Any], problem: Problem, parcel: Parcel, arena: Arena) -> dict[str, Any]:
    """What it wrote and returned, by name."""
    copies = arena.copies.private()
    args, kwargs = unpack(parcel.call, copies.view, parcel.kept)
    try:
        with Randomness().apart(), arena.current():
            seed_all(problem.seed, problem.device)
            call = functools.partial(reference, *args, **_accepted(reference, kwargs))
            values, _ = call_and_watch(call, parcel.names, [*args, *kwargs.values()])
    except Exception as error:
        cause = " ".join(Failure.of("launch_error", error).message.split())
        if isinstance(error, TypeError):
            given = ", ".join(parcel.names)
            raise UsageError(f"the reference failed on the arguments of {problem.name} ({given}): {cause}") from error
        raise TuneforkError(f"the reference failed: {cause}") from error
    return {**copies.written()[0], **values}


def time_peer(peer: Callable[..., Any], problem: Problem, parcel: Parcel, arena: Arena, timer: Timer) -> float:
    """As candidates are timed: on the same memory, with the same resets."""
    copies = arena.copies
    copies.restore()
    args, kwargs = unpack(parcel.call, copies.view, parcel.kept)
    call = functools.partial(peer, *args, **_accepted(peer, kwargs))
    randomness = Randomness()
    with randomness.apart(), arena.current():
        call()
    resets = [copies.reset_of(block) for block in copies.written()[1]]
    with randomness.apart(timed=True), arena.current() as hardware:

        def prepare() -> Callable[[], Any]:
            for reset in resets:
                hardware.copy(*reset)
            return call

        sampler = timer.sampler(hardware, prepare)
        samples, until = sampler(3), time.monotonic() + _PEER_S
        while len(samples) < _MAX_PEER_SAMPLES and time.monotonic() < until:
            samples += sampler(3)
    return statistics.median(samples)


def _accepted(fn: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments that `fn` names. A kernel's call often has more, such as num_warps or a block size."""
    try:
        parameters = inspect.signature(fn).parameters
    except (TypeError, ValueError):
        return kwargs
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return kwargs
    return {name: value for name, value in kwargs.items() if name in parameters}
