"""Makes a cover's dispatch rule: a step for each shape, and more where another config should win between two."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

import attrs

from ..._errors import log
from ..._model.config import Config
from ..._run.plan import Plan
from ..._store.digest import Digests, Unidentifiable
from ..._store.folders import keep_rule
from ..._store.pins import is_pin_file
from ..._store.rules.rule import Rule, Step
from ..._store.rules.traits import function_name, function_source, traits_of, traits_that_give

# The gap between two shapes is looked at in so many parts, or up to twice as many: for a rule, and for a cover.
_RULE_PARTS, _COVER_PARTS = 16, 4
# An estimate must promise this share of the time to overrule the config of the larger shape.
_MARGIN = 0.02

Estimate = Callable[[Config, Mapping[str, int]], float | None]
"""A guess at a config's time at a shape, in any unit."""


@attrs.frozen(eq=False)
class Measured:
    """What became of the nominees at one shape."""

    shape: Mapping[str, int]
    times_us: Mapping[Config, float]
    """Of those that work."""
    faulty: frozenset[Config]
    """Any config that failed a check or crashed here, also in the search."""


def steps_of(measured: Sequence[Measured], cover: Sequence[Config], estimate: Estimate) -> list[Step]:
    """The steps of a cover's rule, smallest first. They name only the sizes that vary."""
    steps = []
    for each in measured:
        working = sorted((config for config in cover if config in each.times_us), key=each.times_us.__getitem__)
        # Where every config that was tried is faulty, one that was not tried is no safer.
        wrong = [config for config in cover if config in each.faulty or (each.faulty and not each.times_us)]
        steps.append(Step(each.shape, tuple(working), tuple(wrong)))
    for gap in _gaps(measured, cover, estimate):
        steps += _steps_in(gap, [config for config in cover if config in gap.low.faulty | gap.high.faulty])
    names = _varying(measured)
    narrowed = (attrs.evolve(step, sizes={name: step.sizes[name] for name in names}) for step in steps)
    return sorted(narrowed, key=lambda step: list(step.sizes.values())[::-1])


def times_between(
    measured: Sequence[Measured], nominees: Sequence[Config], estimate: Estimate
) -> list[dict[Config, float]]:
    """The nominees' expected times at a few sizes between each two shapes, where estimates allow."""
    gaps = _gaps(measured, nominees, estimate)
    return [gap.expected_us(size) for gap in gaps for size in gap.sizes(_COVER_PARTS)]


