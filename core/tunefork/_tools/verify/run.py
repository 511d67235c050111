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
from ..._model.space import Space
from ..._run.settings import Settings, as_list, read_check, read_shape, whole_number
from ..._run.targets import build_kernel, full_shape
from ..._spelling import parse_pairs
from .calls import Calls, CaseCall, Refused
from .commands import Commands
from .configs import covered_values, named_configs, pick_configs
from .results import Stop, Verification
from .shapes import Case, Room, list_cases, tile_sizes
from .shrink import Sighting, shrink
from .tally import Tally
from .verdicts import judge

_BUDGET_S, _MAX_CONFIGS = 60.0, 256
# The most configs in one run of the judge. The budget is looked at between runs.
_BATCH = 32
# So many witnesses join a batch that is too small for a fair vote.
_WITNESSES = 8
# Once a config has failed, this share of the budget is kept for shrinking.
_SHRINKING_SHARE = 0.25

Choice = Mapping[str, Any] | str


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
    picker = _Picker(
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


def _read_choice(choice: Choice) -> Mapping[str, Any]:
    return parse_pairs(choice) if isinstance(choice, str) else as_config(choice)


def _dtypes(kernel: Kernel, dtype: object) -> Sequence[str | None]:
    declared = list(dict.fromkeys(map(dtype_name, kernel.dtypes)))
    if dtype is None:
        return declared or [None]
    if declared and dtype_name(dtype) not in declared:
        name = kernel.name or "the kernel"
        raise UsageError(f"{name} does not support the dtype {dtype!r}: choose from {', '.join(declared)}")
    return [dtype_name(dtype)]


@attrs.define(eq=False, kw_only=True)
class _Picker:
    """Says which configs one run checks at each call, and which may be their witnesses."""

    wanted: Mapping[str, Any] | None
    witnesses: Sequence[Mapping[str, Any]]
    limit: int
    seed: int
    sampled: bool = False
    _last: tuple[Space, list[Config], bool] | None = None

    def configs_at(self, call: CaseCall) -> list[Config]:
        if not self.wanted:
            configs, sampled = self._sample(call)
        else:
            configs = named_configs(call.space, self.wanted, self.limit + 1)
            if not configs and call.default is not None:
                configs = named_configs(Space.of([call.default]), self.wanted, 1)
            sampled = len(configs) > self.limit
            del configs[self.limit :]
        self.sampled |= sampled
        return configs

    def witnesses_at(self, call: CaseCall) -> list[Config]:
        if not self.witnesses:
            return self._sample(call)[0]
        spaces = [call.space] if call.default is None else [call.space, Space.of([call.default])]
        return [found for each in self.witnesses for space in spaces for found in named_configs(space, each, 1)]

    def _sample(self, call: CaseCall) -> tuple[list[Config], bool]:
        if self._last is None or self._last[0] is not call.space:
            self._last = (call.space, *pick_configs(call.space, self.limit, self.seed))
        _, configs, sampled = self._last
        # The space's own object is kept where it has one, as that may carry a hook.
        first = [] if call.default is None else [next((each for each in configs if each == call.default), call.default)]
        return list(dict.fromkeys([*first, *configs])), sampled


class _Run:
    """One call of `verify`. It decides what runs next, and its tally keeps what came of it."""

    def __init__(
        self,
        calls: Calls,
        picker: _Picker,
        tally: Tally,
        free: Sequence[str],
        budget_s: float,
        progress: Callable[[Verification], object] | None,
    ) -> None:
        self._calls, self._picker, self._tally, self._progress = calls, picker, tally, progress
        self._free, self._budget_s, self._started = free, budget_s, time.monotonic()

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
            known = {*call.space.tunables, *call.plan.problem.space.tunables, *(call.default or ())}
            for choice in (self._picker.wanted or {}, *self._picker.witnesses):
                if unknown := [name for name in choice if name not in known]:
                    raise UsageError(f"there is no tunable {unknown[0]!r}: choose from {', '.join(sorted(known))}")
            tiles, elements = tile_sizes(value for _, value in covered_values(call.space)), call.elements
            del call
        powers = {name: self._calls.growth(default, elements, name) for name in self._free}
        cases = list_cases(Room(default.shape, powers), tiles, dtypes, self._picker.seed)
        self._tally.shapes_planned = len(cases)
        return cases

    def _search(self, cases: Sequence[Case]) -> Stop:
        """The first batch of configs leads the way through the cases, the second follows at half its pace, and so on."""
        turns = [(at + 1, at, 0) for at in range(len(cases))]
        while turns:
            _, at, batch = heapq.heappop(turns)
            try:
                if self._try(cases[at], batch):
                    heapq.heappush(turns, ((at + 1) * (batch + 2), at, batch + 1))
            except Refused as refusal:
                self._tally.skip(cases[at], str(refusal))
            except UsageError as error:
                if at == 0:  # What is wrong at the kernel's own shape is no matter of shapes.
                    raise
                self._tally.skip(cases[at], str(error))
            self._report()
            share = 1 - _SHRINKING_SHARE if self._tally.sightings else 1
            if turns and self._elapsed_s >= share * self._budget_s:
                return "budget"
            if self._tally.all_failed and not callable(self._calls.kernel.space) and self._calls.kernel.space:
                break
        return "done"

    def _try(self, case: Case, batch: int) -> bool:
        """Check one batch of the case's configs. Returns whether it has a further one."""
        call, failed = self._calls.at(case), self._tally.sightings
        configs = self._picker.configs_at(call)
        self._tally.plan(configs)
        if not configs:
            raise Refused("its space has no such config")
        count = -(-len(configs) // _BATCH)
        members = configs[batch * len(configs) // count : (batch + 1) * len(configs) // count]
        if members := [config for config in members if config not in failed]:
            others = [each for each in self._picker.witnesses_at(call) if each not in failed and each not in members]
            if not self._picker.witnesses:
                # Configs that share the named values may share a fault, so the others must be able to outvote them.
                del others[max(_WITNESSES, len(members) + 1) if self._picker.wanted else _WITNESSES :]
                if not self._picker.wanted and len(members) > _WITNESSES:
                    others = []
            self._tally.add(case, judge(call.plan, members, others))
        return batch + 1 < count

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

            def allowed(config: Config) -> bool:
                return config in call.space or config == call.default

            suspects = [each.trial.config for each in group if allowed(each.trial.config)]
            sound = dict.fromkeys(config for each in group for config in each.witnesses if allowed(config))
            # Those that failed at no case are the likeliest to be right at this one.
            witnesses = [each for each in sound if each not in self._tally.sightings]
            if len(witnesses) < 2:
                witnesses = [each for each in sound if each not in suspects]
            del witnesses[_WITNESSES:]
            # In a vote, the suspects of one run must be fewer than the witnesses.
            step = max(1, len(witnesses) - 1) if call.plan.problem.reference is None else _BATCH
            for start in range(0, len(suspects), step):
                verdicts = judge(call.plan, suspects[start : start + step], witnesses)
                seen += (Sighting(trial, case, verdicts.sound) for trial in verdicts.failed)
        except (Refused, UsageError):
            pass
        return seen
