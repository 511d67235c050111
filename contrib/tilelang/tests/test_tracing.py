"""What the caller makes of a factory. Nothing here is compiled."""

import gc
import weakref

import attrs
import kernels
import pytest
import tilelang
import tilelang.language as T
import torch
import tvm_ffi
from kernels import arguments, eager_scale, matmul, scale, transpose
from scripted_card import CARD
from tunefork_tilelang.factory import Factory

import tunefork
from tunefork import Space, UsageError, kit

pytestmark = pytest.mark.usefixtures("nvcc")
ADAPTER = tunefork.lookup(tunefork.Adapter, "tilelang")
ROWS = Space(rows=[1, 2])
HALVES = (torch.ones(64, 64).half(),) * 2
SIZES = {"M": 64, "N": 64, "K": 64}


def program(fn, args, kwargs=None, space=ROWS, **more):
    fields = {"name": "f", "fn": fn, "adapter": ADAPTER, "space": space, "device": CARD, **more}
    return ADAPTER.program(tunefork.Problem(args=args, kwargs=kwargs or {}, **fields))


def key(fn=scale, **config):
    return program(fn, arguments()).launch(config).unit.key


def again(jit, **options):
    return tilelang.jit(jit.func.orig_func, **{"out_idx": jit.out_idx, **options})


def test_the_key_follows_the_ir_the_globals_and_the_settings(monkeypatch):
    keys = [key(), key(rows=2), key(again(scale, compile_flags=["-DA"]))]
    keys.append(key(again(scale, pass_configs={"tl.enable_fast_math": True})))
    keys.append(key(again(scale, target={"kind": "cuda", "arch": "sm_80"})))
    assert key(again(scale, target="cuda")) == key(rows=1) == keys[0]
    monkeypatch.setattr(kernels, "OFFSET", 1)
    assert len({*keys, key()}) == 6


def test_a_kernel_with_a_layout_has_the_same_key_each_time():
    launch = program(matmul, HALVES, SIZES, Space(num_stages=[2])).launch
    assert launch({}).unit.key == launch({}).unit.key
    assert '"arch": "sm_90a"' in launch({}).unit.target


def test_settings_inside_the_kernel_can_be_tuned_and_near_constants_differ():
    @tilelang.jit(pass_configs={"tl.disable_warp_specialized": True})
    def fill(X, fast=False, value=1.0):
        X: T.Tensor((8,), "float64")
        T.annotate_pass_configs({tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: fast})
        T.annotate_compile_flags(["-DINNER"])
        with T.Kernel(1, threads=32):
            X[0] = T.float64(value)

    launch = program(fill, (torch.zeros(8).double(),), space=Space(fast=[False, True])).launch
    unit = launch({"fast": True}).unit
    assert unit.pass_configs.items() >= {"tl.enable_fast_math": True, "tl.disable_warp_specialized": True}.items()
    assert unit.compile_flags == ("-DINNER",)
    assert launch({"value": 1 + 2**-52}).unit.key != launch({}).unit.key


def test_outputs_follow_dynamic_sizes_and_start_poisoned():
    @tilelang.jit(out_idx=[3, 0])
    def segments(rows=1):
        batch, width = T.dynamic("batch"), T.dynamic("width")

        @T.prim_func
        def main(
            Counts: T.Tensor((batch,), "int32"),
            Starts: T.Tensor((batch + 1,), "int32"),
            X: T.StridedTensor((4, width), (T.dynamic("step"), 1), "float16"),
            Y: T.Tensor((2 * width, rows), "float16"),
        ):
            with T.Kernel(1, threads=32):
                Counts[0], Y[0, 0] = Starts[0], X[0, 0]

        return main

    made = program(segments, (torch.zeros(6, dtype=torch.int32), torch.zeros(4, 20).half()[:, :7]))
    counts, y = made.buffers().values()
    assert (list(made.buffers()), counts.shape, y.shape) == (["Counts", "Y"], (5,), (14, 1))
    assert (y.isnan().all(), counts.abs().min() > 2**30) == (True, True)
    assert made.launch({"rows": 1}).strides == ((1,), (20, 1), (1,), (1, 1))
    assert list(Factory(segments).__signature__.parameters) == ["Starts", "X", "rows"]
    with pytest.raises(kit.Failure, match=r"\(14, 2\), but the first config returns"):
        made.launch({"rows": 2})


def test_a_config_is_traced_later_with_none_of_the_programs_tensors():
    made = program(transpose, (given := torch.ones(3, 5),), space=Space(tile=[16]))
    later, expected, held = made.outline({"tile": 16}), made.launch({"tile": 16}).unit.key, weakref.ref(given)
    del made, given
    gc.collect()
    assert (later().unit.key, later().call, held()) == (expected, ((), {}), None)


