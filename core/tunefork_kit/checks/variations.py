"""The other data that configs are judged on: where the call's own proves too little, and for `verify`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import attrs

from ..arguments.dlpack import as_torch
from ..failure import Failure
from . import data
from .compare import as_tensor
from .observer import Candidate, Change, Observer
from .prefilled import Step
from .sensitivity import sensitivity
from .tolerance import roundoff_of, rtol_of

# An answer beyond this comes from inputs outside the kernel's domain, such as a decay that grows.
_TAME = 1e12
_LARGE, _TINY = (64, 8), (2**-10, 2**-5)
_MAX_SIGNED = 2
# At other magnitudes only gross errors count: over this, and over so many times what a rounding of the inputs moves.
_GROSS, _TIMES_THE_MOVE = 0.01, 4
# A tiny answer may be the difference of terms near 1. It then has their absolute error, which in fp32 is up to this.
_NOISE = 4e-6
# A flat buffer may hold weights of very different sizes. None is left over so many times its update.
_TIMES_THE_STEP = 4
# So many configs are asked, as the first ones may be wrong.
_WITNESSES = 4
# The shares of huge values that suit short, middling and long sums.
_SPIKES = (2**-4, 2**-7, 2**-10)


@attrs.frozen
class Variation:
    """Changes to a call's arrays, for one more round of checks."""

    label: str
    """It starts the error of a config that fails."""
    changes: Mapping[str, Change]
    limit: float | None = _TAME
    """The round does not count if the right answer grows beyond this, or gains a NaN. With None, it always counts."""
    allowance: Callable[[Sequence[Candidate]], float] = lambda candidates: 0.0
    """Measures, on the changed arrays, the error that is to pass in any case."""
    moves_answer: bool = True
    """Whether it changes inputs, and not only what outputs held before."""
    negligible: float = 0.0
    """An absolute error that is to pass."""
    only_bits: bool = False
    """Whether the data is so ill-conditioned that no reference applies."""


def redrawn(names: Sequence[str]) -> Iterator[Variation]:
    for recipe in data.redraws():
        yield Variation(f"with random values in {', '.join(names)}", data.changes(names, recipe))


def unanswered(observer: Observer, recipe: data.Recipe, outputs: Collection[str]) -> Iterator[Variation]:
    """Other inputs, whose answer no output holds yet. The `outputs` change too only if there is nothing else."""
    floats = set(data.float_inputs(observer)) - {*data.constant_inputs(observer)}
    floats = {name for name in floats if not data.is_mask(observer, name)}
    if inputs := sorted(floats - {*outputs} or floats):
        yield Variation("on other inputs, as an output held the answer already", data.changes(inputs, recipe))


def unanswered_outputs(observer: Observer, outputs: Collection[str]) -> Iterator[Variation]:
    """The call's own inputs, and outputs that no longer hold their answer. Integers cannot be given other values."""
    floats = [name for name in data.float_arrays(observer) if name in outputs]
    if floats and len(floats) == len(outputs):
        yield Variation(f"with other values in {', '.join(floats)} beforehand", data.changes(floats, data.scaled(0.5)))


def shrunk(observer: Observer, steps: Mapping[str, Step]) -> Iterator[Variation]:
    """Each of these arrays starts as small as the update that it gets, which its own rounding then no longer hides."""
    changes: dict[str, Change] = {}
    for name, step in steps.items():
        changes |= data.changes([name], data.scaled_within(step.size / step.values, _TIMES_THE_STEP * step.size))
    inputs = [name for name in data.float_inputs(observer) if name not in steps and not data.is_mask(observer, name)]
    # Nothing is computed in fp8, so its coarse steps excuse no error.
    inputs = [name for name in inputs if "float8" not in observer.dtypes[name]]
    label = f"with smaller values in {', '.join(steps)}, which show the update"
    # An update may jump, as one by a sign does. Only a move far larger than fp32's rounding is sure to find that.
    allowance = functools.partial(_rounding_error, observer, [*inputs, *steps], least_share=2**-12)
    yield Variation(label, changes, allowance=allowance)


def own_data(observer: Observer) -> Variation | None:
    """The call's own data, if the run is on that which `tune_on` gave."""

    def put_back(own: Any, array: Any) -> None:
        data.distinct(array)[...] = data.distinct(as_torch(own))

    own = {name: array for name, array in observer.problem.own_arrays.items() if name in observer.dtypes}
    changes = {name: functools.partial(put_back, array) for name, array in own.items()}
    return Variation("on the call's own data", changes, limit=None, moves_answer=False) if own else None


def with_a_mask(observer: Observer, names: Sequence[str]) -> Iterator[Variation]:
    """As `redrawn`, but each input in turn that may be a mask or labels for the others keeps to 0 and 1."""
    for name in names if len(data.float_inputs(observer)) > 1 else ():
        if data.is_mask(observer, name):
            changes = {**data.changes(names, next(data.redraws())), **data.changes([name], data.zeros_and_ones)}
            yield Variation(f"with random values in {', '.join(names)}", changes)


