"""What a profile says: the GPU time of each kernel, and what tuning has done for it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import attrs

from ..._text import counted, duration, table_lines

State = Literal["tuned", "guessed", "tunable", "left alone", "other"]

JSON_VERSION = 1
_MAX_ROWS, _MAX_NAME = 20, 64
# They make PyTorch's kernels read alike for their first 60 characters.
_CLUTTER = ("void ", "at::native::", "(anonymous namespace)::")


@attrs.frozen
class KernelTime:
    """All the runs of the kernels that have one name."""

    name: str
    """As the GPU's profiler has it."""
    calls: int
    time_us: float
    state: State = attrs.field(default="other", kw_only=True)
    """It is "tunable" if `--all` could search it, and "other" if no adapter knows it, as with cuBLAS's and copies."""
    why: str | None = attrs.field(default=None, kw_only=True)
    """Why it is left alone."""
    saved_us: float | None = attrs.field(default=None, kw_only=True)
    """An estimate of how much longer it would have taken as written, or with its `default=`."""
    function: str | None = attrs.field(default=None, kw_only=True)
    """The name that the store and `--only` know it by."""
    keys: int = attrs.field(default=0, kw_only=True)
    winners: int = attrs.field(default=0, kw_only=True)
    """How many of those keys have one."""
    autotuned: bool = attrs.field(default=False, kw_only=True)
    shapes: Sequence[Mapping[str, Any]] = attrs.field(factory=list, kw_only=True, hash=False)
    """Under `tunefork profile --shapes`: the `sizes` that its arguments had, each with the number of `calls`."""

    @property
    def short_name(self) -> str:
        name = self.name
        for part in _CLUTTER:
            name = name.replace(part, "")
        return name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 3]}..."


@attrs.define
class Profile:
    """The kernels that ran on GPUs, with the longest total first. `print` makes a table of it."""

    kernels: tuple[KernelTime, ...] = ()

    @classmethod
    def of(cls, lines: Iterable[KernelTime]) -> Profile:
        """Lines with one name, as from several processes, are added up."""
        merged: dict[str, KernelTime] = {}
        for line in lines:
            merged[line.name] = _sum(merged[line.name], line) if line.name in merged else line
        return cls(tuple(sorted(merged.values(), key=lambda line: (-line.time_us, line.name))))

    @property
    def time_us(self) -> float:
        """The sum of all kernels' times. Kernels that overlap each count in full, and idle time does not count."""
        return sum(line.time_us for line in self.kernels)

    def share(self, line: KernelTime) -> float:
        return line.time_us / (self.time_us or 1)

    def to_dict(self) -> dict[str, Any]:
        """The profile as JSON data, as `--json` prints it."""
        total_us = self.time_us
        kernels = [{**attrs.asdict(line), "share": line.time_us / (total_us or 1)} for line in self.kernels]
        return {"version": JSON_VERSION, "time_us": total_us, "kernels": kernels}

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> list[str]:
        if not self.kernels:
            return ["no kernel ran on a GPU"]
        shown, rest = self.kernels[:_MAX_ROWS], self.kernels[_MAX_ROWS:]
        if rest:
            calls, time_us = sum(line.calls for line in rest), sum(line.time_us for line in rest)
            shown += (KernelTime(counted(len(rest), "more kernel"), calls, time_us),)
        rows = [["kernel", "state", "calls", "GPU time", "share", "saved"]]
        for line in shown:
            state, saved = "" if line.state == "other" else line.state, line.saved_us
            figures = [f"{line.calls:,}", duration(line.time_us), f"{self.share(line):.1%}"]
            rows.append([line.short_name, state, *figures, "" if saved is None else duration(saved)])
        reasons = [f"{line.short_name} is left alone: {line.why}" for line in shown if line.why]
        return [*table_lines(rows, left=2), *reasons, self.summary()]

    def summary(self) -> str:
        """One sentence on how much of the time tuning can reach."""
        shares: dict[str, float] = {}
        for line in self.kernels:
            shares[line.state] = shares.get(line.state, 0) + line.time_us / (self.time_us or 1)
        parts = [f"{shares[state]:.0%} {state}" for state in ("tuned", "guessed", "tunable") if state in shares]
        text = f"{duration(self.time_us)} of GPU time: {', '.join(parts) or 'none of it in a kernel to tune'}"
        saved_us = sum(line.saved_us or 0 for line in self.kernels)
        return text + (f"; about {duration(saved_us)} saved" if saved_us else "")


def _sum(first: KernelTime, second: KernelTime) -> KernelTime:
    saved_us = None if first.saved_us is None or second.saved_us is None else first.saved_us + second.saved_us
    return attrs.evolve(
        max(first, second, key=lambda line: line.time_us),
        calls=first.calls + second.calls,
        time_us=first.time_us + second.time_us,
        saved_us=saved_us,
        shapes=[*first.shapes, *second.shapes],
        keys=max(first.keys, second.keys),
        winners=max(first.winners, second.winners),
    )
