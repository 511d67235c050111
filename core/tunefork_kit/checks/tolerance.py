"""Says how far two right answers may lie apart. Every bench takes its limits from the one table here."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from tunefork._model.program import Binary

# The widest limits, which hold whatever the evidence: many roundings of each type.
_RTOL = {
    "float64": 1e-9,
    "complex128": 1e-9,
    "float32": 1e-4,
    "complex64": 1e-4,
    "tfloat32": 2e-2,
    "float16": 1e-2,
    "bfloat16": 5e-2,
}
# One step of the type, and a little more.
_FP8_RTOL = {"e4m3": 0.14, "e5m2": 0.27}
# Enough for a sum of about 32 parts, each rounded as it is added, in any order.
_NARROW_ATOMICS = 2.5


# Half a step of each narrow type, as a share of the value.
_ROUNDOFF = {"float16": 2**-11, "bfloat16": 2**-8, "e4m3": 2**-4, "e5m2": 2**-3}
# Two right answers may round apart by one step, which is two roundoffs.
_ROUNDOFFS = 3
# A config may be this many times as far from the reference as the most accurate one is.
_TIMES_THE_BEST = 3
# With fewer elements than this, the most accurate config may owe its accuracy to luck.
_ENOUGH_ELEMENTS = 64
# An fp32 error above this, and so many times the best, may be an order of summing or a small fault.
_FP32_NOISE, _FAR_FROM_BEST = 1e-6, 6
# Where the typical error is judged, a single one over this counts too: if the best config has none like it, or if the
# root mean square is so many times the mean, which it is when few elements are off.
_GROSS, _CONCENTRATED = 0.02, 3
TF32_ERROR = 8e-3
"""What a matrix product in TF32 may be off by."""
HUGE = 2.0**13
"""From this magnitude on, a value may be a mask's fill, or be left over from other data."""
# Masks are mostly filled with a negative value, from -100 down. The data may have been added to it.
_LOW_FILL, _NEAR = -64.0, 0.9


def between_fills(least: float, greatest: float) -> tuple[float, float]:
    """The open range of those values of an output that cannot be a mask's fill, given its extremes."""
    return _NEAR * least if least <= _LOW_FILL else -math.inf, _NEAR * greatest if greatest >= HUGE else math.inf


def rtol_of(dtype: str | None) -> float:
    """0 for a type that does not round."""
    name = (dtype or "").removeprefix("torch.")
    return _RTOL.get(name) or next((rtol for kind, rtol in _FP8_RTOL.items() if kind in name), 0.0)


def roundoff_of(dtype: str | None) -> float:
    """0 for all but the floats that are narrower than fp32."""
    name = (dtype or "").removeprefix("torch.")
    return _ROUNDOFF.get(name) or next((_ROUNDOFF[kind] for kind in _FP8_RTOL if kind in name), 0.0)


@attrs.frozen
class Deviation:
    """How far one float array lies from the expected one. Each element's error is a share of its size or its row's."""

    worst: float
    typical: float
    """The root mean square."""
    count: int
    dtype: str | None
    """The array's own type. It is None for Python's numbers, which do not show what they were computed in."""
    mean: float = math.inf


