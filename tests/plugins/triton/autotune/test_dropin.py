"""Each test runs on a GPU, and under the interpreter. Those that take `autotune` hold Triton to the same."""

import inspect
import threading
from unittest.mock import Mock

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner
from triton.tools.tensor_descriptor import TensorDescriptor

import tunefork
from support.kernels.small_kernels import N, adder, blocks, grid, statuses, tensors
from tunefork import Space, TuningError


def test_it_takes_the_arguments_of_tritons_in_the_same_order():
    theirs, ours = (list(inspect.signature(each).parameters) for each in (triton.autotune, tunefork.autotune))
    assert ours == [*theirs, "settings"]


def test_the_key_and_the_attributes(autotune, device):
    configs, add = blocks(64, 128), adder()
    kernel = autotune(configs, ["n"], restore_value=["Y"])(add)
    x, y = tensors(device)
    returned = kernel[grid](x, y, N)
    kernel[grid](x, n=N, Y=y)
    assert y.tolist() == [12] * N
    assert isinstance(kernel, Autotuner)
    assert type(returned) is type(add[grid](x, y, N))
    assert (kernel.fn, kernel.base_fn, kernel.keys, kernel.nargs) == (add, add.fn, ["n"], None)
    assert kernel.configs is configs
    assert list(kernel.cache) == [(N, "torch.float32", "torch.float32")]
    assert any(kernel.best_config is config for config in configs)
    assert list(kernel.configs_timings) == configs
    assert min(kernel.configs_timings, key=kernel.configs_timings.get) is kernel.best_config
    assert kernel.bench_time > 0
    kernel[grid](x, y, N // 2)
    kernel[grid](*tensors(device, torch.float16), N)
    assert len(kernel.cache) == 3


@pytest.mark.parametrize("configs", [[], blocks(64)], ids=["none", "one"])
def test_one_config_or_none_is_not_tuned(autotune, device, configs):
    kernel = autotune(configs, ["n"])(adder())
    x, y = tensors(device)
    kernel[grid](x, y, N)
    assert (y.tolist(), kernel.cache, kernel.best_config.num_warps) == ([11] * N, {}, 4)


def test_a_lone_config_is_held_to_a_reference_and_so_is_a_guess(device):
    def reference(X, Y, n):
        Y += X

    wrong = [triton.Config({"BLOCK": 64, "BUG": 1})]
    with pytest.raises(TuningError, match="wrong"):
        tunefork.autotune(wrong, ["n"], reference=reference)(adder())[grid](*tensors(device), N)
    with pytest.raises(TuningError, match="wrong"):
        tunefork.autotune(wrong, ["n"], reference=reference, mode="frozen")(adder())[grid](*tensors(device), N)


def test_a_pruner_on_its_own_is_refused_with_the_way_to_write_it():
    with pytest.raises(tunefork.UsageError, match="early_config_prune"):
        tunefork.autotune(blocks(64), ["n"], prune_configs_by=min)


def test_reset_to_zero_acts_on_a_keys_first_call_only_and_so_after_a_restart(autotune, device):
    for _ in range(2):
        kernel = autotune(blocks(64, 128), ["n"], reset_to_zero=["Y"])(adder())
        x, y = tensors(device)
        kernel[grid](x, y, N)
        kernel[grid](x, y, N)
        assert y.tolist() == [2] * N


def test_a_configs_hook_runs_before_every_launch(autotune, device):
    kernel = autotune(blocks(64, 128, pre_hook=lambda named: named["Y"].fill_(named["n"])), ["n"])(adder())
    x, y = tensors(device)
    for _ in range(2):
        kernel[grid](x, y, N)
        assert y.tolist() == [N + 1] * N


def test_the_autotuners_hooks_surround_trial_launches_and_then_reset(autotune, device):
    calls, saved = [], []

    def before(named, reset_only=False):
        calls.append("reset" if reset_only else "pre")
        saved.append(named["Y"].clone())

    def after(named, exception):
        calls.append("post")
        named["Y"].copy_(saved.pop())

    kernel = autotune(blocks(64, 128), ["n"], pre_hook=before, post_hook=after)(adder())
    x, y = tensors(device)
    kernel[grid](x, y, N)
    kernel[grid](x, y, N)
    assert y.tolist() == [12] * N
    assert calls == ["pre", "post"] * max(2, len(calls) // 2) + ["reset"]


def test_the_pruners_get_tritons_arguments_and_decide_what_is_timed(autotune, device):
    seen = {}

    def early(configs, named, **kwargs):
        seen.update(named=list(named), kwargs=sorted(kwargs))
        return configs[1:]

    rules = {"early_config_prune": early, "perf_model": lambda BLOCK, **_: BLOCK, "top_k": 2}
    kernel = autotune(blocks(16, 256, 128, 64), ["n"], rules, restore_value=["Y"])(adder())
    kernel[grid](*tensors(device), n=N)
    assert seen == {"named": ["X", "Y"], "kwargs": ["grid", "n", "warmup"]}
    assert sorted(config.kwargs["BLOCK"] for config in kernel.configs_timings) == [64, 128]


def test_a_tunable_given_at_the_call_is_a_value_error(autotune, device):
    with pytest.raises(ValueError, match="Conflicting meta-parameters: BLOCK"):
        autotune(blocks(64, 128), ["n"])(adder())[grid](*tensors(device), N, BLOCK=64)


def test_heuristics_inside_and_outside_are_worked_out_for_each_call(autotune, device):
    rule = triton.heuristics({"BUG": lambda named: named["n"] % 2})
    tune = autotune(blocks(64, 128), [], restore_value=["Y"])
    for kernel in (tune(rule(adder())), rule(tune(adder()))):
        x, y = tensors(device)
        for n in (N, N - 1, N, N - 1):
            kernel[grid](x, y, n)
        assert y[0] == 16


def test_a_config_put_in_the_cache_or_the_list_is_obeyed(autotune, device):
    kernel = autotune(blocks(64, 128), ["n"], restore_value=["Y"])(adder())
    x, y = tensors(device)
    kernel[grid](x, y, N)
    kernel.cache[next(iter(kernel.cache))] = triton.Config({"BLOCK": 32, "BUG": 100})
    kernel[grid](x, y, N)
    kernel.configs = [triton.Config({"BLOCK": 32, "BUG": 1000})]
    kernel[grid](x, y, N)
    assert y.tolist() == [1113] * N


def test_a_wrong_config_loses_and_the_callers_tensors_see_one_launch(device):
    kernel = tunefork.autotune([triton.Config({"BLOCK": 256, "BUG": 1}), *blocks(16, 32)], ["n"])(adder())
    x, y = tensors(device)
    kernel[grid](x, y, N)
    assert (y.tolist(), statuses(kernel)) == ([11] * N, ["wrong", "ok", "ok"])
    assert kernel.configs_timings[kernel.configs[0]] == [float("inf")] * 3


@pytest.mark.parametrize(("declared", "status"), [(["X"], "ok"), ([], "wrong")])
def test_an_input_that_some_configs_use_as_scratch_must_be_declared(device, declared, status):
    @tunefork.autotune(blocks(16, 32, 64, 128, 256), ["n"], restore_value=declared)
    @triton.jit
    def move(X, Y, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(Y + at, tl.load(X + at))
        if BLOCK < 64:
            tl.store(X + at, 7.0)

    move[grid](*tensors(device), N)
    assert statuses(move) == [status] * 2 + ["ok"] * 3


def test_configs_are_checked_even_when_a_post_hook_undoes_their_work(device):
    configs = [triton.Config({"BLOCK": 256, "BUG": 1}), *blocks(16, 32)]
    kernel = tunefork.autotune(configs, ["n"], post_hook=lambda named, exception: named["Y"].fill_(10))(adder())
    kernel[grid](*tensors(device), N)
    assert statuses(kernel) == ["wrong", "ok", "ok"]


def test_a_hook_may_shape_a_descriptor(device):
    def shape(named):
        named["target"].block_shape = [named["BLOCK"]]

    @tunefork.autotune(blocks(32, 64, pre_hook=shape), ["n"])
    @triton.jit
    def count(target, n, BLOCK: tl.constexpr):
        target.store([tl.program_id(0) * BLOCK], (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)).to(tl.float32))

    _, y = tensors(device)
    count[grid](TensorDescriptor.from_tensor(y, [16]), N)
    assert (y.tolist(), statuses(count)) == (list(range(N)), ["ok", "ok"])
    assert next(iter(count.results.values())).checked == "vote"


def test_do_bench_decides_under_the_interpreter_and_on_a_gpu_only_when_asked(device):
    def tuned(**settings):
        times = iter([3.0, 1.0, 2.0])
        timer = lambda call, quantiles: (call(), [next(times)] * 3)[1]  # noqa: E731
        kernel = tunefork.autotune(blocks(32, 64, 128), ["n"], do_bench=timer, **settings)(adder())
        x, y = tensors(device)
        kernel[grid](x, y, N)
        assert y.tolist() == [11] * N
        return sorted(times[0] for times in kernel.configs_timings.values()) == [1, 2, 3]

    assert tuned(timer="user")
    assert tuned() == (device == "cpu")


def test_a_space_is_searched_through_the_pruner_and_is_not_in_configs(device):
    few = {"early_config_prune": lambda configs, named, **_: [c for c in configs if c.kwargs["BUG"] == 0]}
    kernel = tunefork.autotune(Space(BLOCK=[32, 64], BUG=range(50)), prune_configs_by=few)(adder())
    x, y = tensors(device)
    kernel[grid](x, y, N, num_warps=2)
    assert (y.tolist(), statuses(kernel), len(kernel.configs), kernel.keys) == ([11] * N, ["ok"] * 2, 1, ["n"])


def test_widening_goes_through_the_pruner_and_cannot_outvote_the_given_configs(device):
    rule = triton.heuristics({"BUG": lambda named: named["BLOCK"] not in (64, 128) or named["num_stages"] != 3})
    fits = {"early_config_prune": lambda configs, named, **_: [c for c in configs if c.num_warps == 4]}
    kernel = tunefork.autotune(blocks(64, 128), ["n"], fits, widen=True)(rule(adder()))
    x, y = tensors(device)
    kernel[grid](x, y, N)
    assert (y.tolist(), sorted(statuses(kernel))) == ([11] * N, ["ok"] * 2 + ["wrong"] * 10)


def test_a_reference_that_no_config_meets_is_an_error(device):
    kernel = tunefork.autotune(blocks(64, 128), ["n"], reference=lambda x, y, n: x - y)(adder())
    x, y = tensors(device)
    with pytest.raises(TuningError, match="2 wrong"):
        kernel[grid](x, y, N)
    assert y.tolist() == [10] * N


def test_a_bad_call_raises_tritons_error_and_spoils_no_later_one(device):
    kernel = tunefork.autotune(blocks(64, 128), [])(adder())
    with pytest.raises(TypeError, match="'n'"):
        kernel[(1,)](*tensors(device))
    kernel[grid](*tensors(device), N)
    assert statuses(kernel) == ["ok", "ok"]


def test_threads_that_meet_a_cold_kernel_all_get_the_right_answer(device):
    kernel = tunefork.autotune(blocks(64, 128), ["n"])(adder())
    calls, launching = [tensors(device) for _ in range(4)], threading.Lock()
    if device == "cpu":  # The interpreter itself is not thread safe.
        run = kernel.fn.run
        kernel.fn.run = lambda *args, **kwargs: (launching.acquire(), run(*args, **kwargs), launching.release())[1]
    threads = [threading.Thread(target=kernel[grid], args=(x, y, N)) for x, y in calls]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [y.tolist() for _, y in calls] == [[11] * N] * 4
    assert len(kernel.results) == 1


@pytest.mark.parametrize("own_run", [False, True], ids=["through super", "with its own run"])
def test_install_reaches_subclasses(device, installed, own_run):
    class Subclass(Autotuner):
        def run(self, *args, **kwargs):
            if not own_run:
                return super().run(*args, **kwargs)
            self.nargs = dict(zip(self.arg_names, args, strict=False))
            timings = {config: self._bench(*args, config=config, **kwargs) for config in self.prune_configs(kwargs)}
            return self.fn.run(*args, **kwargs, **min(timings, key=timings.get).all_kwargs())

    add = adder()
    kernel = Subclass(add, add.arg_names, [triton.Config({"BLOCK": 256, "BUG": 1}), *blocks(16, 32)], ["n"], None, None)
    x, y = tensors(device)
    kernel[grid](x, y, N)
    assert y.tolist() == [11] * N


def test_off_is_tritons_own_autotuner(device, installed, monkeypatch, store):
    monkeypatch.setenv("TUNEFORK_MODE", "off")
    kernel = triton.autotune(blocks(64, 128), ["n"], do_bench=lambda call, quantiles: (call(), [1.0] * 3)[1])(adder())
    x, y = tensors(device)
    kernel[grid](x, y, N)
    assert (y.tolist(), list(store.iterdir())) == ([13] * N, [])


def test_a_restart_tunes_nothing_wherever_the_kernel_has_moved(device):
    first = tunefork.autotune(blocks(64, 128), ["n"])(adder())
    first[grid](*tensors(device), N)

    @tunefork.autotune(blocks(64, 128), ["n"])
    @triton.jit
    def add(X, Y, n, BLOCK: tl.constexpr = 32, BUG: tl.constexpr = 0):
        """The same, further down."""
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)  # And with a comment.
        tl.store(Y + at, tl.load(Y + at, at < n) + tl.load(X + at, at < n) + BUG, at < n)

    add[grid](*tensors(device), N)
    assert ([each.reused for each in add.results.values()], add.best_config) == ([2], first.best_config)


def test_a_winner_found_in_place_for_want_of_memory_is_checked_when_there_is_room(device, monkeypatch):
    configs = [triton.Config({"BLOCK": 256, "BUG": 1}), *blocks(16, 32)]
    full, roomy = (tunefork.autotune(configs, ["n"])(adder()) for _ in range(2))
    with monkeypatch.context() as patch:
        for hardware in ("cpu.hardware.CpuHardware", "cuda.hardware.CudaHardware"):
            patch.setattr(f"tunefork_providers.{hardware}.allocate", Mock(side_effect=MemoryError))
        x, y = tensors(device)
        full[grid](x, y, N)
    assert (y[0], statuses(full)) == (11 + full.best_config.kwargs.get("BUG", 0), ["ok"] * 3)
    roomy[grid](x, y, N)
    assert statuses(roomy) == ["wrong", "ok", "ok"]


def test_a_hook_may_keep_a_tensor(device):
    kept = []
    tunefork.autotune(blocks(64, 128, pre_hook=lambda named: kept.append(named["X"])), ["n"])(adder())[grid](
        *tensors(device), N
    )
    assert kept[0].sum() == N


def test_subclasses_of_tensor_are_checked_like_any(device):
    class Weight(torch.nn.Parameter):
        pass

    kernel = tunefork.autotune([triton.Config({"BLOCK": 256, "BUG": 1}), *blocks(16, 32)], ["n"])(adder())
    kernel[grid](*(Weight(each, requires_grad=False) for each in tensors(device)), N)
    assert statuses(kernel) == ["wrong", "ok", "ok"]


def test_arguments_are_derived_for_the_config_that_is_launched(device):
    @triton.jit
    def mark(Y, N, BM: tl.constexpr, BN: tl.constexpr, EVEN_N: tl.constexpr):
        tl.store(Y, 2.0 if EVEN_N else 1.0)

    configs = [triton.Config({"BM": 16, "BN": size}) for size in (32, 64)]
    kernel = tunefork.autotune(configs, ["N"], {"early_config_prune": lambda given, named, **_: given[:1]})(mark)
    _, y = tensors(device)
    kernel[(1,)](y, 96)
    kernel.cache[next(iter(kernel.cache))] = configs[1]
    kernel[(1,)](y[4:], 96)
    assert (y[0], y[4]) == (2, 1)


@pytest.mark.parametrize(
    "settings", [{"configs": blocks(16, 64, 128), "mode": "frozen"}, {"configs": Space(BLOCK=[16, 64])}]
)
def test_below_an_unknown_decorator_what_must_not_be_timed_still_goes_through_the_pruner(device, settings):
    class Counted(triton.KernelInterface):
        fn, launches = adder(), 0
        arg_names = fn.arg_names

        def run(self, *args, **kwargs):
            self.launches += 1
            return self.fn.run(*args, **kwargs)

    rules = {"early_config_prune": lambda configs, named, **_: configs[1:]}
    kernel = tunefork.autotune(key=["n"], prune_configs_by=rules, **settings)(Counted())
    kernel[grid](*tensors(device), N)
    assert (kernel.fn.launches, kernel.best_config.kwargs, len(kernel.cache)) == (1, {"BLOCK": 64}, 1)


def test_a_tunable_given_at_the_call_is_fine_if_the_pruner_drops_the_configs_that_set_it(autotune, device):
    rules = {"early_config_prune": lambda configs, named, **_: configs[1:]}
    kernel = autotune([triton.Config({"BUG": 1}), *blocks(64, 128)], ["n"], rules, restore_value=["Y"])(adder())
    x, y = tensors(device)
    kernel[grid](x, y, N, BUG=5)
    assert y[0] == 16
