"""The two functions that run beside the candidates, on copies: the reference, and the peer.

A Python function's reference has a worker of its own. Others run in the caller's process, with copies of their globals.
"""

from __future__ import annotations

import contextvars
import functools
import inspect
import statistics
import time
from collections.abc import Callable
from typing import Any

from tunefork._errors import TuneforkError, Unrepeatable, UsageError
from tunefork._model.hardware import Timer
from tunefork._model.problem import Problem

from ..arguments.arena import Arena
from ..arguments.copies import Copies
from ..arguments.packed_call import PackedCall, unpack
from ..arguments.randomness import Randomness, seed_all
from ..arguments.returned import unpack_outputs
from ..checks.outputs import call_and_watch
from ..failure import Failure
from .timing_worker import TimingWorker

_PEER_S, _MAX_PEER_SAMPLES = 0.05, 30
# A reference may be far slower than a candidate, so `timeout` does not hold for it.
_REFERENCE_S = 24 * 3600.0


def run_reference(
    problem: Problem, packed_call: PackedCall, arena: Arena, timing_worker: TimingWorker | None
) -> dict[str, Any]:
    """What the reference wrote and returned, by name. With no `timing_worker` it runs in this process."""
    poisoned, arena.copies.poisoned = arena.copies.poisoned, set()  # It would pass for something that it wrote.
    try:
        if timing_worker is not None:
            return _refer_in_worker(problem, packed_call, arena, timing_worker)
        return contextvars.copy_context().run(_refer_here, problem, packed_call, arena)
    except Unrepeatable:
        raise
    except Exception as error:
        failure = error if isinstance(error, Failure) else Failure.of("launch_error", error)
        cause = " ".join(failure.message.split())
        if isinstance(error, TypeError) or cause.startswith("TypeError"):
            given = ", ".join(packed_call.names)
            raise UsageError(f"the reference failed on the arguments of {problem.name} ({given}): {cause}") from error
        raise TuneforkError(f"the reference failed: {cause}") from error
    finally:
        arena.copies.poisoned = poisoned


def _refer_in_worker(
    problem: Problem, packed_call: PackedCall, arena: Arena, timing_worker: TimingWorker
) -> dict[str, Any]:
    assert problem.reference is not None
    keywords = list(_accepted(problem.reference, dict(problem.kwargs)))
    timing_worker.ready()
    arena.copies.restore()
    arena.synchronize()
    values = timing_worker.call(
        "refer", packed_call.pack(problem.reference), keywords, timeout_s=_REFERENCE_S, watch=None
    )
    with arena.current() as hardware:
        returned = unpack_outputs(values, packed_call.kept, hardware)
    timing_worker.close(0)  # Candidates get a new worker, whose globals hold nothing that the reference has left.
    arena.copies.overrun()  # No candidate is to blame for what it did to the guards.
    return {**arena.copies.written()[0], **returned}


def _refer_here(problem: Problem, packed_call: PackedCall, arena: Arena) -> dict[str, Any]:
    copies = arena.copies.private()
    call, arguments = _copy_call(problem.reference, packed_call, copies)
    with Randomness().apart(), arena.current():
        seed_all(problem.seed, problem.device)
        values, _ = call_and_watch(call, packed_call.names, arguments)
    return {**copies.written()[0], **values}


def _copy_call(fn: Any, packed_call: PackedCall, copies: Copies) -> tuple[Callable[[], Any], list[Any]]:
    """A copy of `fn`, bound to copies of the arguments, and all of those."""
    own = packed_call.with_function(fn)
    if own.refusal and not packed_call.refusal:
        raise Unrepeatable(f"the reference of {own.refusal}")
    table = own.for_trials_here(copies.view)
    args, kwargs = unpack(own.call, copies.view, table)
    call = functools.partial(unpack(own.fn, copies.view, table), *args, **_accepted(fn, kwargs))
    return call, [*args, *kwargs.values()]


def time_peer(peer: Callable[..., Any], packed_call: PackedCall, arena: Arena, timer: Timer) -> float:
    """As candidates are timed: on the same memory, with the same resets."""
    return contextvars.copy_context().run(_time_here, peer, packed_call, arena, timer)


def _time_here(peer: Callable[..., Any], packed_call: PackedCall, arena: Arena, timer: Timer) -> float:
    copies = arena.copies
    copies.restore()
    call, _ = _copy_call(peer, packed_call, copies)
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
