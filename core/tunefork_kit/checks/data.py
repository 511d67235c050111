"""Other data for a call's float arrays. Integers are indices, lengths and locks, and are left as they are."""

from __future__ import annotations

import functools
import math
import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from .compare import as_tensor, is_numeric_array
from .observer import Change, Observer
from .tolerance import rtol_of

if TYPE_CHECKING:
    import torch

# A large array is read or rewritten in parts of about so many elements, as a recipe makes several temporaries.
_CHUNK = 1 << 26

Recipe = Callable[["torch.Tensor", "torch.Tensor"], "torch.Tensor"]
"""Makes an array's new values from its old ones, and from as many that are drawn evenly from 0 to 1."""


def float_arrays(observer: Observer) -> list[str]:
    return [name for name, dtype in observer.dtypes.items() if rtol_of(dtype) and "complex" not in dtype]


def float_inputs(observer: Observer) -> list[str]:
    """The float arrays that no run has written. A kernel that has no other array works in place on its inputs."""
    floats = float_arrays(observer)
    inputs = [name for name in floats if name not in observer.written]
    return inputs or (floats if len(floats) == len(observer.dtypes) else [])


def constant_inputs(observer: Observer) -> list[str]:
    """The float arrays that no run has written, and that hold one value. Beside larger ones, a scalar is left out."""
    inputs = [name for name in float_arrays(observer) if name not in observer.written]
    if any(count(observer, name) > 1 for name in inputs):
        inputs = [name for name in inputs if count(observer, name) > 1]
    else:
        inputs = [name for name in inputs if not distinct(observer.original(name)).item()]
    return [name for name in inputs if _is_constant(distinct(observer.original(name)))]


def mostly_zero_inputs(observer: Observer) -> list[str]:
    """The float arrays that no run has written, and of whose elements at most half are other than zero."""
    inputs = (name for name in float_arrays(observer) if name not in observer.written and count(observer, name) > 1)
    values = {name: as_tensor(distinct(observer.original(name))) for name in inputs}
    return [name for name, each in values.items() if 2 * int(widened(each).count_nonzero()) <= each.numel()]


def may_be_in_place(observer: Observer, written: Collection[str]) -> list[str]:
    """Of the written float arrays, those that hold one value and are the call's largest, as data in place would be."""
    floats = float_arrays(observer)
    counts = {name: count(observer, name) for name in floats}
    most = max((counts[name] for name in floats if name not in written), default=0)
    large = (name for name in floats if name in written and counts[name] >= max(2, most))
    return [name for name in large if _is_constant(distinct(observer.original(name)))]


def is_blank(observer: Observer, name: str) -> bool:
    """Whether an array holds nothing but one zero, infinity or NaN, as an accumulator, a flag or a lock does at first.

    A right config may rely on that, so it must not get anything else.
    """
    array = distinct(observer.original(name))
    if not all(array.shape):
        return True
    # A packed type, such as fp4, has no values of its own to read.
    array = array if rtol_of(observer.dtypes[name]) else _bits(array)
    first = array[tuple(0 for _ in array.shape)].item()
    return not isinstance(first, complex) and not (first and math.isfinite(first)) and _is_constant(array)


def is_mask(observer: Observer, name: str) -> bool:
    """Whether an array holds only 0 and 1, so that the code may rely on that."""
    array = distinct(observer.original(name))
    if not all(array.shape) or array[tuple(0 for _ in array.shape)].item() not in (0, 1):
        return False
    parts = (widened(as_tensor(part)) for part in _parts(array))
    return all(bool(((values == 0) | (values == 1)).all()) for values in parts)


def has_both_signs(observer: Observer, name: str) -> bool:
    values = widened(as_tensor(distinct(observer.original(name))))
    return bool(values.min() < 0 < values.max())


def changes(names: Iterable[str], recipe: Recipe) -> dict[str, Change]:
    """What `Observer.altered` takes. The draws depend on the names alone, and use no global generator."""
    return {name: functools.partial(_rewrite, recipe, zlib.crc32(name.encode())) for name in names}