@attrs.frozen
class _Gap:
    """The sizes between two shapes that differ in one size alone.

    A config's time goes from one measured value to the other in jumps, as when its blocks need one more wave.
    Estimates know where those jumps are, and the measurements at both ends correct their scale.
    """

    low: Measured
    high: Measured
    name: str
    estimate: Estimate
    scales: Mapping[Config, tuple[float, float]]
    """For each config that works at both ends and has estimates: its time over its estimate, at each end."""

    def sizes(self, parts: int) -> range:
        """Multiples of a power of two, as a time jumps just past a whole number of tiles."""
        low, high = self.low.shape[self.name], self.high.shape[self.name]
        stride = 1 << max(0, ((high - low) // parts).bit_length() - 1)
        return range(low // stride * stride + stride, high, stride)

    def shape_at(self, size: int) -> dict[str, int]:
        return {**self.high.shape, self.name: size}

    def expected_us(self, size: int) -> dict[Config, float]:
        """None lies beyond its measured times, however far off an estimate is."""
        low, high = self.low.shape[self.name], self.high.shape[self.name]
        along, times_us = math.log(size / low) / math.log(high / low), {}
        for config, (first, last) in self.scales.items():
            ends_us = sorted([self.low.times_us[config], self.high.times_us[config]])
            guess = self.estimate(config, self.shape_at(size)) or math.inf
            times_us[config] = min(max(guess * first ** (1 - along) * last**along, ends_us[0]), ends_us[1])
        return times_us


def _gaps(measured: Sequence[Measured], configs: Sequence[Config], estimate: Estimate) -> Iterator[_Gap]:
    """The gaps between neighbouring shapes. One about which estimates say nothing is left out."""

    def scale(each: Measured, config: Config) -> float | None:
        guess = estimate(config, each.shape) if config in each.times_us else None
        return each.times_us[config] / guess if guess else None

    for name in _varying(measured):
        lines: dict[tuple[int, ...], list[Measured]] = {}
        for each in sorted(measured, key=lambda each: each.shape[name]):
            lines.setdefault(tuple(size for other, size in each.shape.items() if other != name), []).append(each)
        for low, high in (pair for line in lines.values() for pair in itertools.pairwise(line)):
            ends = {config: (scale(low, config), scale(high, config)) for config in configs}
            if scales := {config: (first, last) for config, (first, last) in ends.items() if first and last}:
                yield _Gap(low, high, name, estimate, scales)


def _varying(measured: Sequence[Measured]) -> list[str]:
    return [name for name in measured[0].shape if len({each.shape[name] for each in measured}) > 1]


def _steps_in(gap: _Gap, wrong: Sequence[Config]) -> Iterator[Step]:
    """Going down from the larger shape: a step wherever another config is expected to take the lead."""
    leader = min(gap.scales, key=gap.high.times_us.__getitem__)
    for size in reversed(gap.sizes(_RULE_PARTS)):
        times_us = gap.expected_us(size)
        ranked = sorted(times_us, key=times_us.__getitem__)
        if times_us[ranked[0]] < (1 - _MARGIN) * times_us[leader]:
            leader = ranked[0]
            yield Step(gap.shape_at(size), tuple(ranked), tuple(wrong))


def _is_open_ended(measured: Sequence[Measured]) -> bool:
    """Whether nothing suggests that a config could be wrong past the largest shape, as with too small a block."""
    largest = max(measured, key=lambda each: math.prod(each.shape.values()))
    return all(not each.faulty and each.times_us.keys() <= largest.times_us.keys() for each in measured)


class RuleMaker:
    """Learns what a sweep's calls look like from their plans, and then stores the rule. It lasts for one sweep."""

    def __init__(self) -> None:
        self._shapes: list[Mapping[str, int]] = []
        self._traits: list[Mapping[str, Any]] = []
        self._keys: list[Mapping[str, Any]] = []
        self._portable: dict[Config, Config] = {}

    def learn(self, plan: Plan, configs: Sequence[Config]) -> None:
        """Take note of one shape's call, and of configs in its space. The plan holds tensors, and is not kept."""
        self._shapes.append(plan.problem.shape)
        self._traits.append(traits_of(plan.as_given.arguments))
        if plan.stored_search is not None:
            self._keys.append(plan.stored_search.key_folder.key.call)
            self._portable.update({config: plan.stored_search.codec.freeze(config) for config in configs})

    def keep(self, plan: Plan, steps: Sequence[Step], measured: Sequence[Measured]) -> None:
        """Put the rule in the store, beside the records of the sweep. The plan is that of any of its shapes."""
        if plan.stored_search is None or len(self._keys) < len(self._shapes):
            return
        key_folder, problem = plan.stored_search.key_folder, plan.as_given
        try:
            source = function_source(problem, plan.kernel.depends, Digests())
        except Unidentifiable:
            return
        sizes = {name: traits_that_give([each[name] for each in self._shapes], self._traits) for name in steps[0].sizes}
        if problem.arguments and (hidden := [name for name, traits in sizes.items() if not traits]):
            message = "no argument of %s shows the size %s, so only the Python export can follow the rule"
            log.warning(message, problem.name, hidden[0])
        fixed = _in_common(self._traits)
        rule = Rule(
            kernel=function_name(problem),
            source=source,
            device=key_folder.key.device,
            toolchain=key_folder.key.toolchain,
            sweep=key_folder.key.edition,
            key={name: value for name, value in _in_common(self._keys).items() if name not in sizes},
            fixed=fixed,
            varying=tuple(dict.fromkeys(name for traits in self._traits for name in traits if name not in fixed)),
            sizes=sizes,
            steps=tuple(Step(step.sizes, self._frozen(step.configs), self._frozen(step.wrong)) for step in steps),
            open_ended=_is_open_ended(measured),
            finished=datetime.now(timezone.utc),
        )
        if not is_pin_file(key_folder.root):  # The searches have warned that it keeps nothing.
            keep_rule(key_folder.root, rule)

    def _frozen(self, configs: Sequence[Config]) -> tuple[Config, ...]:
        return tuple(self._portable[config] for config in configs if config in self._portable)


def _in_common(mappings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {
        name: value for name, value in mappings[0].items() if all(each.get(name, ...) == value for each in mappings)
    }
