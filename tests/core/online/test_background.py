"""Mode `background` and `compile_ahead`, for plain functions. They run in real workers."""

import copy
import gc
import signal
import subprocess
import sys
import textwrap
import time
import weakref

import numpy
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import tunefork
from support.processes import marked_environment, survivors, wait_until
from tunefork import kit
from tunefork._system import recomputing

NAPS = [{"nap": 0.02}, {"nap": 0.0}, {"nap": 0.01}]


def double(x, nap, bug=0):
    time.sleep(nap)
    return x + x + bug


def tuned(configs=NAPS, fn=double, **settings):
    return tunefork.autotune(configs, mode="background", **settings)(fn)


@pytest.fixture(autouse=True)
def nothing_left():
    yield
    tunefork.wait()


def test_a_new_key_runs_at_once_and_the_checked_winner_takes_over_at_a_later_call():
    function, x = tuned(), torch.arange(4.0)
    assert (function(x).tolist(), function.best_config, function.results) == ([0, 2, 4, 6], NAPS[0], {})
    assert wait_until(lambda: function(x).tolist() != [0, 2, 4, 6] or function.results, 300)
    (result,) = function.results.values()
    assert (function(x).tolist(), function.best_config, result.checked) == ([0, 2, 4, 6], NAPS[1], "vote")

    restarted = tuned()
    restarted(x)
    assert (restarted.best_config, kit.slices.is_busy) == (NAPS[1], False)


def test_a_search_gets_the_arguments_as_they_were_at_the_call_and_holds_none_of_them():
    def add_to(total, part, nap):
        assert (total.tolist(), total.data_ptr() % 16, part.data_ptr() - total.data_ptr()) == ([1, 2, 3], 4, 4)
        total += part.sum()

    function, whole = tuned(fn=add_to), torch.arange(4.0)
    function(whole[1:], whole[2:])
    assert whole.tolist() == [0, 6, 7, 8]
    storage = weakref.ref(whole.untyped_storage())
    del whole
    gc.collect()
    assert storage() is None
    tunefork.wait()
    assert [{trial.status for trial in result.trials} for result in function.results.values()] == [{"ok"}]


