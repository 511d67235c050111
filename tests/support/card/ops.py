"""Run with a scripted libcuda: ops through the scout, the pool and the timing worker."""

import contextlib
import os
import sys
import time
from pathlib import Path
from unittest import mock

import torch
import triton
import triton.language as tl

import tunefork
from support.card.op_card import OpCard, plug_in_for_ops
from support.lending import lendable
from tunefork import Space
from tunefork_kit.arguments import loans


@triton.jit
def scaled(X, Y, n, BY: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, BY * tl.load(X + at, at < n), at < n)


def scale(x, by, BLOCK, **options):
    y = torch.empty_like(x)
    scaled[(triton.cdiv(len(x), BLOCK),)](x, y, len(x), by, BLOCK, **options)
    return y


X = torch.arange(1.0, 41.0)


@contextlib.contextmanager
def compiles_outside_the_pool():
    """The kernels that the scout and the timing worker compile for themselves in the block."""
    log, names = Path(f"{os.environ['DRIVER_LOG']}.compiles"), []
    log.write_text("")
    yield names
    names += log.read_text().split()


def statuses(result):
    return [trial.status for trial in result.trials]


def launches_are_compiled_in_the_pool_and_judged_whole():
    def op(x, BLOCK, num_stages, by):
        return scale(scale(x, 2, BLOCK, num_stages=num_stages), 3, 64) * by

    configs = [(16, 1, 1), (16, 2, 1), (32, 1, 1), (24, 1, 1), (16, 1, 2)]
    space = [dict(zip(("BLOCK", "num_stages", "by"), each, strict=True)) for each in configs]
    with compiles_outside_the_pool() as names:
        result = tunefork.tune(op, (X,), space=space, reference=lambda x: 6 * x, strategy="exhaustive")
    by_config = {tuple(trial.config.values()): trial for trial in result.trials}
    assert [by_config[each].status for each in configs] == ["ok", "duplicate", "ok", "compile_error", "wrong"], (
        result.trials
    )
    assert "power of 2" in by_config[24, 1, 1].error
    assert names == []
    assert result.checked == "reference"
    assert result.best.compile_s > 0
    assert result.best.metrics.keys() == {f"scaled.{name}" for name in ("time_us", "regs", "spills", "shared")}
    assert result.best.metrics["scaled.regs"] == 40


TABLES = {}


def a_branch_on_an_output_and_a_table_made_on_first_use_are_right():
    def op(x, BLOCK):
        if "table" not in TABLES:
            TABLES["table"] = scale(x, 5, 64)
        by = 7 if TABLES["table"].sum().item() == 5 * x.sum().item() else 11
        with contextlib.suppress(triton.CompilationError):
            return scale(x, by, BLOCK)
        return scale(x, by, 16)

    # Only the first dry run sees the table's kernel, so the second config could be checked before that is compiled.
    tunefork.tune(lambda x, BLOCK: scale(x, 5, BLOCK), (X,), space=Space(BLOCK=[64]))
    with compiles_outside_the_pool() as names:
        result = tunefork.tune(op, (X,), space=Space(BLOCK=[16, 24]), reference=lambda x: 7 * x)
    assert statuses(result) == ["ok", "ok"]
    assert len(names) <= 1  # The scout's own table was never filled, so it may take the other branch.


def a_branch_on_an_output_is_followed_by_further_dry_runs():
    def op(x, BLOCK):
        return scale(x, 13 if abs(scale(x, 5, 64)[0] - 5) < 0.1 else 11, BLOCK)

    with compiles_outside_the_pool() as names:
        result = tunefork.tune(op, (X,), space=Space(BLOCK=[16, 32]), reference=lambda x: 13 * x)
    assert (statuses(result), names) == (["ok", "ok"], [])


def work_that_a_dry_run_cannot_see_makes_no_duplicates():
    def op(x, BLOCK):
        time.sleep(0.02 if BLOCK == 16 else 0)
        return scale(x, 2, 16)

    result = tunefork.tune(op, (X,), space=Space(BLOCK=[16, 32]))
    assert (statuses(result), result.best.config) == (["ok", "ok"], {"BLOCK": 32})


def an_autotuner_inside_an_op_has_its_configs_compiled_in_the_pool():
    tuned = triton.autotune([triton.Config({"BLOCK": block}) for block in (16, 64)], key=["n"])(scaled)

    def op(x, by):
        tuned[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y := torch.empty_like(x), len(x), by)
        return y * (17 / by)

    with compiles_outside_the_pool() as names:
        result = tunefork.tune(op, (X,), space=Space(by=[17, 34]), reference=lambda x: 17 * x)
    assert (statuses(result), names) == (["ok", "ok"], [])