def redraws() -> Iterator[Recipe]:
    """Recipes for constant arrays. Later ones are for code that takes only one sign, as a root or a decay does."""

    def around(low: float, high: float) -> Recipe:
        def recipe(old: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
            # With a mean of zero, a sum could come out near zero by chance, and then look inaccurate.
            return (old * (0.5 + draws)).where(old.isfinite() & (old != 0), low + (high - low) * draws)

        return recipe

    return iter([around(-0.5, 1.0), around(0.1, 1.0), around(-0.2, -0.01)])


def zeros_and_ones(old: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
    return (draws < 0.75).to(old.dtype)


def signs(old: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
    return (draws - 0.5).sign()


def spiky(share: float) -> Recipe:
    """Small values, and this share of huge ones of either sign. Where those cancel, the order of a sum shows."""
    return lambda old, draws: (2**14 * (draws - share / 2).sign()).where(draws < share, (draws - 0.4) * 2**-8)


def fresh(flipped: bool) -> Recipe:
    """Values of both signs. The two kinds differ in more than scale, so that a norm tells them apart."""
    return lambda old, draws: 1 - 1.5 * draws if flipped else 1.5 * draws - 0.5


def jittered(share: float) -> Recipe:
    """Each element moves up or down by at most this share of itself."""
    return lambda old, draws: old * (1 + share * (2 * draws - 1))


def scaled(factor: float) -> Recipe:
    return lambda old, draws: old * factor


def scaled_within(factor: float, limit: float) -> Recipe:
    """No finite element ends up beyond the limit."""
    return lambda old, draws: (old * factor).clamp(-limit, limit).where(old.isfinite(), old)


def rolled(old: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
    """Each element moves on along every axis, by an odd number of places that is about a third of it."""
    return old.roll([size // 3 | 1 for size in old.shape], list(range(old.dim()))) if old.dim() else old


def far_below_zero(old: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
    """Where an exponential is 0, so that a maximum which starts at 0 shows."""
    return -64 * (2 + old.abs())


def within_one(old: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
    return old / old.nan_to_num(0, 0, 0).abs().max().clamp(min=1)


def junk(old: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
    return 20 + 80 * draws


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """The same values in a type that every operation takes. Only the largest of uint64 wrap around."""
    if str(tensor.dtype) in ("torch.uint16", "torch.uint32", "torch.uint64"):
        return tensor.long()
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor


def largest(values: Iterable[Any]) -> float:
    """The greatest magnitude in some arrays. A NaN counts as infinite."""
    tensors = (widened(as_tensor(value)) for value in values if is_numeric_array(value) and math.prod(value.shape))
    floats = (tensor for tensor in tensors if tensor.is_floating_point())
    return max((float(tensor.abs().max().nan_to_num(math.inf, math.inf)) for tensor in floats), default=0.0)


def _rewrite(recipe: Recipe, seed: int, array: Any) -> None:
    import torch

    generator = None
    for target in _parts(distinct(array)):
        tensor = as_tensor(target)
        generator = generator or torch.Generator(tensor.device).manual_seed(seed)
        old = widened(tensor)
        new = recipe(old, torch.rand(old.shape, generator=generator, dtype=old.dtype, device=old.device))
        limit = torch.finfo(tensor.dtype).max
        new = new.clamp(-limit, limit).where(old.isfinite() | new.isfinite(), new).to(tensor.dtype)
        if isinstance(target, torch.Tensor):
            tensor.copy_(new)
        else:
            target[...] = new.numpy()


def _parts(array: Any) -> list[Any]:
    rows = max(1, _CHUNK // max(1, math.prod(array.shape[1:])))
    return [array[at : at + rows] for at in range(0, len(array), rows)] if array.shape else [array]


def count(observer: Observer, name: str) -> int:
    """How many places in memory an array has."""
    return math.prod(distinct(observer.original(name)).shape)


def distinct(array: Any) -> Any:
    """A view of the array that has each place in memory once, where broadcasting repeats it."""
    array = array.detach() if hasattr(array, "detach") else array
    strides = array.stride() if hasattr(array, "stride") else array.strides
    return array[tuple(slice(None) if stride else slice(1) for stride in strides)] if strides else array


def _is_constant(array: Any) -> bool:
    # Three elements settle it for nearly all real data, and load no kernel on a GPU.
    places = ([0 for _ in array.shape], [size // 2 for size in array.shape], [-1 for _ in array.shape])
    first, *others = (array[tuple(place)].item() for place in places)
    if any(repr(other) != repr(first) and other != first for other in others):
        return False
    bits = _bits(array)  # So a NaN equals itself.
    return bool(bits.min() == bits.max())


def _bits(array: Any) -> Any:
    """A view of the array as integers."""
    if hasattr(array, "detach"):
        return array.view(getattr(sys.modules["torch"], f"int{8 * array.element_size()}"))
    return array.view(f"i{array.itemsize}")
