"""The path that Triton kernels take on a GPU, with a C compiler and the CPU in their place."""

import functools
import gc
import threading
import time
from concurrent.futures import Future, wait

import pytest
import torch

import tunefork
from support.languages.c_adapter import CProvider
from support.processes import is_gone
from tunefork import Space
from tunefork_kit.isolated.compiles import Compiles

SOURCE = """
#if FAULT == 1
#error no such tile
#endif
void kernel(float *x, float *y, int n) {
  if (FAULT == 2) *(volatile int *)8 = 0;
  static int calls;
  if (FAULT == 5) x[7] = 0;
  for (int pass = 0; pass < PASSES; pass++)
    for (int i = 0; i < n + (FAULT == 3) - (FAULT == 4); i++) y[i] = 2 * x[i];
  if (FAULT == 6 && calls++) y[0] = calls;
  if (FAULT == 7 && ++calls == 2) y[n] = 1;
}
"""


@pytest.fixture
def tune(tmp_path):
    (tmp_path / "kernel.c").write_text(SOURCE)

    def run(space, n=4096, linger_s=0, **settings):
        fn = functools.partial(lambda x, y, n, folder: None, folder=str(tmp_path))
        args = (torch.rand(n), torch.zeros(n), n)
        return tunefork.tune(fn, args, space=space, provider=CProvider(linger_s), **settings)

    return run


@pytest.mark.parametrize("reference", [None, lambda x, y, n: 2 * x], ids=["vote", "reference"])
def test_configs_are_compiled_in_a_pool_deduplicated_checked_and_timed_without_torch(tune, reference):
    faulty = [{"FAULT": fault, "PASSES": 1} for fault in range(1, 5)]
    result = tune([*faulty, *Space(FAULT=0, PASSES=[200, 2], UNUSED=[0, 1])], reference=reference)
    statuses = [trial.status for trial in result.trials]
    assert statuses == ["compile_error", "crash", "wrong", "wrong", "ok", "duplicate", "ok", "duplicate"]
    assert result.best.config == {"FAULT": 0, "PASSES": 2, "UNUSED": 0}
    assert result.best.compile_s > 0
    assert not result.best.metrics["torch"]


def test_outputs_that_match_an_earlier_configs_bit_for_bit_are_not_compared_again(tune):
    compared = []

    def check(actual, expected):
        compared.append(actual.shape)
        return torch.equal(actual, expected)

    result = tune(Space(FAULT=0, PASSES=range(1, 7)), reference=lambda x, y, n: 2 * x, check=check)
    assert ([trial.status for trial in result.trials], result.checked) == (["ok"] * 6, "reference")
    assert len(compared) == 1


@pytest.mark.parametrize("reference", [None, lambda x, y, n: 2 * x], ids=["vote", "reference"])
def test_a_fault_is_caught_among_configs_that_share_a_verdict_and_spoils_none_of_them(tune, reference):
    faults = [0, 0, 0, 3, 0, 4, 0, 5, 0, 6, 0, 7, 0]
    space = [{"FAULT": fault, "PASSES": 1 if fault else 300 + at} for at, fault in enumerate(faults)]
    statuses = [trial.status for trial in tune(space, reference=reference).trials]
    assert statuses == [{0: "ok", 6: "unstable"}.get(fault, "wrong") for fault in faults]


def test_the_worker_lingers_for_the_next_run_at_another_size(tune):
    space = Space(FAULT=0, PASSES=[1, 2])
    first, second = tune(space, 64, linger_s=600), tune(space, 100_000)
    assert first.best.metrics["pid"] == second.best.metrics["pid"]
    assert second.checked == "vote"
    assert is_gone(second.best.metrics["pid"])


def test_a_run_that_tries_nothing_leaves_the_lingering_worker_for_the_next(tune):
    class Nothing(tunefork.Strategy):
        def propose(self, search):
            yield from ()

    space = Space(FAULT=0, PASSES=[1, 2])
    first = tune(space, 64, linger_s=600)
    with pytest.raises(tunefork.TuningError):
        tune(space, 96, linger_s=600, strategy=Nothing())
    assert tune(space, 128).best.metrics["pid"] == first.best.metrics["pid"]


def test_binaries_that_the_worker_holds_are_not_compiled_again_unless_it_dies(tune):
    good = [{"FAULT": 0, "PASSES": passes} for passes in range(1, 13)]
    tune(good, 64, linger_s=600)
    assert [trial.compile_s for trial in tune(good, 128, linger_s=600).trials] == [None] * 12
    crashing = [{"FAULT": 2, "PASSES": passes} for passes in range(1, 9)]
    result = tune([*crashing, *good], 256)
    assert [trial.status for trial in result.trials] == ["crash"] * 8 + ["ok"] * 12


@pytest.mark.parametrize("reference", [None, lambda x, y, n: 2 * x], ids=["vote", "reference"])
def test_no_copy_waits_for_the_garbage_collector(tune, reference):
    def tensors():
        return [each for each in gc.get_objects() if type(each) is torch.Tensor and each.numel() >= 12_345]

    gc.collect()
    gc.disable()
    try:
        before = {id(each) for each in tensors()}
        tune(Space(FAULT=[0, 3, 4], PASSES=[1, 2]), 12_345, reference=reference)
        assert [each.shape for each in tensors() if id(each) not in before] == []
    finally:
        gc.enable()


def test_the_defaults_bits_count_even_if_a_later_duplicate_is_compiled_first(tune, monkeypatch):
    monkeypatch.setattr(Compiles, "build", late_first_build(Compiles.build))
    space = [{"FAULT": 0, "PASSES": 1, "UNUSED": 0}, {"FAULT": 4, "PASSES": 1}, {"FAULT": 0, "PASSES": 1, "UNUSED": 1}]
    assert [trial.status for trial in tune(space, check="bits").trials] == ["ok", "wrong", "duplicate"]


def late_first_build(build):
    """The first config's compile ends only after the last one's."""
    builds, late = [], Future()

    def delayed(self, config, derived):
        builds.append(build(self, config, derived))
        if len(builds) == 3:
            threading.Thread(
                target=lambda: [wait(builds), time.sleep(0.2), late.set_result(builds[0].result())]
            ).start()
        return late if len(builds) == 1 else builds[-1]

    return delayed