def test_a_search_runs_under_the_grad_mode_and_autocast_of_its_call():
    def product(x, nap):
        assert (torch.is_grad_enabled(), (x @ x).dtype) == (False, torch.bfloat16)
        return x @ x

    function = tuned(NAPS[1:], product)
    with torch.no_grad(), torch.autocast("cpu"):
        function(torch.eye(4))
    tunefork.wait()
    assert (len(function.results), torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")) == (1, True, False)


def test_a_guess_that_proves_wrong_is_replaced_and_the_user_is_told(caplog):
    function = tuned([{"nap": 0.0, "bug": bug} for bug in (1, 0)] + [{"nap": 0.001, "bug": 0}])
    assert function(3) == 7
    tunefork.wait()
    assert function(3) == 6
    assert "has proved wrong" in caplog.text


def test_with_a_reference_not_even_the_first_call_runs_unchecked():
    configs = [{"nap": 0.0, "bug": 1}, {"nap": 0.02, "bug": 0}, {"nap": 0.0, "bug": 0}]
    function = tuned(configs, reference=lambda x: 2 * x, key=[])
    assert (function(3), function(4), function.best_config) == (6, 8, configs[1])
    tunefork.wait()
    assert [(function(x), function.best_config) for x in (3, 4)] == [(6, configs[2]), (8, configs[2])]


def test_keys_of_one_bucket_share_a_search_and_choose_is_tuned_too():
    function = tuned(bucket="pow2")
    chosen = tunefork.choose({"slow": lambda x: double(x, 0.02), "quick": lambda x: double(x, 0)}, mode="background")
    assert (function(torch.ones(5)).sum(), function(torch.ones(7)).sum(), chosen(2)) == (10, 14, 4)
    tunefork.wait()
    assert (list(function.cache.values()), len(tunefork.stored())) == ([NAPS[1]] * 2, 2)
    assert [result.best.config["implementation"] for result in chosen.results.values()] == ["quick"]


def test_an_empty_batch_leaves_its_key_to_the_next_call():
    function = tuned(key=[])
    function(torch.ones(0))
    tunefork.wait()
    assert function.results == {}
    function(torch.ones(3))
    tunefork.wait()
    assert [result.checked for result in function.results.values()] == ["vote"]


def test_an_error_that_mode_tune_would_raise_comes_from_wait_once(caplog):
    function = tuned(outputs=["absent"])
    assert function(3) == 6
    with pytest.raises(tunefork.UsageError, match="absent"):
        tunefork.wait()
    assert (function(3), "keeps the config that it was started with" in caplog.text) == (6, True)


def test_a_call_with_no_room_for_copies_is_tuned_at_once(monkeypatch, caplog):
    monkeypatch.setattr("tunefork_kit.arguments.snapshot.MAX_HOST_BYTES", 8)
    function = tuned()
    function(torch.ones(4))
    assert (function.best_config, "so its call waits" in caplog.text) == (NAPS[1], True)


def test_in_compile_ahead_a_function_runs_with_a_guess_and_is_tuned_at_its_next_call():
    function = tunefork.autotune(NAPS)(double)
    with tunefork.compile_ahead():
        assert [function(3), function(3)] == [6, 6]
    assert (function.best_config, function.results, tunefork.stored()) == (NAPS[0], {}, [])
    assert (function(3), function.best_config, len(function.results)) == (6, NAPS[1], 1)


def gate(g, u, nap):
    """The two forms save tensors of one shape, in another order."""
    time.sleep(nap)
    return u * torch.sigmoid(g) if nap else torch.sigmoid(g) * u


@pytest.mark.parametrize("mode", ["background", "tune"])
def test_no_config_changes_between_a_checkpointed_call_and_its_recomputation(mode):
    function = tunefork.autotune(NAPS[:2], mode=mode)(gate)
    g, u = (torch.linspace(-1, end, 8).requires_grad_() for end in (2, 3))
    with tunefork.compile_ahead():
        total = checkpoint(function, g, u, use_reentrant=False).sum()
    tunefork.wait()
    torch.testing.assert_close(torch.autograd.grad(total, (g, u)), torch.autograd.grad(gate(g, u, 0).sum(), (g, u)))
    checkpoint(function, g, u, use_reentrant=False)
    assert function.best_config == NAPS[1]


def same(tensor):
    return tensor


@pytest.mark.parametrize("is_plain", [True, False])
def test_a_saved_tensor_hook_that_lives_on_does_not_hold_the_winner_back_for_good(is_plain, monkeypatch):
    function, hook = tuned(NAPS[:2]), same if is_plain else lambda tensor: tensor
    with torch.autograd.graph.saved_tensors_hooks(same, hook):
        function(torch.ones(4))
    tunefork.wait()
    function(torch.ones(4))
    assert function.best_config == NAPS[is_plain]
    monkeypatch.setattr(recomputing, "monotonic", lambda: time.monotonic() + recomputing.MAX_GRAPH_S)
    function(torch.ones(4))
    assert function.best_config == NAPS[1]


def test_an_interim_config_that_has_proved_wrong_gives_way_though_a_checkpointed_graph_is_alive():
    function = tuned([{"nap": 0, "bug": 1}, *({**each, "bug": 0} for each in NAPS)])
    x = torch.arange(4.0, requires_grad=True)
    in_flight = checkpoint(function, x, use_reentrant=False)
    tunefork.wait()
    assert (in_flight.equal(2 * x), function(x).equal(2 * x)) == (False, True)


@pytest.mark.parametrize("error", [SystemExit, GeneratorExit])
def test_a_search_that_the_users_code_ends_in_any_way_leaves_the_helper_at_work(error):
    def data(x):
        raise error

    broken, function = tuned(tune_on=data), tuned(NAPS[:2])
    broken(x := torch.ones(4))
    assert wait_until(lambda: function(x) is not None and function.best_config == NAPS[1], 25)


CUMULATIVE = True


def running_sums(x, nap):
    """With no nap, it is right only for the other value of the flag."""
    time.sleep(nap)
    return x.cumsum(0) if CUMULATIVE and nap else x


@pytest.mark.parametrize("slices", [0, 1])
def test_a_search_is_dropped_if_the_function_no_longer_reads_what_it_read_at_the_call(slices, monkeypatch, caplog):
    function = tuned(NAPS[:2], running_sums, reference=lambda x: x.cumsum(0) if CUMULATIVE else x)
    function(x := torch.ones(4))
    for _ in range(slices):
        assert wait_until(lambda: kit.slices.wanted)
        function(x)
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "CUMULATIVE", False)
        tunefork.wait()
    assert (function.results, "reads variables that the program changes" in caplog.text) == ({}, True)
    assert (function(x).tolist(), len(function.results)) == ([1, 2, 3, 4], 1)


