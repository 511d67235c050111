"""Rounds the sizes in a key up, so that nearby shapes share one tuning."""

from __future__ import annotations

import bisect
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any, Literal

import attrs

from .._errors import UsageError
from .._spelling import read_value, select, whole_number

Rule = Callable[[int], Any]

_FACTORS = {"minimal": Fraction(5, 4), "balanced": Fraction(1), "extensive": Fraction(3, 4)}
_SMALLEST_BASE = Fraction(11, 10)
_NAMED = re.compile(r"\s*(\w+)\s*=(.*)", re.DOTALL)
_LISTED = re.compile(r"\s*\[?\s*[-+]?\d")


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


@attrs.frozen
class _Listed:
    """The rule that rounds up to the next of some sizes, such as those that a server captures graphs for.

    Past the last it rounds up to a power of two, so that larger calls neither share one key nor each get their own.
    """

    sizes: tuple[int, ...]
    """In ascending order."""

    def __call__(self, size: int) -> int:
        at = bisect.bisect_left(self.sizes, size)
        return self.sizes[at] if size >= 1 and at < len(self.sizes) else _Pow2()(size)


_RULES: Mapping[str, type[Any]] = {"none": _Exact, "pow2": _Pow2, "anchor": _Anchor}


@attrs.frozen
class Buckets:
    """The rules of one `bucket=` setting: one for each named argument, and one for all the others."""

    by_name: Mapping[str, Rule]
    otherwise: Rule

    @classmethod
    def read(cls, value: object, origin: str) -> Buckets:
        """One rule for all sizes, or rules by argument: a dict, or text such as "B=1,2,4;T=pow2".

        A rule is a spelling, a list of sizes or a function.
        """
        try:
            if isinstance(value, str) and _NAMED.match(value):
                value = _by_name(value)
            if isinstance(value, Mapping):
                return cls({name: _rule(given) for name, given in value.items()}, _Exact())
            return cls({}, _rule(value))
        except UsageError as error:
            raise UsageError(f"{origin}: {error}") from None

    def rounds(self, part: str) -> bool:
        """Whether this part of a key has a rule, so that one key may stand for several of its values."""
        return self._rule_for(part) != _Exact()

    def apply(self, key: Mapping[str, Any]) -> dict[str, Any]:
        def rounded(rule: Rule, value: Any) -> Any:
            if type(value) is tuple:
                return tuple(rounded(rule, item) for item in value)
            return rule(value) if type(value) is int else value

        return {part: rounded(self._rule_for(part), value) for part, value in key.items()}

    def _rule_for(self, part: str) -> Rule:
        return self.by_name.get(argument_of(part), self.otherwise)


def argument_of(part: str) -> str:
    """The argument that a part of a key comes from, such as `x` for `x[0].shape`."""
    return part.partition(".")[0].partition("[")[0]


def _by_name(text: str) -> dict[str, str]:
    rules: dict[str, str] = {}
    for part in filter(str.strip, text.split(";")):
        if (match := _NAMED.match(part)) is None or not match[2].strip():
            raise UsageError(f"expected NAME=RULE at {part[:40]!r}, as in B=1,2,4;T=pow2")
        if match[1] in rules:
            raise UsageError(f"{match[1]} is given twice in {text!r}")
        rules[match[1]] = match[2]
    return rules


def _rule(given: Any) -> Rule:
    if isinstance(given, str) and _LISTED.match(given):
        given = _spelt_sizes(given)
    if isinstance(given, Iterator):
        raise UsageError("give the sizes as a list: they are read again for each new key")
    if isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping) and not callable(given):
        if not (sizes := {whole_number("each size in the list", size, 1) for size in given}):
            raise UsageError("the list of sizes is empty")
        return _Listed(tuple(sorted(sizes)))
    rule: Rule = given if callable(given) else select(str(given or "none"), _RULES, "rule")
    return rule


def _spelt_sizes(text: str) -> list[Any]:
    """The values in `1,2,4` or `[1, 2, 4]`."""
    if "=" in text:
        raise UsageError(f"put a semicolon between the rules of two arguments, as in B=1,2,4;T=pow2, not {text!r}")
    parts = text.strip().removeprefix("[").removesuffix("]").replace(",", " ").split()
    if any(re.match(r"0\d", part) for part in parts):
        raise UsageError(f"commas part the sizes in {text!r}, so write 1024 and not 1,024")
    return list(map(read_value, parts))
