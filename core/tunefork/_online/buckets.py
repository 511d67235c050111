"""Rounds the sizes in a key up, so that nearby shapes share one tuning."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, Literal

import attrs

from .._errors import UsageError
from .._spelling import select

Rule = Callable[[int], Any]

_FACTORS = {"minimal": Fraction(5, 4), "balanced": Fraction(1), "extensive": Fraction(3, 4)}
_SMALLEST_BASE = Fraction(11, 10)


@attrs.frozen
class _Exact:
    """The rule that leaves every size as it is."""

    def __call__(self, size: int) -> int:
        return size


@attrs.frozen
class _Pow2:
    """The rule that rounds up to a power of two."""

    def __call__(self, size: int) -> int:
        return size if size < 1 else 1 << (size - 1).bit_length()


@attrs.frozen
class _Anchor:
    """CubeCL's rule: up to the next power of the base, which the level scales; then at most max; then at least min."""

    base: float = attrs.field(default=2.0, validator=attrs.validators.gt(0))
    level: Literal["minimal", "balanced", "extensive", "full"] = "balanced"
    min: int | None = None
    max: int | None = None

    def __call__(self, size: int) -> int:
        if self.level == "full":
            return size
        # Fractions, as a logarithm in floats puts some exact powers in the next bucket.
        base, power = max(_SMALLEST_BASE, Fraction(str(self.base)) * _FACTORS[self.level]), Fraction(1)
        while power < size:
            power *= base
        size = size if size < 1 else math.ceil(power)
        size = size if self.max is None else min(size, self.max)
        return size if self.min is None else max(size, self.min)


_RULES: Mapping[str, type[Any]] = {"none": _Exact, "pow2": _Pow2, "anchor": _Anchor}


@attrs.frozen
class Buckets:
    """The rules of one `bucket=` setting: one for each named argument, and one for all the others."""

    by_name: Mapping[str, Rule]
    otherwise: Rule

    @classmethod
    def read(cls, value: object, origin: str) -> Buckets:
        """One rule for all sizes, or a dict of rules by argument. A rule is a spelling or a function."""

        def rule(given: Any) -> Rule:
            try:
                found: Rule = given if callable(given) else select(str(given or "none"), _RULES, "rule")
            except UsageError as error:
                raise UsageError(f"{origin}: {error}") from None
            return found

        if isinstance(value, Mapping):
            return cls({name: rule(given) for name, given in value.items()}, _Exact())
        return cls({}, rule(value))

    def apply(self, key: Mapping[str, Any]) -> dict[str, Any]:
        def rounded(rule: Rule, value: Any) -> Any:
            if type(value) is tuple:
                return tuple(rounded(rule, item) for item in value)
            return rule(value) if type(value) is int else value

        def rule_for(part: str) -> Rule:
            return self.by_name.get(part.partition(".")[0].partition("[")[0], self.otherwise)

        return {part: rounded(rule_for(part), value) for part, value in key.items()}