def for_bits(observer: Observer) -> Iterator[Variation]:
    """Two orders of summing may give the same bits by chance, and mostly do once they are rounded to a narrow type."""
    if inputs := data.float_inputs(observer):
        yield Variation("on other inputs", data.changes(inputs, data.jittered(0.25)), only_bits=True)
        largest = max(inputs, key=functools.partial(data.count, observer))
        for share in _SPIKES:
            changes = {**data.changes(inputs, data.signs), **data.changes([largest], data.spiky(share))}
            yield Variation("on inputs that cancel", changes, only_bits=True)


def overwritten(observer: Observer, candidates: Sequence[Candidate], zeroed: Collection[str]) -> list[str]:
    """The outputs whose earlier contents must not matter."""
    written = [name for name in data.float_arrays(observer) if name in observer.written and name not in zeroed]
    return [name for name in written if _is_overwritten(observer, candidates, name)]


def dirty(outputs: Sequence[str]) -> Iterator[Variation]:
    """Junk in the outputs, as `torch.empty` may leave there."""
    if outputs:
        label = f"with junk in {', '.join(outputs)} beforehand"
        yield Variation(label, data.changes(outputs, data.junk), moves_answer=False)


def magnitudes(observer: Observer, largest: float, dirtied: Sequence[str] = ()) -> Iterator[list[Variation]]:
    """Large inputs and tiny ones, each as a list of choices. `largest` is the magnitude of the call's own answer.

    The outputs in `dirtied` start with junk. `verify` also gets very negative inputs.
    """
    if not (inputs := [name for name in data.float_inputs(observer) if not data.is_mask(observer, name)]):
        return
    limit, allowance = _largest_storable(observer), functools.partial(_rounding_error, observer, inputs)
    junk = next(dirty(dirtied), None)

    def variation(label: str, names: Sequence[str], recipe: data.Recipe) -> Variation:
        changes = data.changes(names, recipe)
        if junk is not None:
            label, changes = f"{label}, and {junk.label.removeprefix('with ')}", {**junk.changes, **changes}
        return Variation(label, changes, limit, allowance, negligible=min(_NOISE, largest / 1000))

    for factors in (_LARGE, _TINY):
        yield [variation(f"with its inputs times {factor:g}", inputs, data.scaled(factor)) for factor in factors]
    if observer.problem.purpose == "verify":
        for name in [name for name in inputs if data.has_both_signs(observer, name)][:_MAX_SIGNED]:
            yield [variation(f"with {name} far below zero", [name], data.far_below_zero)]


def is_updated_in_place(observer: Observer, candidates: Sequence[Candidate], name: str) -> bool:
    """Whether what a config writes to an array follows from what was there, and not merely as a sum's start does."""
    for candidate in candidates[:2]:
        with contextlib.suppress(Failure):
            (start, end), (other_start, other_end) = (
                _start_and_end(observer, candidate, name, f) for f in (False, True)
            )
            written, moved = (end != start) & end.isfinite() & other_end.isfinite(), other_end - end
            slack = rtol_of(observer.dtypes[name]) * (1 + end.abs())
            if all(bool((written & (each.abs() > slack)).any()) for each in (moved, moved - (other_start - start))):
                # A race moves the answer too.
                again = _start_and_end(observer, candidate, name, False)[1]
                if not bool((written & ((again - end).abs() > slack)).any()):
                    return True
    return False


def _start_and_end(observer: Observer, candidate: Candidate, name: str, flipped: bool) -> tuple[Any, Any]:
    """An array before and after a run that finds random values in it."""
    with observer.altered(data.changes([name], data.fresh(flipped))):
        start = data.widened(as_tensor(observer.original(name))).clone()
        end = observer.observe(candidate).get(name)
        return start, start if end is None else data.widened(as_tensor(end)).clone()


def _is_overwritten(observer: Observer, candidates: Sequence[Candidate], name: str) -> bool:
    """Whether some config gives the same answer whatever the array held, which shows that it is no accumulator."""
    for candidate in candidates[: 2 * _WITNESSES]:
        with contextlib.suppress(Failure):
            kept = observer.keep(observer.observe(candidate))
            with observer.altered(data.changes([name], data.junk)):
                if name in kept and not observer.difference(kept, observer.observe(candidate), candidate.tolerance):
                    return True
    return False


def _largest_storable(observer: Observer) -> float:
    """Near the end of a narrow type's range, right configs may differ in what overflows."""
    import torch

    floats = data.float_arrays(observer)
    dtypes = {observer.dtypes[name] for name in observer.written.intersection(floats) or floats}
    return min(_TAME, *(torch.finfo(getattr(torch, dtype)).max / 2 for dtype in dtypes))


def _rounding_error(
    observer: Observer, inputs: list[str], candidates: Sequence[Candidate], least_share: float = 2**-20
) -> float:
    """Large inputs make a problem ill-conditioned: a softmax then turns a rounding of its scores into a large error."""
    narrowest = max(roundoff_of(observer.dtypes[name]) for name in inputs)
    share = max(2 * narrowest, least_share, *(each.tolerance.allowance / 4 for each in candidates))
    moves = (sensitivity(observer, candidate, inputs, share) for candidate in candidates[:_WITNESSES])
    return max(_GROSS, _TIMES_THE_MOVE * min((max(each.values()) for each in moves if each), default=2.5))
