"""`tunefork.verify`: goes through the cases within a budget, and then shrinks what failed."""

from __future__ import annotations

import heapq
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from ..._errors import UsageError
from ..._model.arrays import dtype_name
from ..._model.config import Config, as_config
from ..._model.contracts import KernelSource, Provider
from ..._model.kernel import Check, Kernel
from ..._run.settings import Settings, as_list, read_check, read_shape
from ..._run.targets import build_kernel, full_shape
from ..._spelling import parse_pairs, whole_number
from .batches import MAX_BATCH, WITNESSES, Pace, Picker
from .calls import Calls, Refused
from .commands import Commands
from .configs import covered_values
from .results import Stop, Verification
from .shapes import Case, Room, list_cases, tile_sizes
from .shrink import Sighting, shrink
from .tally import Tally
from .verdicts import judge

_BUDGET_S, _MAX_CONFIGS = 60.0, 256
# A batch should take about this share of the budget.
_BATCH_SHARE = 0.05
# Once a config has failed, this share of the budget is kept for shrinking.
_SHRINKING_SHARE = 0.25


def verify(
    target: str | Kernel | KernelSource,
    *,
    shape: Mapping[str, int] | str | None = None,
    dtype: Any = None,
    budget: float | str | None = None,
    seed: int = 0,
    config: Mapping[str, Any] | str | None = None,
    witnesses: Sequence[Mapping[str, Any] | str] = (),
    max_configs: int | None = None,
    check: Check | str | None = None,
    outputs: Sequence[str] | str | None = None,
    timeout: float | str | None = None,
    provider: str | Provider | None = None,
    progress: Callable[[Verification], object] | None = None,
) -> Verification:
    """Check a kernel's configs at awkward shapes, and shrink each failure. Nothing is timed or stored.

    Args:
        target: A `Kernel`, or a target's text such as "kernels.py:softmax".
        shape: Sizes to hold fixed. The others vary.
        dtype: The one dtype to try. By default, all that the kernel declares.
        budget: Seconds, 60 by default. The batch of configs that is running when they end is finished.
        seed: Decides the arguments that `make_args` draws, the mixed shapes, and the sample of a vast space.
        config: Check only the configs that have these values.
        witnesses: The configs to run beside those, as voters. By default, some of the space.
        max_configs: A space with more configs than this, 256 by default, is sampled.
        check: Tolerances or a function, as in `tune`. So are `outputs`, `timeout` and `provider`.
        progress: Called with what is known so far, after each step and after Ctrl-C.

    Raises:
        UsageError: An argument is wrong.
    """
    limits: dict[str, Any] = {} if timeout is None else {"timeout": timeout}
    settings = Settings(provider=provider, budget=budget, seed=seed, store=False, **limits)
    limit = _MAX_CONFIGS if max_configs is None else whole_number("max_configs", max_configs, 1)
    held = {} if shape is None else read_shape(shape)
    picker = Picker(
        wanted=None if config is None else _read_choice(config),
        witnesses=[_read_choice(each) for each in ([witnesses] if isinstance(witnesses, Mapping | str) else witnesses)],
        limit=limit,
        seed=settings.seed,
    )
    judging: dict[str, Any] = {}
    if check is not None:
        judging["check"] = read_check(check)
    if outputs is not None:
        judging["outputs"] = as_list(outputs)
    if not isinstance(target, str | Kernel | KernelSource):
        raise UsageError("verify must make arguments for each shape: give a Kernel, or a target's name")
    kernel, device = build_kernel(target, provider)
    kernel = attrs.evolve(kernel, **judging)
    dtypes = _dtypes(kernel, dtype)
    default = Case(tuple(full_shape(kernel, held).items()), dtypes[0])
    repeated = {
        "seed": settings.seed or None,
        **judging,
        "max_configs": max_configs,
        "timeout": None if timeout is None else settings.timeout,
        "provider": provider,
    }
    commands = Commands(target, {name: value for name, value in repeated.items() if value is not None})
    tally = Tally(kernel, settings.seed, commands, picker.wanted)
    free = [name for name, size in default.sizes if name not in held and type(size) is int and size >= 1]
    run = _Run(Calls(kernel, device, settings), picker, tally, free, settings.budget or _BUDGET_S, progress)
    return run.carry_out(default, dtypes)


def _read_choice(choice: Mapping[str, Any] | str) -> Mapping[str, Any]:
    return parse_pairs(choice) if isinstance(choice, str) else as_config(choice)


def _dtypes(kernel: Kernel, dtype: object) -> Sequence[str | None]:
    declared = list(dict.fromkeys(map(dtype_name, kernel.dtypes)))
    if dtype is None:
        return declared or [None]
    if declared and dtype_name(dtype) not in declared:
        name = kernel.name or "the kernel"
        raise UsageError(f"{name} does not support the dtype {dtype!r}: choose from {', '.join(declared)}")
    return [dtype_name(dtype)]