def an_op_that_does_not_name_its_kernel_is_found_after_one_run():
    def op(x, inner, BLOCK):
        return inner(x, 19, BLOCK)

    with compiles_outside_the_pool() as names:
        result = tunefork.tune(op, (X, scale), space=Space(BLOCK=[16, 32]))
    assert (statuses(result), names) == (["ok"] * 2, ["scaled"])


def so_is_one_whose_first_configs_launch_nothing():
    def op(x, BLOCK):
        return scale(x, 29, BLOCK) if BLOCK >= 16 else 29 * x

    with compiles_outside_the_pool() as names:
        result = tunefork.tune(op, (X,), space=Space(BLOCK=[1, 2, 3, 4, 16, 32]), strategy="exhaustive")
    assert (statuses(result), names) == (["ok"] * 6, ["scaled"])


def an_op_that_cannot_wait_after_each_launch_is_not_blamed():
    def op(x, BLOCK):
        os.environ["SCRIPTED_CAPTURE"] = "1"
        y = scale(x, 2, BLOCK)
        del os.environ["SCRIPTED_CAPTURE"]
        return y

    result = tunefork.tune(op, (X,), space=Space(BLOCK=[16, 32]))
    assert (statuses(result), result.best.metrics) == (["ok", "ok"], {})


def a_config_that_crashes_costs_one_trial():
    def op(x, BLOCK):
        if BLOCK == 32:
            os.abort()
        return scale(x, 2, BLOCK)

    (leads := Path(f"{os.environ['DRIVER_LOG']}.leads")).unlink(missing_ok=True)
    result = tunefork.tune(op, (X,), space=Space(BLOCK=[16, 32, 64]), reference=lambda x: 2 * x)
    assert {trial.config["BLOCK"]: trial.status for trial in result.trials} == {16: "ok", 32: "crash", 64: "ok"}
    # The worker that took over gives every batch of samples its head start too.
    assert "0" not in leads.read_text().split()


def with_no_room_for_a_scout_the_worker_compiles():
    os.environ["SCRIPTED_FREE_BYTES"] = str(1 << 30)
    with compiles_outside_the_pool() as names:
        result = tunefork.tune(lambda x, BLOCK: scale(x, 23, BLOCK), (X,), space=Space(BLOCK=[16, 32]))
    assert (statuses(result), names) == (["ok", "ok"], ["scaled"] * 2)
    assert "scaled.time_us" in result.best.metrics
    assert "its kernels were compiled one at a time, as the device has no room for dry runs" in result.notes


def a_kernel_whose_code_writes_a_lent_argument_is_not_run():
    @triton.jit
    def clear(X, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(X + at, 0, tl.load(X + at) > 0)

    def op(x, clears):
        if clears:
            clear[(1,)](x, 16)
        scale(x[:40], 2, 16)
        time.sleep(0.002)  # This takes up all of an op's own head start.
        return x[:40] + 1

    (leads := Path(f"{os.environ['DRIVER_LOG']}.leads")).unlink(missing_ok=True)
    x, provider = lendable(torch.arange(1.0, 1 << 20)), OpCard(hardware=f"{OpCard.__module__}:LendingOpHardware")
    # The interpreter would need the tensor's storage.
    with mock.patch.object(loans, "MIN_LENT_BYTES", 1), mock.patch.dict(os.environ, SCRIPTED_IDLE="1"):
        result = tunefork.tune(op, (x,), space=Space(clears=[False, True]), provider=provider)
    assert [trial.error for trial in result.trials] == [None, "it may write to x, which is too large to copy"]
    assert x[:40].equal(X)
    assert max(map(int, leads.read_text().split())) > 2000
    assert int(leads.with_suffix(".probes").read_text()) > 2000


CASES = [
    launches_are_compiled_in_the_pool_and_judged_whole,
    a_branch_on_an_output_and_a_table_made_on_first_use_are_right,
    a_branch_on_an_output_is_followed_by_further_dry_runs,
    work_that_a_dry_run_cannot_see_makes_no_duplicates,
    an_autotuner_inside_an_op_has_its_configs_compiled_in_the_pool,
    an_op_that_does_not_name_its_kernel_is_found_after_one_run,
    so_is_one_whose_first_configs_launch_nothing,
    an_op_that_cannot_wait_after_each_launch_is_not_blamed,
    a_config_that_crashes_costs_one_trial,
    with_no_room_for_a_scout_the_worker_compiles,
    a_kernel_whose_code_writes_a_lent_argument_is_not_run,
]

if __name__ == "__main__":
    plug_in_for_ops()
    for case in CASES:
        if case.__name__.startswith(tuple(sys.argv[1:]) or ""):
            print(case.__name__, time.process_time(), file=sys.stderr)
            case()
