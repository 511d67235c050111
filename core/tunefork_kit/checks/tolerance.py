"""Says how far two right answers may lie apart. Every bench takes its limits from the one table here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from tunefork._model.program import Binary

# A few roundings of each type. fp32 and fp64 get more, as long sums are accumulated in the type itself.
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


def rtol_of(dtype: str | None) -> float:
    """0 for a type that does not round."""
    name = (dtype or "").removeprefix("torch.")
    return _RTOL.get(name) or next((rtol for kind, rtol in _FP8_RTOL.items() if kind in name), 0.0)


@attrs.frozen
class Tolerance:
    """An element passes if |actual - expected| <= rtol * max(|expected|, the data's typical size).

    With an atol, the limit is rtol * |expected| + atol. By default rtol follows the narrowest float type in play.
    It never applies to integers.
    """

    in_play: float = 0.0
    rtol: float | None = None
    atol: float | None = None
    custom: Callable[[Any, Any], object] | None = None
    same_dtype: bool = False

    @classmethod
    def of(cls, check: object, dtypes: Iterable[str | None]) -> Tolerance:
        limits: Mapping[str, float] = check if isinstance(check, Mapping) else {}
        in_play = max(map(rtol_of, dtypes), default=0.0)
        return cls(in_play, limits.get("rtol"), limits.get("atol"), check if callable(check) else None)

    def for_binary(self, binary: Binary | None) -> Tolerance:
        if binary is None:
            return self
        in_play = max(self.in_play, rtol_of(binary.precision))
        return attrs.evolve(self, in_play=in_play * (_NARROW_ATOMICS if binary.narrow_atomics else 1))

    def relative(self, *dtypes: str) -> float:
        """The rtol for comparing values of these types."""
        own = max(map(rtol_of, dtypes))
        return own and (max(own, self.in_play) if self.rtol is None else self.rtol)