class _Run:
    """One call of `verify`. It decides what runs next, and its tally keeps what came of it."""

    def __init__(
        self,
        calls: Calls,
        picker: Picker,
        tally: Tally,
        free: Sequence[str],
        budget_s: float,
        progress: Callable[[Verification], object] | None,
    ) -> None:
        self._calls, self._picker, self._tally, self._progress = calls, picker, tally, progress
        self._free, self._budget_s, self._started = free, budget_s, time.monotonic()
        self._pace = Pace(_BATCH_SHARE * budget_s)
        self._space_is_fixed = False

    def carry_out(self, default: Case, dtypes: Sequence[str | None]) -> Verification:
        try:
            stopped = self._search(self._list_cases(default, dtypes))
            self._shrink()
        except KeyboardInterrupt:
            self._report("interrupted")
            raise
        if self._picker.wanted and self._tally.no_config_matched:
            raise UsageError(f"no config of {self._tally.name} has {Config(self._picker.wanted)} at the shapes tried")
        return self._report(stopped)

    @property
    def _elapsed_s(self) -> float:
        return time.monotonic() - self._started

    def _report(self, stopped: Stop = "done") -> Verification:
        found = self._tally.summary(self._elapsed_s, stopped, self._picker.sampled)
        if self._progress is not None:
            self._progress(found)
        return found

    def _list_cases(self, default: Case, dtypes: Sequence[str | None]) -> list[Case]:
        tiles, elements = [], 0
        try:
            call = self._calls.at(default)
        except Refused:
            pass  # The search meets the refusal again, and reports it.
        else:
            self._picker.refuse_unknown_names(call)
            self._space_is_fixed = call.is_fixed
            tiles, elements = tile_sizes(value for _, value in covered_values(call.space)), call.elements
            del call
        powers = {name: self._calls.growth(default, elements, name) for name in self._free}
        cases = list_cases(Room(default.shape, powers), tiles, dtypes, self._picker.seed)
        self._tally.shapes_planned = len(cases)
        return cases

    def _search(self, cases: Sequence[Case]) -> Stop:
        """Each case's first batch leads the way. Second batches follow at half that pace, and so on."""
        turns = [(at + 1, at, 0) for at in range(len(cases))]
        while turns:
            turn, at, start = heapq.heappop(turns)
            try:
                if (following := self._try(cases[at], start)) is not None:
                    heapq.heappush(turns, (turn + at + 1, at, following))
            except Refused as refusal:
                self._tally.skip(cases[at], str(refusal))
            except UsageError as error:
                if at == 0:  # What is wrong at the kernel's own shape is no matter of shapes.
                    raise
                self._tally.skip(cases[at], str(error))
            self._report()
            if self._space_is_fixed and self._tally.all_failed:
                break
            share = 1 - _SHRINKING_SHARE if self._tally.sightings else 1
            if turns and self._elapsed_s >= share * self._budget_s:
                return "budget"
        return "done"

    def _try(self, case: Case, start: int) -> int | None:
        """Check a batch of the case's configs, from the position `start`. Returns where the next starts, if any."""
        call, failed = self._calls.at(case), self._tally.sightings
        configs = self._picker.configs_at(call)
        self._tally.plan(configs)
        if not configs:
            raise Refused("its space has no such config")
        left = [config for config in configs[start:] if config not in failed]
        if not left:
            return None
        batch, began_s = left[: self._pace.batch_size(call, len(left))], self._elapsed_s
        witnesses = self._picker.witnesses_for(batch, call, failed)
        self._tally.add(case, judge(call, batch, witnesses, trusted=bool(self._picker.witnesses)))
        self._pace.note(call, len(batch), self._elapsed_s - began_s)
        return configs.index(batch[-1]) + 1 if len(batch) < len(left) else None

    def _shrink(self) -> None:
        until_s = max(self._budget_s, self._elapsed_s + _SHRINKING_SHARE * self._budget_s)
        for smaller in shrink(list(self._tally.sightings.values()), self._free, self._retry):
            if smaller is not None:
                self._tally.sightings[smaller.trial.config] = smaller
            elif self._elapsed_s >= until_s:
                return
            else:
                self._report()

    def _retry(self, case: Case, group: Sequence[Sighting]) -> list[Sighting]:
        seen: list[Sighting] = []
        try:
            call = self._calls.at(case)
            suspects = [each.trial.config for each in group if call.allows(each.trial.config)]
            sound = dict.fromkeys(config for each in group for config in each.witnesses if call.allows(config))
            # Those that failed at no case are the likeliest to be right at this one.
            witnesses = [each for each in sound if each not in self._tally.sightings]
            if len(witnesses) < 2:
                witnesses = [each for each in sound if each not in suspects]
            del witnesses[WITNESSES:]
            # In a vote, the suspects of one run must be fewer than the witnesses.
            step = max(1, len(witnesses) - 1) if call.votes else MAX_BATCH
            for start in range(0, len(suspects), step):
                verdicts = judge(call, suspects[start : start + step], witnesses, trusted=True)
                seen += (Sighting(trial, case, verdicts.sound) for trial in verdicts.failed)
        except (Refused, UsageError):
            pass
        return seen
