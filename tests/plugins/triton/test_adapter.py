import runpy
import textwrap

import pytest
import torch
import triton
import triton.language as tl

import tunefork
from support.problems import H100, make_problem
from support.scripted import Formula
from tunefork import Space, UsageError
from tunefork.kit import Failure

CONFIGS = [triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128}, num_warps=8)]


@triton.jit
def fill(X, n, BLOCK: tl.constexpr, VALUE: tl.constexpr = 1):
    tl.store(X + tl.arange(0, BLOCK), VALUE)


def program(fn=fill, **fields):
    defaults = {
        "args": (torch.ones(128), 100),
        "grid": (1,),
        "parameters": ("X", "n", "BLOCK", "VALUE"),
        "space": Space(BLOCK=64),
    }
    problem = make_problem(adapter="triton", fn=fn, **{**defaults, **fields})
    return problem.adapter.program(problem)


def test_an_autotuned_kernel_brings_its_configs_and_the_winner_pastes_back():
    kernel = triton.autotune(CONFIGS, key=["n"])(fill)
    result = tunefork.tune(kernel, (None, 100), grid=(1,), provider=Formula(lambda BLOCK, **_: 1 / BLOCK))
    assert (result.name, result.shape, len(result.trials)) == ("fill", {"n": 100}, 2)
    assert eval(result.snippet).all_kwargs() == CONFIGS[1].all_kwargs()


def test_an_autotuned_kernel_brings_its_pruner():
    kernel = triton.autotune(CONFIGS, ["n"], {"early_config_prune": lambda configs, named, **_: configs[1:]})(fill)
    assert [trial.config["BLOCK"] for trial in tunefork.tune(kernel, (None, 9), provider=Formula()).trials] == [128]


def test_the_grid_sees_the_arguments_the_defaults_and_the_config():
    launch = program(grid=lambda meta: (meta["n"] // meta["BLOCK"], meta["VALUE"] + 1)).launch({"BLOCK": 16})
    assert launch.grid == (6, 2, 1)
    with pytest.raises(Failure, match="the grid function raised KeyError: 'BLOK'"):
        program(grid=lambda meta: (meta["BLOK"],)).launch({"BLOCK": 10})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"grid": None}, "needs grid="),
        ({"space": Space(BLOK=[1], num_warps=[4])}, "^BLOK is neither a launch option nor a parameter"),
        ({"args": (1, 2, 3, 4, 5)}, "takes 4 arguments, but got 5"),
    ],
)
def test_a_call_that_no_config_could_make_is_refused(fields, message):
    with pytest.raises(UsageError, match=message):
        program(**fields)


def test_tensors_on_the_cpu_need_the_interpreter():
    with pytest.raises(UsageError, match="needs tensors on a GPU, or TRITON_INTERPRET=1"):
        tunefork.tune(fill, (torch.ones(128), 128), space=CONFIGS, grid=(1,))


def test_a_helper_may_lie_right_above_its_kernel_and_never_name_the_language(tmp_path, monkeypatch):
    source = """
        import triton, triton.language as tl
        @triton.jit
        def twice(value):
            return value * 2
        @triton.jit
        def kernel(X, Y, BLOCK: tl.constexpr):
            at = tl.arange(0, BLOCK)
            tl.store(Y + at, twice(tl.load(X + at, at < 16)), at < 16)
    """
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    (path := tmp_path / "close.py").write_text(textwrap.dedent(source))
    kernel, args = runpy.run_path(str(path))["kernel"], (torch.rand(16), torch.zeros(16))
    result = tunefork.tune(kernel, args, grid=(1,), space={"BLOCK": 16}, reference=lambda x, y: 2 * x)
    assert result.checked == "reference"


def test_a_compile_is_expected_to_take_longer_with_each_side_of_its_tile_however_short():
    launch = program(device=H100).launch
    configs = [{"BLOCK": 2}, {"BLOCK": 4}, {"BLOCK": 4, "VALUE": 8}, {"BLOCK": 4, "VALUE": 16, "num_warps": 8}]
    assert [launch(config).effort for config in configs] == [0.5, 1, 1, 8]


def test_a_divisor_of_a_side_does_not_add_to_a_compiles_expected_length():
    @triton.jit
    def split(X, n, BLOCK: tl.constexpr, VALUE: tl.constexpr):
        tl.store(X + tl.arange(0, BLOCK // VALUE), 0)

    launch = program(split, device=H100).launch
    assert launch({"BLOCK": 64, "VALUE": 8}).effort <= launch({"BLOCK": 64, "VALUE": 1}).effort


@pytest.mark.parametrize(("hook", "spelt"), [(print, "print"), (lambda named: None, "YOUR_PRE_HOOK")])
def test_the_config_to_paste_has_its_hook(hook, spelt):
    (config,) = tunefork.Space.of([triton.Config({"BLOCK": 8}, pre_hook=hook)])
    assert tunefork.lookup(tunefork.Adapter, "triton").snippet(config).endswith(f", pre_hook={spelt})")
