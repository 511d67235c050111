"""The modes, keys and threads of `autotune`, which are the same for kernels. Most times here are scripted."""

import gc
import pickle
import threading
import time
import weakref

import pytest
import torch

import tunefork
from support.scripted import Meter
from tunefork import Space, TuningError, UsageError

SPACE = Space(x=[1, 2, 4, 8])


def make(cost=lambda x: 1 / x, space=SPACE, key=("n",), meter=None, **settings):
    """As after a restart. The function returns its config."""
    meter = meter or Meter(cost)
    return tunefork.autotune(space, key, provider=meter, **settings)(lambda n, data=None, *, x: x), meter.measured


def test_a_function_is_tuned_on_copies_once_for_each_key():
    @tunefork.autotune(Space(how=["slow", "wrong", "add"]), key=["x"], reference=lambda x: x.add_(1))
    def increment(x, how):
        """Adds one."""
        time.sleep(0.02 * (how == "slow"))
        return x.add_(1 + (how == "wrong"))

    x = torch.zeros(4)
    assert increment(increment(x)) is x
    assert x.tolist() == [2] * 4
    assert (increment.best_config, increment.__doc__) == ({"how": "add"}, "Adds one.")
    increment(x.double())
    assert [result.trials[1].status for result in increment.results.values()] == ["wrong"] * 2


def test_a_method_can_be_tuned():
    class Layer:
        scale = 3

        @tunefork.autotune(SPACE, provider=Meter())
        def forward(self, n, x):
            return self.scale * n, x

    assert Layer().forward(2) == (6, 1)


def test_a_restart_tunes_nothing():
    assert make()[0](10) == 8
    again, measured = make(lambda x: x)
    assert (again(10), measured) == (8, [])


def test_a_keys_config_does_not_change_when_the_store_does():
    fn, _ = make()
    assert fn(10) == 8
    assert make(lambda x: x, retune=True)[0](10) == 1
    assert fn(10) == 8


def test_no_argument_is_kept_alive():
    fn, data = tunefork.autotune(SPACE, mode="frozen")(lambda data, x: x), torch.ones(3)
    watch = weakref.ref(data)
    fn(data)
    del data
    gc.collect()
    assert watch() is None


def test_threads_tune_a_key_once():
    fn, measured = make(lambda x: time.sleep(0.01) or 1 / x, store=False)
    gate, answers = threading.Barrier(8), []
    threads = [threading.Thread(target=lambda: answers.append(fn(gate.wait() % 2))) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (answers, len(measured)) == ([8] * 8, 2 * 4)


def test_frozen_takes_the_stored_winner_else_the_nearest_else_the_default():
    make(lambda x: abs(x - 2) + 1)[0](16)
    make()[0](1024)
    fn, measured = make(mode="frozen", default={"x": 4})
    assert [fn(16), fn(100), fn(200), fn(16, torch.ones(1))] == [2, 2, 8, 4]
    assert measured == []


def test_frozen_keeps_to_the_space_and_the_pruner():
    make()[0](16)
    fits = {"early_config_prune": lambda configs, named: [each for each in configs if each["x"] <= named["n"]]}
    assert make(mode="frozen", prune_configs_by=fits)[0](5) == 4
    assert make(mode="frozen", space=Space(x=[2, 4]))[0](16) == 4


def test_frozen_avoids_what_was_wrong_and_writes_nothing(store):
    make(lambda x: "wrong" if x == 1 else 1 / x)[0](16)
    files = sorted(store.rglob("*"))
    assert make(mode="frozen", space=Space(x=[1, 2]))[0](32) == 2
    assert sorted(store.rglob("*")) == files


def test_off_ignores_the_store(monkeypatch):
    make()[0](16)
    monkeypatch.setenv("TUNEFORK_MODE", "off")
    fn, measured = make()
    assert (fn(16), measured) == (1, [])


def test_during_capture_nothing_is_timed_and_the_guess_is_kept(caplog):
    class Capturing(Meter):
        recording = True

        def capturing(self, device):
            return self.recording

    make()[0](16)
    fn, measured = make(meter=(meter := Capturing()))
    assert (fn(16), fn(17)) == (8, 8)
    meter.recording = False
    assert (fn(17), measured) == (8, [])
    assert len(caplog.messages) == 1
    assert "during graph capture" in caplog.text


@pytest.mark.parametrize("store", [None, False], ids=["stored", "not stored"])
def test_sizes_in_one_bucket_share_a_tuning_if_the_pruner_allows(store, tmp_path):
    divides = {"early_config_prune": lambda configs, named: [each for each in configs if named["n"] % each["x"] == 0]}
    fn, measured = make(bucket="pow2", prune_configs_by=divides, store=tmp_path if store is None else False)
    assert ([fn(128), fn(72), fn(120)], len(measured)) == ([8] * 3, 4)
    assert fn(100) == 4


def test_an_argument_that_keeps_making_keys_is_named_once(caplog):
    fn, _ = make(key=["n", "data"])
    for n in range(20):
        fn(n, n % 2)
    assert len(caplog.messages) == 1
    assert "8 values of n: round them" in caplog.text


@pytest.mark.parametrize("settings", [{}, {"store": False}, {"mode": "frozen"}], ids=str)
def test_a_miss_is_explained_on_request(settings, monkeypatch, caplog):
    make()[0](16, torch.ones(1))
    fn, _ = make(**settings)
    fn(16, torch.ones(1))
    monkeypatch.setenv("TUNEFORK_EXPLAIN", "1")
    fn(16, torch.ones(1).half())
    assert len(caplog.messages) == 1
    assert "data.dtype is float16, not float32" in caplog.text


def test_derived_arguments_follow_each_call_and_not_the_key():
    tiles = Space(BM=[16], BN=[16], BK=[32])
    fn = tunefork.autotune(tiles, key=[], provider=Meter(lambda **_: 1))(lambda K, BM, BN, BK, EVEN_K: EVEN_K)
    assert [fn(64), fn(65), fn(96)] == [True, False, True]


def test_when_nothing_can_be_tuned_the_program_runs_on_unless_a_reference_objects(caplog):
    assert make(lambda x: "crash")[0](1) == 1
    assert "runs untuned: no usable config" in caplog.text
    with pytest.raises(TuningError):
        make(lambda x: "wrong", reference=lambda n: 0)[0](1)


def test_a_tuned_function_inside_a_candidate_is_tuned_there_and_stored():
    inner = tunefork.autotune(Space(how=["add", "multiply"]))(lambda x, how: x + x if how == "add" else 2 * x)
    result = tunefork.tune(lambda x, order: inner(x), (3,), space=Space(order=[0, 1]))
    assert (result.checked, inner(3)) == ("vote", 6)
    assert [each.reused for each in inner.results.values()] == [2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budgit": 1}, "autotune has no setting 'budgit'"),
        ({"mode": "cold"}, "mode must be one of"),
        ({"strategy": "best"}, "unknown strategy"),
        ({"key": ["m"]}, "key names 'm'"),
        ({"bucket": {"m": "pow2"}}, "bucket names 'm'"),
        ({"do_bench": print}, "do_bench= is for Triton kernels"),
    ],
)
def test_a_bad_setting_is_refused_at_the_definition(settings, message):
    with pytest.raises(UsageError, match=message):
        make(**settings)