def test_a_kernel_that_takes_addresses_says_so():
    @tilelang.jit
    def through(rows=1):
        @T.prim_func
        def main(Table: T.Tensor((2,), "int64")):
            with T.Kernel(1, threads=32):
                target = T.make_tensor(Table[0], (4,), "float32")
                target[0] = 1

        return main

    assert program(through, (torch.zeros(2, dtype=torch.int64),)).makes_pointers
    assert not program(scale, arguments()).makes_pointers


def test_the_key_of_an_eager_function_has_its_fixed_sizes_and_not_its_dynamic_ones():
    tuner = tunefork.autotune(Space(tile=[32, 64]))(transpose).tuner
    assert tuner.describe((torch.ones(3, 5),), {}).key == {"M": 3, "N": 5, "A.dtype": "float32"}
    assert tunefork.autotune(ROWS)(eager_scale).tuner.describe(arguments(), {}).key == {
        "width": 128,
        "X.dtype": "float32",
    }


def test_a_space_may_be_a_function_of_the_factorys_arguments():
    tuned = tunefork.autotune(lambda M: Space(block_M=[M]))(matmul)
    assert tuned(64, 64, 64) is tuned(K=64, N=64, M=64) is not tuned(128, 64, 64)
    call = tuned.tuner.describe(HALVES, SIZES)
    assert (list(call.space), "block_M" in call.key, call.key["block_N"]) == ([{"block_M": 64}], False, 64)


def test_the_store_tells_factories_apart_by_their_macros_and_settings(launches, monkeypatch):
    def is_stored(jit):
        try:
            tunefork.autotune(ROWS, mode="frozen", on_miss="error")(jit)()(*arguments())
        except tunefork.Miss:
            return False
        return True

    tunefork.autotune(ROWS)(scale)()(*arguments())
    assert (is_stored(again(scale)), is_stored(again(scale, compile_flags="-DA"))) == (True, False)

    @T.macro
    def other(X, Y, factor, n, block, width):
        Y[0] = X[0]

    monkeypatch.setattr(kernels, "scale_block", other)
    assert not is_stored(scale)


@pytest.mark.parametrize(
    ("fn", "args", "more", "message"),
    [
        (again(scale, execution_backend="cython"), arguments(), {}, "only 'tvm_ffi'"),
        (again(scale, target="c"), arguments(), {}, "only CUDA kernels"),
        (again(scale, out_idx=[3]), arguments(), {}, r"out_idx is \[3\], but its kernel has 3 parameters"),
        (tilelang.autotune(configs=[{"rows": 1}])(scale), arguments(), {}, "take that off"),
        (scale, arguments(), {"grid": (1,)}, "has its own grid"),
        (scale, arguments(), {"device": attrs.evolve(CARD, arch="x86_64")}, "needs tensors on an NVIDIA GPU"),
        (scale, arguments(), {"space": Space(row=[1])}, "row is no compile-time parameter of scale"),
        (scale, arguments()[:1], {}, r"takes 2 arguments \(X, factor\), but got 1"),
        (scale, (128, *arguments()), {}, "give the factory's own arguments by name"),
        (scale, (torch.ones(4).half(), 2.0), {}, "X is declared as float32, but is float16"),
        (scale, (torch.ones(4).numpy(), 2.0), {}, "not a ndarray"),
        (matmul, HALVES, {"space": Space(block_M=[64])}, "matmul lacks M"),
        (matmul, HALVES, {"space": Space(block_M=[64]), "kwargs": {**SIZES, "K": 32}}, r"shape \(64, 32\), but has"),
    ],
)
def test_what_is_not_handled_is_refused(fn, args, more, message):
    with pytest.raises(UsageError, match=message):
        program(fn, args, **more)


def test_a_callback_that_edits_the_source_is_refused():
    tilelang.register_cuda_postproc(lambda code, target: code)
    try:
        with pytest.raises(UsageError, match="register_cuda_postproc"):
            program(scale, arguments())
    finally:
        tvm_ffi.remove_global_func("tilelang_callback_cuda_postproc")


def test_autotune_refuses_hooks_unknown_keys_and_a_part_of_a_config():
    with pytest.raises(UsageError, match="trials run on copies"):
        tunefork.autotune(ROWS, reset_to_zero=["X"])(scale)
    with pytest.raises(UsageError, match="key names 'n'"):
        tunefork.autotune(ROWS, key=["n"])(scale)
    with pytest.raises(UsageError, match="all of its tunables, or none"):
        tunefork.autotune(Space(rows=[1], width=[64]))(scale)(rows=1)
