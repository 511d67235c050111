"""Compares two tensors element by element, in chunks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy
import torch

from .tolerance import HUGE, Deviation, Tolerance, between_fills, roundoff_of, rtol_of

_CHUNK = 1 << 24
_OUTLIER = 8
_PLAIN_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class ExpectedTensor:
    """One tensor that others are held to. It keeps its scales and the last tensor that passed, to spare work."""

    def __init__(self, tensor: torch.Tensor, start: torch.Tensor | None = None) -> None:
        self.tensor, self._start = tensor, start
        self.deviation: Deviation | None = None
        """That of the last tensor that `mismatch` passed, if it has floats and the limit was not the user's."""
        self._scales: torch.Tensor | None = None
        self._passed: tuple[torch.Tensor, Deviation] | None = None

    def mismatch(self, actual: torch.Tensor, tolerance: Tolerance) -> str | None:
        try:
            return self._mismatch(actual, tolerance)
        except torch.OutOfMemoryError:
            self.tensor, self._scales, self._passed = self.tensor.cpu(), None, None
        return self._mismatch(actual, tolerance)

    def _mismatch(self, actual: torch.Tensor, tolerance: Tolerance) -> str | None:
        expected, self.deviation = self.tensor, None
        if (tolerance.same_dtype or tolerance.exact) and actual.dtype != expected.dtype:
            return f"is of type {actual.dtype}, not {expected.dtype}"
        if actual.shape != expected.shape:
            return f"has shape {tuple(actual.shape)}, not {tuple(expected.shape)}"
        if not expected.numel():
            return None
        actual = actual.to(expected.device)
        rounds = any(tensor.is_floating_point() or tensor.is_complex() for tensor in (actual, expected))
        if tolerance.exact:
            wrong = (_bytes(actual) != _bytes(expected)).any(dim=1)
        elif rounds and not tolerance.is_users:
            deviation = self._deviation(actual, tolerance.negligible)
            if deviation.worst <= tolerance.relative(str(actual.dtype), str(expected.dtype)):
                self.deviation = deviation
                return None
            wrong = self._outside(actual, tolerance)
        elif rounds or (tolerance.atol or 0) >= 1:
            wrong = self._outside(actual, tolerance)
        else:
            wrong = (_integers(actual) != _integers(expected)).reshape(-1)
        if not (count := int(wrong.count_nonzero())):
            return None
        first = int(wrong.view(torch.uint8).argmax())
        # PyTorch's function of this name imports SymPy, which takes most of a second.
        index = tuple(int(part) for part in numpy.unravel_index(first, tuple(expected.shape) or (1,)))
        got, wanted = (tensor.reshape(expected.shape or (1,))[index].item() for tensor in (actual, expected))
        where = (
            f"at {list(index)} it is {got:.6g}, not {wanted:.6g}"
            if rounds and not tolerance.exact
            else f"at {list(index)} it is {got}, not {wanted}"
        )
        return f"differs in {count:,} of {expected.numel():,} elements: {where}"

    def _deviation(self, actual: torch.Tensor, negligible: float) -> Deviation:
        expected, count = self.tensor, actual.numel()
        floats = [str(each.dtype) for each in (actual, expected) if each.is_floating_point() or each.is_complex()]
        dtype = max(floats, key=lambda name: (roundoff_of(name), rtol_of(name)))
        # Most configs give the very same bits as another, which is far quicker to see.
        known, deviation = self._passed or (expected, Deviation(0.0, 0.0, count, dtype))
        comparable = actual.dtype in _PLAIN_FLOATS
        if comparable and actual.dtype == known.dtype and actual.equal(known):
            return deviation
        wide, step = _common_type(actual.dtype, expected.dtype), _least_step(actual, expected) + negligible
        got, wanted, scales = _rows(actual), _rows(expected), self._row_scales(wide)
        figures = []
        for part in _parts(wanted):
            a, e = got[part].to(wide), wanted[part].to(wide)
            shares = (a - e).abs().sub_(step).clamp_(min=0)
            same = (shares == 0) | (a == e) | ((a != a) & (e != e))
            shares.div_(_sizes(e).maximum(scales[part[0]])).nan_to_num_(math.inf, math.inf).masked_fill_(same, 0)
            figures.append(torch.stack([shares.max(), shares.sum(), shares.square_().sum()]).tolist())
        worsts, sums, squares = zip(*figures, strict=True)
        deviation = Deviation(max(worsts), math.sqrt(sum(squares) / count), count, dtype, sum(sums) / count)
        if comparable and count <= _CHUNK and deviation.worst < 1:
            self._passed = (actual.clone(), deviation)
        return deviation

    def _outside(self, actual: torch.Tensor, tolerance: Tolerance) -> torch.Tensor:
        expected = self.tensor
        rtol = tolerance.relative(str(actual.dtype), str(expected.dtype))
        wide = _common_type(actual.dtype, expected.dtype)
        if tolerance.atol is not None:
            atol = torch.tensor(tolerance.atol, dtype=wide.to_real(), device=expected.device)
        else:
            atol = self._row_scales(wide) * rtol + _least_step(actual, expected) + tolerance.negligible
        got, wanted = _rows(actual), _rows(expected)
        atol = atol.expand(len(wanted), 1)
        wrong = torch.empty(wanted.shape, dtype=torch.bool, device=wanted.device)
        for part in _parts(wanted):
            a, e = got[part].to(wide), wanted[part].to(wide)
            relative = _sizes(e).mul_(rtol)
            limit = relative.maximum(atol[part[0]]) if tolerance.atol is None else relative.add_(atol[part[0]])
            wrong[part] = ~(((a - e).abs() <= limit) | (a == e) | ((a != a) & (e != e)))
        return wrong.reshape(-1)

    def _row_scales(self, wide: torch.dtype) -> torch.Tensor:
        """The typical size of the elements of each row, or of the whole tensor where that is larger.

        A sum's error follows the size of its terms, not its own, and neighbours are the best guess at that.
        Zeros, non-finite values, leftovers and a mask's fill do not count. Outliers are clipped, so that one cannot
        excuse the rest.
        """
        if self._scales is None:
            rows, starts = _rows(self.tensor), None
            least, greatest = _extremes(_own_values(rows, None, part, wide) for part in _parts(rows))
            if self._start is not None and max(-least, greatest) >= HUGE:
                starts = _rows(self._start.to(rows.device))
                least, greatest = _extremes(_own_values(rows, starts, part, wide) for part in _parts(rows))
            low, high = between_fills(least, greatest)
            real = {"dtype": torch.float64, "device": rows.device}
            counts = torch.zeros(len(rows), 1, **real)  # type: ignore[call-overload]
            clip = torch.full_like(counts, float("inf"))
            for first in (True, False, False):
                sums = torch.zeros_like(counts)
                for part in _parts(rows):
                    values = _own_values(rows, starts, part, wide)
                    sizes = values.abs().masked_fill_((values <= low) | (values >= high), 0)
                    if first:
                        counts[part[0]] += sizes.count_nonzero(dim=1)[:, None]
                    sizes = torch.minimum(sizes, clip[part[0]].to(sizes.dtype))
                    sums[part[0]] += sizes.sum(dim=1, keepdim=True, dtype=torch.float64)
                overall = sums.sum() / counts.sum().clamp(min=1)
                # A short row is too small a sample to have a scale of its own.
                scales = (sums / counts.clamp(min=_OUTLIER * 2)).maximum(overall)
                clip = scales * _OUTLIER
            self._scales = scales
        return self._scales.to(wide.to_real())