def test_a_size_whose_search_is_dropped_asks_again_though_its_key_has_a_winner(monkeypatch):
    class Change(tunefork.Handler):
        def finish(self, result):
            patch.setitem(globals(), "CUMULATIVE", False)

    def with_flag(x, nap):
        return double(x, nap) * (1 + CUMULATIVE)

    function = tuned(NAPS[:2], with_flag, key=[], reference=lambda x: 2 * x * (1 + CUMULATIVE), handlers=[Change()])
    with monkeypatch.context() as patch:
        function(torch.ones(4))
        function(x := torch.ones(900))
        tunefork.wait()
        assert len(function.results) == 1
        assert (function(x)[0].item(), function.best_config) == (2, NAPS[1])


def test_a_call_whose_interim_config_raises_is_not_repeated():
    def add_one(x, nap):
        numpy.asarray(x)[:] += 1  # As a kernel writes: PyTorch does not count it.
        if nap:
            raise NotImplementedError("not for this shape")

    function, x = tuned(NAPS[:2], add_one), torch.zeros(1)
    with pytest.raises(NotImplementedError, match="not for this shape"):
        function(x)
    tunefork.wait()
    function(x)
    assert (x.item(), function.best_config) == (2, NAPS[1])


def test_another_keys_winner_is_no_interim_config_for_a_function():
    def quick_for_even(n, nap):
        time.sleep(nap)
        if n % 2 and not nap:
            raise NotImplementedError("not for this shape")
        return n

    function = tuned(NAPS[:2], quick_for_even)
    function(4)
    tunefork.wait()
    assert (function.best_config, function(4), function.best_config) == (NAPS[0], 4, NAPS[1])
    assert (function(5), function.best_config) == (5, NAPS[0])


def test_a_copy_does_not_take_an_interim_config_for_a_winner():
    function = tunefork.autotune(NAPS)(double)
    with tunefork.compile_ahead():
        function(3)
    assert ((copied := copy.deepcopy(function))(3), copied.best_config) == (6, NAPS[1])


PROGRAM = """
import signal, sys, time, tunefork

signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background inherits it as ignored.

class Told(tunefork.Handler):
    def trial(self, trial):
        print(trial.config["nap"], flush=True)

@tunefork.autotune([{"nap": step / 1000} for step in range(1, 9)], mode="background", handlers=[Told()])
def double(x, nap):
    time.sleep(nap)
    return x + x

while not double.results:
    assert double(3) == 6
    if sys.argv[1] == "wait":
        tunefork.wait()
print("reused", *(result.reused for result in double.results.values()))
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_program_loses_no_finished_trial_and_leaves_no_process(tmp_path, ending):
    (tmp_path / "serving.py").write_text(textwrap.dedent(PROGRAM))
    how = {"cwd": tmp_path, "env": marked_environment(), "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "serving.py", "serve"], stderr=subprocess.DEVNULL, **how) as program:
        finished = {program.stdout.readline() for _ in range(4)}
        program.send_signal(ending)
    assert (program.returncode, survivors(how["env"])) == (-ending, [])
    # Imported, so that `wait` is called under the lock of the module that defines the function.
    again = subprocess.run([sys.executable, "-c", "import serving", "wait"], timeout=300, **how)
    assert again.stdout.split()[-2] == "reused"
    assert int(again.stdout.split()[-1]) >= len(finished) - 3  # The three leaders are measured again.
    assert {line.strip() for line in finished} <= set(again.stdout.split())


def test_a_functions_interim_config_is_its_first_however_long_the_list():
    function = tunefork.autotune([{"nap": 0.0, "bug": bug} for bug in range(40)])(double)
    with tunefork.compile_ahead():
        assert function(torch.ones(1)) == 2