def test_frozen_does_not_take_a_winner_that_a_check_has_caught():
    class Checking(Meter):
        def run(self, problem, feed):
            yield from super().run(problem, feed)
            yield tunefork.Findings(checked="reference")

    make(meter=Checking(lambda x: "wrong" if x == 8 else 1 / x))[0](16)
    assert make(check=False)[0](16) == 8
    fn, _ = make(mode="frozen", seed=1)
    assert (fn(16), fn(32)) == (4, 4)


def test_pending_work_ends_before_the_lock_is_taken(store):
    class Waiting(Meter):
        def synchronize(self, device):
            self.measured.append((store / ".locks").exists())

    fn, measured = make(meter=Waiting())
    fn(1)
    assert measured[0] is False


@tunefork.autotune(SPACE, mode="off")
def top_level(x):
    return x


def test_a_tuned_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(top_level)) is top_level


def test_deciding_a_key_during_a_capture_sets_off_no_collection(monkeypatch):
    def rule(x):
        enabled.append(gc.isenabled())
        return True

    enabled, (function, _) = [], make(space=SPACE.where(rule), mode="frozen")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    enabled.clear()
    function(4)
    assert (set(enabled), gc.isenabled()) == ({False}, True)


def test_modules_of_other_sizes_do_not_share_a_winner():
    class Layer(torch.nn.Linear):
        @tunefork.autotune(SPACE, provider=Meter())
        def forward(self, x):
            return x

    assert [Layer(2, size)() for size in (4, 4, 8)] == [1] * 3
    assert len(Layer.forward.results) == 2


def test_ctrl_c_is_a_plain_keyboard_interrupt(caplog):
    def interrupt(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        make(interrupt)[0](1)
    assert caught.type is KeyboardInterrupt
    assert "interrupted, and will resume" in caplog.text


def test_slips_that_would_pass_unnoticed_are_warnings(monkeypatch, caplog):
    monkeypatch.setenv("TUNEFORK_MOD", "off")
    monkeypatch.setenv("TUNEFORK_REPORT_THEME", "dark")  # A plugin's own.
    make(mode="frozen", prune_configs_by={"early": print})[0](1)
    assert "THEME" not in caplog.text
    for fact in ("TUNEFORK_MOD is no setting", "prune_configs_by ignores 'early'"):
        assert fact in caplog.text


def test_the_timer_of_a_run_comes_before_use_cuda_graph(monkeypatch):
    function = tunefork.autotune([{"way": 1}], use_cuda_graph=True)(lambda way: way)
    assert function.tuner.timer == "graph"
    monkeypatch.setattr("tunefork._online.policy.session", lambda: {"settings": {"timer": "events"}})
    assert function.tuner.timer == "events"
