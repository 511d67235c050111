"""Has configs judged on one call, and reads from the trials who is to blame: a config, the case, or nobody."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import attrs

from ..._errors import TuneforkError, UsageError, describe, first_line
from ..._model.config import Config
from ..._model.result import FAULTY, Checked, Result, Trial
from ..._run.plan import Plan
from .calls import CaseCall, Refused

# These come from the device or the compiler. Triton's interpreter has no compile step, so it raises them at the launch.
_CANNOT_RUN = re.compile(
    r"OutOfResources|OutOfMemoryError|OUT_OF_RESOURCES|OUT_OF_MEMORY|out of memory|too many resources requested"
    r"|does not fit the device|CompilationError|CompileTimeAssertionFailure"
    r"|must be a power of 2|exceeds triton maximum tensor numel|Input shapes should have"
    r"|InterpreterError: .*AssertionError"  # A static_assert, or one of the language's own.
)


@attrs.frozen(kw_only=True)
class Verdicts:
    """What one call showed of the configs in question. Witnesses appear only in `sound`."""

    failed: Sequence[Trial] = ()
    unusable: Sequence[Trial] = ()
    right: Sequence[Config] = ()
    """Those whose answers were compared, and passed."""
    sound: Sequence[Config] = ()
    """All that ran and were not found at fault."""
    split: str | None = None
    """How the configs disagree, if no majority settles it."""
    unchecked: str | None = None
    """Why no answer was compared, if none was."""
    checked: Checked | None = None
    left_out: tuple[str, ...] = ()


def judge(call: CaseCall, configs: Sequence[Config], witnesses: Sequence[Config], *, trusted: bool) -> Verdicts:
    """Raises `Refused` if the reference fails, or the call cannot be run at all.

    `trusted` says that the witnesses are believed to be right, so that a vote which they win needs no second look.
    """
    plan, votes = call.plan, call.votes
    everyone = list(dict.fromkeys([*witnesses, *configs]))
    result = _check(plan, everyone if votes else configs)
    if len(result.trials) < len(everyone) and any(map(_raised, result.trials)) and not any(map(_ran, result.trials)):
        result = _check(plan, everyone)
    sound = [trial.config for trial in result.trials if trial.status in ("ok", "duplicate")]
    trials = [trial for trial in result.trials if trial.config in configs]
    unusable = [trial for trial in trials if _cannot_run(trial)]
    if not any(map(_ran, result.trials)):
        return Verdicts(unusable=unusable, unchecked=_why_none_ran(result.trials))

    failed = [trial for trial in trials if trial.config not in sound and not _cannot_run(trial)]
    split = None
    if votes and result.left_out and len(sound) > 1:
        split = f"no majority agrees on {', '.join(result.left_out)}"
    outvoted = [trial for trial in result.trials if votes and trial.status == "wrong"]
    # Configs that are wrong alike can win a vote. Where that is likely, only what a config shows on its own counts.
    is_minority = bool(sound) and len(outvoted) >= len(sound)
    doubted = [
        trial
        for trial in failed
        if trial in outvoted
        and (is_minority or (not trusted and _alone_has_no_tail(trial.config, sound, plan.problem.shape)))
        and not _fails_alone(plan, trial.config)
    ]
    if doubted:
        failed = [trial for trial in failed if trial not in doubted]
        if is_minority:
            split = f"only {len(sound)} of {len(sound) + len(outvoted)} configs agree on the answer"
        else:
            split = f"{doubted[0].config} is outvoted, but only by configs that may all drop the same tail"
    compared = result.checked is not None and not result.idle
    return Verdicts(
        failed=failed,
        unusable=unusable,
        right=[config for config in sound if config in configs] if compared and not split else (),
        sound=sound,
        split=split,
        unchecked=None if compared or failed or split else _why_unchecked(result, plan, len(sound)),
        checked=result.checked if votes or not any(trial.status in FAULTY for trial in failed) else "reference",
        left_out=result.left_out if len(sound) > 1 or not votes else (),
    )


def _check(plan: Plan, configs: Sequence[Config]) -> Result:
    try:
        return plan.check(configs, thorough=True)
    except TuneforkError as error:
        if isinstance(error, UsageError) and not str(error).startswith("the reference failed"):
            raise
        raise Refused(describe(error)) from error


def _alone_has_no_tail(config: Config, winners: Sequence[Config], shape: Mapping[str, int]) -> bool:
    """Whether one of its tiles divides a size, and that tile of each winner does not."""
    sizes = [size for size in shape.values() if type(size) is int]
    for name, tile in config.items():
        others = [winner.get(name, 0) for winner in winners]
        # Powers of two only, so that a tunable which merely numbers its variants is not taken for a tile.
        are_tiles = bool(others) and all(type(each) is int and each.bit_count() == 1 for each in (tile, *others))
        if are_tiles and any(size % tile == 0 and all(size % other for other in others) for size in sizes):
            return True
    return False


def _fails_alone(plan: Plan, config: Config) -> bool:
    return any(trial.status in FAULTY for trial in _check(plan, [config]).trials)


def _cannot_run(trial: Trial) -> bool:
    """Whether the compiler, the device or a heuristic turned the config down, so that it can give no wrong answer."""
    error = trial.error or ""
    if trial.status == "launch_error":
        return _CANNOT_RUN.search(error) is not None
    return trial.status in ("compile_error", "rejected") or error.startswith("while compiling:")


def _raised(trial: Trial) -> bool:
    return trial.status == "launch_error" and not _cannot_run(trial)


def _ran(trial: Trial) -> bool:
    return not (_cannot_run(trial) or _raised(trial))


def _why_none_ran(trials: Sequence[Trial]) -> str:
    if raised := next(filter(_raised, trials), None):
        return f"every config raises: {first_line(raised.error or '')}"
    return f"no config can run: {first_line(trials[0].error or '')}" if trials else "no config was run"


def _why_unchecked(result: Result, plan: Plan, voters: int) -> str:
    if plan.problem.check is False:
        return "the check is off"
    if result.idle:
        return "every config's grid is empty"
    if plan.problem.reference is None and voters < 2:
        return "there is no reference, and one config cannot vote"
    return "no output could be compared"