@attrs.frozen
class Tolerance:
    """An element passes if |actual - expected| <= rtol * max(|expected|, the data's typical size).

    With an atol, the limit is rtol * |expected| + atol. By default rtol follows the narrowest float type in play, and
    never applies to integers. That is only the widest limit: `objection` narrows it by evidence.
    """

    in_play: float = 0.0
    rtol: float | None = None
    atol: float | None = None
    custom: Callable[[Any, Any], object] | None = None
    same_dtype: bool = False
    exact: bool = False
    """Whether only the very same bits pass."""
    narrowest: float = 0.0
    """The roundoff of the narrowest type among the arguments."""
    rounding: float | None = None
    """The roundoff of values that the code rounds and then computes on. None where it may be the output's own."""
    allowance: float = 0.0
    """The error that the config has by design, such as that of products in TF32."""
    negligible: float = 0.0
    """An absolute error that does not count."""

    @classmethod
    def of(cls, check: object, dtypes: Iterable[str | None]) -> Tolerance:
        limits: Mapping[str, float] = check if isinstance(check, Mapping) else {}
        names = list(dtypes)
        return cls(
            max(map(rtol_of, names), default=0.0),
            limits.get("rtol"),
            limits.get("atol"),
            check if callable(check) else None,
            narrowest=max(map(roundoff_of, names), default=0.0),
            allowance=TF32_ERROR if "tfloat32" in names else 0.0,
        )

    @property
    def is_users(self) -> bool:
        """Whether the user has set the limit, which evidence then does not narrow."""
        return not (self.rtol is None and self.atol is None and self.custom is None)

    def for_binary(self, binary: Binary | None) -> Tolerance:
        if binary is None:
            return self
        in_play = max(self.in_play, rtol_of(binary.precision))
        design = max(binary.product_error, TF32_ERROR if binary.rounds_to == "tfloat32" else 0.0)
        if binary.narrow_atomics:
            in_play = design = in_play * _NARROW_ATOMICS
        return attrs.evolve(self, in_play=in_play, rounding=roundoff_of(binary.rounds_to)).allowing(design)

    def allowing(self, error: float) -> Tolerance:
        """The same, but that so much error passes in any case."""
        return attrs.evolve(self, in_play=max(self.in_play, error), allowance=max(self.allowance, error))

    def beside(self, other: Tolerance) -> Tolerance:
        """The tolerance between two configs. If one gets by with less rounding, the other is held to that."""
        both = (self.rounding, other.rounding)
        rounding = None if None in both else min(each or 0.0 for each in both)
        return attrs.evolve(self, in_play=max(self.in_play, other.in_play), rounding=rounding).allowing(other.allowance)

    def relative(self, *dtypes: str) -> float:
        """The rtol for comparing values of these types."""
        own = max(map(rtol_of, dtypes))
        return own and (max(own, self.in_play) if self.rtol is None else self.rtol)

    def is_suspect(self, found: Deviation, best: Deviation | None = None) -> bool:
        """Whether an fp32 error that passes is large enough to call for a second look."""
        is_plain = (found.dtype or "").endswith("float32") and not (self.rounding or self.allowance)
        return is_plain and found.worst > max(_FP32_NOISE, _FAR_FROM_BEST * best.worst if best else 0.0)

    def objection(self, found: Deviation, best: Deviation | None = None) -> str | None:
        """Why an error within the widest limit is still too large. `best` is the most accurate config's."""
        own = roundoff_of(found.dtype)
        least = max(self.allowance, _ROUNDOFFS * own if own else rtol_of(found.dtype or "float32"))
        rounding = self.rounding if self.rounding is not None else own if found.dtype else self.narrowest
        if rounding:
            is_isolated = self.rounding is None and found.typical > _CONCENTRATED * found.mean
            gross = max(_GROSS, 2 * least, 2 * _ROUNDOFFS * rounding, _TIMES_THE_BEST * best.worst if best else 0.0)
            if found.worst > gross and (is_isolated or (best is not None and found.count >= _ENOUGH_ELEMENTS)):
                return f"is off by {found.worst:.2g} of its size in places, where rounding explains {gross:.2g}"
            # Roundings along the way add up to a few large errors among many elements, so the typical one is judged.
            error, shown = found.typical, best.typical if best else 0.0
            if not shown or found.count < _ENOUGH_ELEMENTS:
                least = max(least, _ROUNDOFFS * rounding * (1 + 2 / math.sqrt(found.count)))
        else:
            error, shown = found.worst, best.worst if best else 0.0
        limit = max(least, _TIMES_THE_BEST * shown)
        return None if error <= limit else f"is off by {error:.2g} of its size, where rounding explains {limit:.2g}"
