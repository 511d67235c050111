import contextlib
import os

import pytest
import torch
import triton

import tunefork
from support.card.ahead import configs, fill


def test_a_pass_launches_nothing_and_leaves_the_binaries_that_real_calls_need(run_scripted):
    run_scripted("ahead")


def test_a_function_is_not_tuned_on_throwaway_data_nor_keeps_its_guess():
    @tunefork.autotune([{"step": 1}, {"step": 2}])
    def double(x, step):
        return x + x

    chosen = tunefork.choose({"add": lambda x: x + x, "scale": lambda x: 2 * x})
    with tunefork.compile_ahead():
        assert (double(3), chosen(3)) == (6, 6)
    assert (double.cache, chosen.results, tunefork.stored()) == ({}, {}, [])
    assert (double(3), chosen(3)) == (6, 6)
    assert (len(double.results), len(chosen.results)) == (1, 1)


def test_triton_is_as_before_once_the_last_of_overlapping_passes_has_ended_and_in_a_forked_child():
    def methods():
        return triton.JITFunction.run, dict(vars(triton.runtime.Autotuner))

    before, first = methods(), contextlib.ExitStack()
    first.enter_context(tunefork.compile_ahead())
    with contextlib.suppress(ZeroDivisionError), tunefork.compile_ahead():
        first.close()
        assert methods() != before
        if (child := os.fork()) == 0:
            os._exit(methods() != before)
        assert os.waitpid(child, 0)[1] == 0
        raise ZeroDivisionError
    assert methods() == before


@pytest.mark.gpu
def test_on_the_gpu_the_real_call_is_tuned_checked_and_right_with_no_compile_of_its_own():
    ours, stock = (library.autotune(configs(64, 128, 256), ["n"])(fill) for library in (tunefork, triton))
    x = torch.zeros(64, device="cuda")
    with tunefork.compile_ahead():
        ours[(1,)](x, 64, 41)
        stock[(1,)](x, 64, 42)
    assert (x.count_nonzero(), stock.cache) == (0, {})
    ours[(1,)](x, 64, 41)
    (result,) = ours.results.values()
    assert (result.checked, {trial.compile_s for trial in result.trials}, set(x.tolist())) == ("vote", {None}, {41})
