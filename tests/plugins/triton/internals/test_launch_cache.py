"""Holds cached launches to Triton's own, call for call. The driver is scripted, and tensors are on the CPU."""

import pytest
import torch
import triton
import triton.language as tl

import tunefork
from support.card.launches import in_child, logged, scripted_child

STEP = tl.constexpr(1)
TRITON = tuple(map(int, triton.__version__.split(".")[:2]))
CHOSEN = {"BLOCK": 64, "num_warps": 2, "num_ctas": 1, "num_stages": 3}
ONES = torch.ones(1024)
# Each needs another binary than the call (ONES, 512, 2.0), and than each of the others.
OTHER_CALLS = {
    "another dtype": ((ONES.half(), 512, 2.0), {}),
    "an unaligned tensor": ((ONES[1:], 512, 2.0), {}),
    "a size that 16 does not divide": ((ONES, 500, 2.0), {}),
    "a size of 1": ((ONES, 1, 2.0), {}),
    "a size beyond 32 bits": ((ONES, 1 << 31, 2.0), {}),
    "a bool for an int": ((ONES, True, 2.0), {}),
    "an int for a float": ((ONES, 512, 2), {}),
    "another constant": ((ONES, 512, 2.0), {"EVEN": True}),
    "a compiler option": ((ONES, 512, 2.0), {"maxnreg": 64}),
}


@pytest.fixture(scope="module")
def child(library, tmp_path_factory):
    with scripted_child(tmp_path_factory.mktemp("launches") / "log") as child:
        yield child


@triton.jit
def bump(X, n, scale, BLOCK: tl.constexpr, EVEN: tl.constexpr = False):
    tl.static_assert(BLOCK > 8)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(X + at, tl.load(X + at, (at < n) | (EVEN == 1)) * scale + STEP, at < n)


@triton.jit
def shift(X, n, by, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 8)
    tl.store(X, n)


@triton.jit
def fill(X, n, VALUE: tl.constexpr, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 8)
    tl.store(X, VALUE)


def gather(X, *rest, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 8)
    tl.store(X, tl.load(rest[0]))