def _own_values(
    rows: torch.Tensor, starts: torch.Tensor | None, part: tuple[slice, slice], wide: torch.dtype
) -> torch.Tensor:
    """A part of the rows as real numbers, with 0 for those that are not finite, or are huge and were there before."""
    values = rows[part].to(wide)
    if starts is not None:
        values = values.masked_fill((values == starts[part].to(wide)) & (values.abs() >= HUGE), 0)
    return (values.abs() if wide.is_complex else values).nan_to_num(0.0, 0.0, 0.0)


def _extremes(parts: Iterable[torch.Tensor]) -> tuple[float, float]:
    lows, highs = zip(*((float(part.min()), float(part.max())) for part in parts), strict=True)
    return min(lows), max(highs)


def _common_type(*dtypes: torch.dtype) -> torch.dtype:
    if any(dtype.is_complex for dtype in dtypes):
        return torch.complex128
    return torch.float32 if all(dtype.is_floating_point and dtype.itemsize <= 4 for dtype in dtypes) else torch.float64


def _least_step(*tensors: torch.Tensor) -> float:
    """Near zero a float has fixed steps, so a relative limit alone would be finer than the type."""
    infos = [torch.finfo(tensor.dtype) for tensor in tensors if tensor.is_floating_point()]
    return max((info.smallest_normal * info.eps for info in infos), default=0.0)


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    """A row of bytes for each element."""
    dense = tensor.resolve_conj().reshape(-1).clone(memory_format=torch.contiguous_format)
    return dense.view(torch.uint8).view(-1, tensor.element_size())


def _sizes(values: torch.Tensor) -> torch.Tensor:
    return values.abs().nan_to_num_(0.0, 0.0, 0.0)


def _integers(tensor: torch.Tensor) -> torch.Tensor:
    # A poisoned bool holds 255, which must not pass for True.
    return (tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor).to(torch.int64)


def _rows(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.reshape(-1, tensor.shape[-1] if tensor.dim() else 1)


def _parts(rows: torch.Tensor) -> Iterator[tuple[slice, slice]]:
    height = max(1, _CHUNK // rows.shape[1])
    for top in range(0, len(rows), height):
        for left in range(0, rows.shape[1], _CHUNK):
            yield slice(top, top + height), slice(left, left + _CHUNK)
