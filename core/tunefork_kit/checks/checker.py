"""All the checks of one run: on the call's own data, and then on other data where that proves too little."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import attrs

from tunefork._errors import TuneforkError, describe
from tunefork._model.arrays import find_arrays
from tunefork._model.config import Config
from tunefork._model.result import FAULTY, Findings

from ..arguments.arena import NoMemory
from ..failure import NO_ROOM, Failure
from . import data, variations
from .by_default import ByBits, ByWritten
from .by_reference import ByReference
from .compare import Expected
from .judge import Truth
from .observer import Candidate, Observer
from .prefilled import rewritten_by
from .rounds import Outcome, Round, are_all_zeros, merged
from .variations import Variation
from .voting.by_vote import ByVote


class Checker:
    """Decides which configs of one run are right. Every bench of the kit makes one, and asks it alone.

    `refer` runs the reference on the observer's arguments, and gives its outputs. `clobbered` and `zeroed` are the
    `Program`'s.
    """

    def __init__(
        self,
        observer: Observer,
        refer: Callable[[], Mapping[str, Any]],
        clobbered: Collection[str] = (),
        zeroed: Collection[str] = (),
    ) -> None:
        self._observer, self._refer, self._clobbered, self._zeroed = observer, refer, clobbered, zeroed
        self._round = Round(observer, self._truths(is_first_round=True))
        self._refuted: dict[Config, str] = {}
        """The configs that were right on the call's own data, and wrong on other data."""
        self._revised: Findings | None = None
        """The first round's findings, as revised by the rounds on other data, or by the lack of one."""

    def inspect(self, candidate: Candidate) -> None:
        """Check a config for the first time. Raises `Failure` if it is known to be wrong already."""
        self._round.inspect(candidate)
        if self._observer.copies.lent and len(self._round.admitted) == 1:
            self._refuse_zeros_from_loans(candidate)

    def conclude(self) -> None:
        """All configs have been inspected. Settle what is in doubt, and try the other data that this run calls for."""
        problem = self._observer.problem
        self._observer.forget_writes_but(self._round.admitted)
        self._expose_prefilled_outputs()
        self._round.conclude()
        self._observer.forget_writes_but(self._standing())
        if self._standing():
            self._redraw_constant_inputs()
            self._refuse_majority_of_zeros()
        if self._can_compare():
            self._try_unanswered_inputs()
        if self._can_compare():
            self._try_shrunk_outputs()
        if self._standing() and (own := variations.own_data(self._observer)) is not None:
            self._try_own_data(own)
        for variation in variations.for_bits(self._observer) if problem.check == "bits" else ():
            if len(self._standing()) > 1:
                self._try_first_of([variation])
        if problem.purpose == "verify" and self._standing():
            outputs = variations.overwritten(self._observer, self._standing(), self._zeroed)
            self._try_first_of(variations.dirty(outputs))
            self._try_other_magnitudes(outputs)
        elif len(self._standing()) > 1 and self._round.judges[0].truth.has_suspects():
            # An order of summing errs alike at any magnitude. A fault, such as a missing epsilon, does not.
            before = dict(self._refuted)
            self._try_other_magnitudes()
            if not self._standing():  # They are all right on the call's own data, and that is what counts here.
                self._refuted = before

    def confirm(self, candidate: Candidate, runs: int, tolerate_errors: bool = True) -> None:
        """See `Judge.confirm`."""
        for judge in self._round.judges:
            judge.confirm(candidate, runs, tolerate_errors)

    def dissenters(self) -> dict[Config, str]:
        return {**self._refuted, **self._round.dissenters()}

    def trusted(self, config: Config) -> bool:
        return config not in self._refuted and all(judge.truth.trusted(config) for judge in self._round.judges)

    def findings(self) -> Findings:
        findings = self._found_so_far()
        if self._round.admitted and self._is_empty():
            return Findings(idle=True)
        if findings.checked or not self._round.admitted:
            return findings
        why = "no output could be compared" if findings.left_out else "no config changes or returns anything"
        if findings.notes and not findings.left_out:
            why = "nothing confirms its answer"
        note = f"the winner is unchecked, and was picked on time alone: {why}"
        return attrs.evolve(findings, notes=(*findings.notes, note))

    def _found_so_far(self) -> Findings:
        return self._revised or self._round.findings()

    def _truths(self, is_first_round: bool = False) -> list[Truth]:
        """What outputs are held to. A new kind of check is a `Truth` that is chosen here."""
        observer, problem = self._observer, self._observer.problem
        truths: list[Truth] = [] if problem.reference is None else [ByReference(observer, self._refer, is_first_round)]
        if problem.check == "bits":
            truths.append(ByBits(observer))
        return truths or [ByWritten(observer) if problem.as_written else ByVote(observer, self._clobbered)]

    def _expose_prefilled_outputs(self) -> None:
        """Reused memory may hold one output's answer. Two configs are asked, as either may be one that skips it."""
        admitted = self._round.admitted
        for candidate in admitted[:1] + admitted[1:][-1:]:
            if names := rewritten_by(self._observer, candidate):
                for judge in self._round.judges:
                    judge.reconsider(names)

    def _is_empty(self) -> bool:
        """Whether the call is an empty batch: it has an array with no element, and so has all its input or output."""
        sizes = [math.prod(array.shape) for array in find_arrays(self._observer.problem.arguments.values())]
        if 0 not in sizes:
            return False
        truth = self._round.judges[0].truth
        has_output = self._observer.written or truth.findings().left_out
        return not any(sizes) or (not has_output and all(expected.is_empty for expected in truth.expected()))

    def _standing(self) -> list[Candidate]:
        barred = self.dissenters()
        return sorted((each for each in self._round.admitted if each.config not in barred), key=lambda c: c.position)

    def _can_compare(self) -> bool:
        """Whether a config stands, with a reference or another config to hold it to."""
        return len(self._standing()) >= (2 if self._observer.problem.reference is None else 1)

    def _redraw_constant_inputs(self) -> None:
        """On zeros or ones, a config that reads the wrong elements or too few may well give the right answer."""
        observer, first = self._observer, self._round.findings()
        constant, outcome = data.constant_inputs(observer), None
        # All that it reads of an input may be zeros, though the rest is not.
        if data.float_inputs(observer) and self._round.expects_only_zeros():
            constant = list(dict.fromkeys([*constant, *data.mostly_zero_inputs(observer)]))
        if constant:
            outcome = self._try_redrawn(constant)
        # One that was written only now is an output, which may have to start as it did. Or it is updated in place.
        written = observer.written | (outcome.written if outcome else set())
        inputs = [name for name in constant if name not in written]
        if (weak := [*inputs, *self._updated_in_place(inputs, written)]) != constant:
            self._refuted.clear()
            outcome = self._try_redrawn(weak) if weak else None
        if not weak:
            return
        if outcome is None:
            is_telling = not {*data.float_inputs(observer)} <= {*weak} and self._round.largest() > 0
            note = f"{', '.join(weak)} held only one value, and no check was possible on other values"
            self._revised = attrs.evolve(
                first, checked=first.checked if is_telling else None, notes=(*first.notes, note)
            )
        else:
            self._revised = merged(first, outcome.findings)

    def _try_unanswered_inputs(self) -> None:
        """Where an output held the answer and could not be poisoned, only other inputs show what a config skips."""
        observer, before = self._observer, dict(self._refuted)
        if not (in_doubt := self._round.in_doubt(self._standing())):
            return
        outputs = in_doubt & observer.written.union(*(judge.prefilled.rewritten for judge in self._round.judges))
        integers = in_doubt - {*data.float_arrays(observer)}
        outcome = self._try_to_move(outputs, integers)
        # One that was written only now is an output too. The part that nobody writes may have to stay as it was.
        if outcome and (found := outcome.written - observer.written - outputs):
            outputs |= found
            outcome = self._instead(before, lambda: self._try_to_move(outputs, integers)) or outcome
        # The inputs may belong together, as a saved mean does with its data. Then only the outputs can be changed.
        if not (outcome and self._standing()):
            choices = variations.unanswered_outputs(observer, outputs)
            outcome = self._instead(before, lambda: self._try_first_of(choices)) or outcome
        self._add_findings(outcome, "an output may have held the answer already")

    def _instead(self, before: Mapping[Config, str], attempt: Callable[[], Outcome | None]) -> Outcome | None:
        """Make an attempt in place of the rounds since `before`. If it gives nothing, their verdicts stay."""
        refuted, self._refuted = self._refuted, dict(before)
        if (outcome := attempt()) is None:
            self._refuted = refuted
        return outcome

    def _try_to_move(self, outputs: set[str], integers: set[str]) -> Outcome | None:
        """Halving keeps the inputs' symmetry, but moves no norm or argmax. If one may be left, they are jittered.

        The `integers` may be outputs too.
        """
        before = dict(self._refuted)
        halved = self._try_first_of(variations.unanswered(self._observer, data.scaled(0.5), outputs))
        if halved and not halved.written:  # An output that is not known as one was halved too.
            halved, self._refuted = None, before
        if not self._can_compare() or (halved and outputs | integers <= halved.written - halved.in_doubt):
            return halved
        return self._try_first_of(variations.unanswered(self._observer, data.jittered(0.5), outputs)) or halved

    def _try_shrunk_outputs(self) -> None:
        """An optimizer's step may be within the tolerance of its weights, so that a config could skip or double it."""
        steps = {name: step for judge in self._round.judges for name, step in judge.prefilled.small_steps.items()}
        # A limit of the user's was chosen for values of the call's own size.
        if steps and not self._standing()[0].tolerance.is_users:
            outcome = self._try_first_of(variations.shrunk(self._observer, steps))
            self._add_findings(outcome, f"the update of {', '.join(steps)} is small beside its values")

    def _add_findings(self, outcome: Outcome | None, reason: str) -> None:
        """Take in a round on other data, which was needed for this reason."""
        first = self._found_so_far()
        if outcome:
            # Agreement on this data makes up neither for constant inputs nor for a tie.
            checked = first.checked if self._revised or first.tied else outcome.findings.checked
            self._revised = attrs.evolve(merged(first, outcome.findings), checked=checked)
        elif first.checked:
            note = f"{reason}, and no check was possible on other values"
            self._revised = attrs.evolve(first, notes=(*first.notes, note))

    def _refuse_zeros_from_loans(self, first: Candidate) -> None:
        """The part of a lent cache that a warm-up reads may be zeros, and only a copy can be given other values.

        No config has a time yet, so the search ends with no winner.
        """
        answer, lent = Expected(self._observer.observe(first)), self._observer.copies.lent
        if (answer.is_empty or are_all_zeros(answer.arrays().values())) and not self._is_empty():
            raise NoMemory(f"no memory for a copy of {lent}, and on its own data the answer is all zeros or no change")

    def _refuse_majority_of_zeros(self) -> None:
        """The same, where the first config gave something else and has been outvoted. The search ends on this error."""
        if (lent := self._observer.copies.lent) and (self._round.expects_only_zeros() or self._round.expects_nothing()):
            raise NoMemory(
                f"most configs give all zeros or no change, and {lent} is too large to be given other values"
            )

    def _try_own_data(self, own: Variation) -> None:
        """The winner is about to run on this data, so a config that raises on it is ruled out too."""
        problem, note = self._observer.problem, "no check was possible on the call's own data"
        try:
            outcome = self._try(own)
        except (Failure, TuneforkError, *NO_ROOM) as error:
            # The user has said what is right, so no config may run unchecked.
            if problem.reference is not None or problem.check == "bits" or problem.as_written:
                raise TuneforkError(f"{note}: {describe(error)}") from error
            so_far = self._found_so_far()
            self._revised = attrs.evolve(so_far, checked=None, notes=(*so_far.notes, note))
            return
        assert outcome is not None
        faults = {**outcome.refuted, **outcome.raised}
        self._refuted.update({config: f"{own.label}, {why}" for config, why in faults.items()})

    def _try_redrawn(self, names: Sequence[str]) -> Outcome | None:
        """If every config fails on random values, one of the inputs may be meant to hold only 0 and 1."""
        outcome = self._try_first_of(variations.redrawn(names))
        refuted = self._refuted
        for variation in () if outcome and self._standing() else variations.with_a_mask(self._observer, names):
            self._refuted = {}
            if (masked := self._try_first_of([variation])) is not None and self._standing():
                return masked
        self._refuted = refuted
        return outcome

    def _updated_in_place(self, redrawn: Sequence[str], written: Collection[str]) -> list[str]:
        observer, standing = self._observer, self._standing() or self._round.admitted
        if names := [name for name in data.may_be_in_place(observer, written) if name not in self._zeroed]:
            with contextlib.suppress(*NO_ROOM), observer.altered(data.changes(redrawn, next(data.redraws()))):
                return [name for name in names if variations.is_updated_in_place(observer, standing, name)]
        return []

    def _try_other_magnitudes(self, dirty_outputs: Sequence[str] = ()) -> None:
        for choices in variations.magnitudes(self._observer, self._round.largest(), dirty_outputs):
            if self._standing():
                self._try_first_of(choices)

    def _try_first_of(self, choices: Iterable[Variation]) -> Outcome | None:
        """Judge the standing configs on the first of these variations that has a sound answer."""
        with contextlib.suppress(*NO_ROOM):  # Making a variation reads the data, which takes room too.
            for variation in choices:
                try:
                    outcome = self._try(variation)
                except Failure as failure:  # If the first configs all fail so, the data is to blame.
                    if failure.status in ("crash", "timeout"):
                        return None
                except (TuneforkError, *NO_ROOM):  # The reference refuses it, or there is no room.
                    pass
                else:
                    if outcome is not None:
                        self._refuted |= {c: f"{variation.label}, {why}" for c, why in outcome.refuted.items()}
                        return outcome
        return None

    def _try(self, variation: Variation) -> Outcome | None:
        observer, standing, refuted, raised = self._observer, self._standing(), {}, {}
        with observer.altered(variation.changes):
            error = variation.allowance(standing)
            trial, errors = Round(observer, [ByBits(observer)] if variation.only_bits else self._truths()), []
            for candidate in standing:
                tolerance = attrs.evolve(candidate.tolerance.allowing(error), negligible=variation.negligible)
                try:
                    trial.inspect(attrs.evolve(candidate, tolerance=tolerance))
                except Failure as failure:
                    if failure.status not in FAULTY:
                        errors.append(failure.status)
                        if not trial.admitted and len(errors) >= min(2, len(standing)):
                            raise
                    if failure.status != "launch_error":  # Such a config may be one that raises now and then.
                        refuted[candidate.config] = failure.message
                    else:
                        raised[candidate.config] = failure.message
            trial.conclude()
            before, now = self._round.largest(), trial.largest()
            if variation.limit is not None and (
                now > max(variation.limit, before) or (math.isinf(now) and trial.has_nan() > self._round.has_nan())
            ):
                return None
            refuted.update(trial.dissenters())
            # A reference may give an answer that was worked out beforehand, for the call's own data.
            if variation.moves_answer and len(refuted) == len(standing) and trial.expects_the_same_as(self._round):
                return None
            return Outcome(refuted, raised, trial.findings(), observer.written, trial.in_doubt(standing))