def grid(meta):
    return (-(-meta["n"] // meta["BLOCK"]),)


def frozen(fn):
    """The first config does not compile, so frozen mode must pass over it and take `CHOSEN`."""
    configs = [triton.Config({"BLOCK": block}, num_warps=2) for block in (8, 64, 128)]
    return tunefork.autotune(configs, [], mode="frozen")(fn)


def launched_alike(kernel, *args, **kwargs):
    """The call's binary. Later calls must not reach the JIT function, and all must do just what that does."""
    expected = logged(lambda: kernel.fn[grid](*args, **kwargs, **CHOSEN))
    assert "launch" in expected[1]
    assert logged(lambda: kernel[grid](*args, **kwargs)) == expected
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel.fn, "run", None)
        assert logged(lambda: kernel[grid](*args, **kwargs)) == expected
        assert logged(lambda: kernel.run(*args, grid=grid, warmup=False, **kwargs)) == expected
    return expected[0]


def cached_bump():
    """The tuned `bump` with the call (ONES, 512, 2.0) in its launch cache, and that call's binary."""
    kernel = frozen(bump)
    return kernel, launched_alike(kernel, ONES, 512, 2.0)


@in_child
def test_a_repeated_launch_skips_the_jit_function_and_makes_the_same_driver_calls():
    launched_alike(frozen(bump), ONES, 512, 2.0)


@in_child
def test_it_skips_the_launchers_python_too():
    kernel, binary = cached_bump()
    expected = logged(lambda: kernel[grid](ONES, 512, 2.0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(binary.run), "__call__", None)
        assert logged(lambda: kernel[grid](ONES, 512, 2.0)) == expected


@pytest.mark.parametrize("change", OTHER_CALLS)
@in_child
def test_a_call_that_specialises_otherwise_gets_its_own_binary(change):
    kernel, binary = cached_bump()
    args, kwargs = OTHER_CALLS[change]
    assert launched_alike(kernel, *args, **kwargs) is not binary


@in_child
def test_many_kinds_of_call_are_cached_side_by_side():
    kernel, first = cached_bump()
    others = [launched_alike(kernel, *args, **kwargs) for args, kwargs in OTHER_CALLS.values()]
    assert len({id(binary) for binary in (first, *others)}) == 1 + len(others)
    assert launched_alike(kernel, scale=3.0, n=1024, X=ONES) is first


@in_child
def test_each_device_gets_its_own_binary():
    kernel, binary = cached_bump()
    triton.runtime.driver.active.device = 1
    assert launched_alike(kernel, ONES, 512, 2.0) is not binary
    triton.runtime.driver.active.device = 0
    assert launched_alike(kernel, ONES, 512, 2.0) is binary


@in_child
def test_a_launch_goes_to_the_current_stream():
    kernel, binary = cached_bump()
    triton.runtime.driver.active.stream = 9
    assert launched_alike(kernel, ONES, 512, 2.0) is binary


@in_child
def test_arguments_by_name_and_in_any_order_share_the_binary():
    kernel, binary = cached_bump()
    assert launched_alike(kernel, scale=3.0, n=1024, X=ONES) is binary


@in_child
def test_the_constants_true_and_1_share_a_binary_only_where_triton_has_them_share():
    kernel, _ = cached_bump()
    for even in (True, 1):
        launched_alike(kernel, ONES, 512, 2.0, EVEN=even)


@in_child
def test_the_two_zeros_share_a_binary_only_where_triton_has_them_share():
    kernel = frozen(fill)
    for zero in (0.0, -0.0, 0.0):
        launched_alike(kernel, ONES, 512, zero)


@in_child
def test_tritons_heuristics_are_worked_out_for_each_call():
    kernel = frozen(triton.heuristics({"EVEN": lambda named: named["n"] % named["BLOCK"] == 0})(bump))
    assert launched_alike(kernel, ONES, 512, 2.0) is not launched_alike(kernel, ONES, 528, 2.0)


@in_child
def test_a_tensor_in_place_of_a_number_gets_its_own_binary():
    kernel = frozen(shift)
    assert launched_alike(kernel, ONES, 512, 5) is not launched_alike(kernel, ONES, 512, torch.zeros(4))


@pytest.mark.skipif(TRITON < (3, 9), reason="older versions of Triton have no *args")
@in_child
def test_a_kernel_with_starred_arguments_launches_as_in_triton():
    kernel = frozen(triton.jit(gather))
    for rest in [(ONES,), (ONES, ONES), (ONES,)]:
        expected = logged(lambda rest=rest: kernel.fn[(1,)](ONES, *rest, **CHOSEN))
        assert logged(lambda rest=rest: kernel[(1,)](ONES, *rest)) == expected


@pytest.mark.parametrize("name", ["BLOCK", "num_warps"])
@in_child
def test_a_keyword_that_the_config_sets_is_still_refused(name):
    kernel, _ = cached_bump()
    with pytest.raises(TypeError, match="multiple values"):
        kernel[grid](ONES, 512, 2.0, **{name: CHOSEN[name]})


@in_child
def test_a_positional_argument_in_a_tunables_place_is_still_refused():
    kernel, _ = cached_bump()
    launched_alike(kernel, ONES, 512, 2.0, EVEN=False)
    with pytest.raises(TypeError, match="multiple values"):
        kernel[grid](ONES, 512, 2.0, False)  # It would be EVEN, were BLOCK not before that.


@in_child
def test_a_change_to_the_chosen_config_takes_effect_and_can_be_undone():
    kernel, binary = cached_bump()
    kernel.best_config.num_warps = 4
    assert kernel[grid](ONES, 512, 2.0) is not binary
    kernel.best_config.num_warps = 2
    assert kernel[grid](ONES, 512, 2.0) is binary


@in_child
def test_the_kernels_debug_switch_takes_effect_and_can_be_undone():
    kernel, binary = cached_bump()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bump, "debug", True)
        assert kernel[grid](ONES, 512, 2.0) is not binary
    assert kernel[grid](ONES, 512, 2.0) is binary


@in_child
def test_a_launch_hook_that_is_set_later_is_called():
    kernel, _ = cached_bump()
    heard = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(triton.knobs.runtime, "launch_enter_hook", heard.append)
        kernel[grid](ONES, 512, 2.0)
    assert [launch.get()["name"] for launch in heard] == ["bump"]


@in_child
def test_a_pre_run_hook_that_is_added_later_is_called():
    kernel, _ = cached_bump()
    heard = []
    bump.add_pre_run_hook(lambda *args, **kwargs: heard.append(kwargs["BLOCK"]))
    kernel[grid](ONES, 512, 2.0)
    assert heard == [64]


@in_child
def test_a_binary_that_triton_has_dropped_is_not_used_even_once_its_cache_refills():
    kernel, binary = cached_bump()
    bump.device_caches[0][0].clear()
    kernel[grid](ONES.half(), 512, 2.0)
    assert kernel[grid](ONES, 512, 2.0) is not binary


@in_child
def test_a_binary_is_not_used_once_triton_has_dropped_the_devices_cache():
    kernel, binary = cached_bump()
    bump.device_caches.clear()
    assert kernel[grid](ONES, 512, 2.0) is not binary


@in_child
def test_a_changed_global_constant_raises_as_in_triton():
    kernel, _ = cached_bump()
    globals()["STEP"] = tl.constexpr(2)
    with pytest.raises(RuntimeError, match="STEP has changed"):
        kernel[grid](ONES, 512, 2.0)
