"""Products over the whole pool, on the calling thread alone.

With `@`, numpy would hand them to BLAS, which wakes a thread for each core. Those threads then spin for about 0.1 s, so
all through a search they would take the cores from the compiles, and from the user's program.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def times(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """`left @ right`, where either may be a vector."""
    if right.ndim == 1:
        return np.einsum("...k,k->...", left, right)  # type: ignore[no-any-return]
    return np.einsum("...k,kj->...j", left, np.ascontiguousarray(right))  # type: ignore[no-any-return]
