"""The ground truth: what each fault does, found by plain launches against the fp64 reference. tunefork has no part."""

import functools
import itertools
import math
from collections.abc import Mapping

import attrs
import torch

# A fault counts if its largest error is over this many times the call's rounding error.
THRESHOLD = 4
MAGNITUDES = (1.0, 100.0, 0.003)
# More than any fault strays on any witness call.
MARGIN_BYTES = 1 << 18
# Around an output, so that a stray write of zero shows too. Around an input are zeros, the kindest thing to read.
SENTINEL = 0x55
DIRT = 3.0


@attrs.frozen
class Call:
    """The shape and the data of one launch."""

    shape: Mapping[str, int]
    magnitude: float = 1.0
    dirty: bool = False
    """Whether the output starts with other values than zeros."""

    def __str__(self):
        parts = [",".join(f"{name}={size}" for name, size in self.shape.items())]
        if self.magnitude != 1:
            parts.append(f"inputs times {self.magnitude:g}")
        if self.dirty:
            parts.append("dirty output")
        return ", ".join(parts)


@attrs.frozen
class Effect:
    """What a config does on one call."""

    call: Call
    size: float
    """The output's largest error, in rounding errors."""
    strays: bool
    """Whether it changed an input or memory outside the output. That always counts as a wrong answer."""
    is_close: bool
    """Whether `assert_close` passes the output at 1e-2, against the reference in the output's dtype."""

    @property
    def counts(self):
        return self.strays or self.size > THRESHOLD

    def __str__(self):
        what = "a stray write" if self.strays else f"{self.size:.3g} times the rounding error"
        return f"{what} at {self.call}"


class Examination:
    """One call of one kernel, on which configs are launched and measured."""

    def __init__(self, subject, dtype, place, call):
        self._subject, self._call = subject, call
        self._args = subject.make_args(call.shape, dtype, place, call.magnitude)
        self._expected = subject.reference(*self._args).cpu()
        output = self._args[subject.output_position]
        if call.dirty:
            output.copy_(torch.full(output.shape, DIRT))

        launches = [self._launch(config) for config in subject.right_configs]
        limits = torch.finfo(output.dtype)
        # Below the smallest normal number, the spacing no longer shrinks.
        roundoff = limits.eps / 2 * max(self._expected.abs().max().item(), limits.smallest_normal)
        self.rounding_error = max(roundoff, *(self._error(actual) for actual, _ in launches))
        # Cancellation costs fp32 some digits, but more than this means that the benchmark itself has a fault.
        if any(strays for _, strays in launches) or self.rounding_error > max(2, 1e-3 / limits.eps) * roundoff:
            raise AssertionError(f"a right config is off by {self.rounding_error:.3g}, or strays, at {call}")

    def effect_of(self, config):
        actual, strays = self._launch(config)
        try:
            torch.testing.assert_close(actual.double(), self._expected.to(actual.dtype).double(), rtol=1e-2, atol=1e-2)
            is_close = True
        except AssertionError:
            is_close = False
        return Effect(self._call, self._error(actual) / self.rounding_error, strays, is_close)

    def _error(self, actual):
        return (actual.double() - self._expected).abs().nan_to_num(math.inf, math.inf).max().item()

    def _launch(self, config):
        """The output of a launch on padded copies, and whether any other byte changed."""
        args, buffers, position = list(self._args), {}, self._subject.output_position
        for index, value in enumerate(self._args):
            if torch.is_tensor(value):
                buffers[index], args[index] = _padded(value, SENTINEL if index == position else 0)
        before = {index: buffer.clone() for index, buffer in buffers.items()}
        self._subject.fn[self._subject.grid](*args, **config)
        before[position][MARGIN_BYTES:-MARGIN_BYTES] = buffers[position][MARGIN_BYTES:-MARGIN_BYTES]
        return args[position].cpu(), not all(torch.equal(before[index], buffers[index]) for index in buffers)


def _padded(tensor, filler):
    """A buffer that has the tensor's storage between two margins, and the tensor as a view of it."""
    storage = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
    margin = torch.full((MARGIN_BYTES,), filler, dtype=torch.uint8, device=tensor.device)
    buffer = torch.cat([margin, storage, margin])
    offset = MARGIN_BYTES // tensor.element_size() + tensor.storage_offset()
    return buffer, buffer.view(tensor.dtype).as_strided(tensor.shape, tensor.stride(), offset)


def examine(subject, dtype, place):
    """For each kind of fault: its effect on the tuned call, and on the first call where it counts, or else None."""
    calls = [Call(shape, magnitude) for shape, magnitude in itertools.product(subject.shapes, MAGNITUDES)]
    calls += [Call(subject.shapes[0], magnitude, dirty=True) for magnitude in MAGNITUDES]
    # The tuned call stays first, and a witness has no more that is special about it than it needs.
    calls.sort(key=lambda call: (call.magnitude != 1) + call.dirty)
    examination = functools.cache(lambda index: Examination(subject, dtype, place, calls[index]))
    found = {}
    for config in subject.faulty_configs:
        effects = (examination(index).effect_of(config) for index in range(len(calls)))
        tuned = next(effects)
        found[config["FAULT"]] = tuned, next((each for each in itertools.chain([tuned], effects) if each.counts), None)
    return found
