"""Searches with the real pool, worker and judge, on the scripted card."""

import json
import os
import pickle
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import attrs
import cloudpickle
import pytest
import torch
from scripted_card import AXPY, STREAM, arguments, axpy, reference
from tunefork_cuda import CudaKernel
from tunefork_cuda.compiling import bundles

import tunefork
from tunefork import Space, UsageError, testing

PACKAGE = Path(__file__).parents[1]
SPACE = Space(BLOCK=[64, 128])
TARGET = tunefork.Kernel(
    fn=axpy(), space=SPACE, shape={"n": 200}, make_args=lambda shape, dtype, device: arguments(shape["n"])
)


class TestAdapter(testing.AdapterContract):
    @pytest.fixture
    def adapter(self):
        return "cuda"

    @pytest.fixture
    def kernel(self):
        return TARGET

    @pytest.fixture
    def device(self):
        return attrs.evolve(testing.SCRIPTED_DEVICE, arch="sm_90")


def test_each_fault_costs_one_trial_and_the_arguments_are_left_alone(launches):
    x, y, a, n = arguments()
    space = Space(BLOCK=[64, 33, 96, 13, 1024, 128])
    result = tunefork.tune(axpy(), (x, y, a), {"n": n}, space=space, reference=reference)
    trials = {trial.config["BLOCK"]: trial for trial in result.trials}
    assert {block: trial.status for block, trial in trials.items()} == {
        64: "ok",
        128: "ok",
        33: "compile_error",
        96: "wrong",
        13: "crash",
        1024: "launch_error",
    }
    assert trials[33].error.startswith('axpy.cu(3): error: static assertion failed with "an odd block"')
    assert {"regs", "spills", "shared", "occupancy", "waves"} <= trials[64].metrics.keys()
    assert result.checked == "reference"
    assert not [note for note in result.notes if not note.endswith("disturbed the run")]  # As on a busy host.
    assert torch.equal(y, torch.ones(n))


def test_compiling_never_starts_the_driver(scripted_driver, tmp_path):
    scripted_driver.write_text("")
    script = "from tunefork_cuda.runtime import CudaRuntime; CudaRuntime.preload(); import sys; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert ("cuda.core" in modules, "torch" in modules, scripted_driver.read_text()) == (True, False, "")


def test_an_array_of_the_wrong_dtype_is_an_error_and_nothing_runs(launches):
    x, y, a, n = arguments()
    for run in (lambda *args: tunefork.tune(axpy(), args, space=SPACE), tunefork.autotune(SPACE)(axpy())):
        with pytest.raises(
            tunefork.TuningError, match="x of axpy has dtype float64, but its parameter points to float32"
        ):
            run(x.double(), y, a, n)
    assert launches() == []


def test_what_every_config_would_fail_on_is_refused_at_once():
    for settings, cause in (
        ({"space": Space(BLOKC=[64])}, "BLOKC is used by neither"),
        ({"space": SPACE, "grid": (1,)}, "has its own grid"),
        ({"space": SPACE}, "needs arrays on an NVIDIA GPU, but these are on cpu"),
    ):
        with pytest.raises(UsageError, match=cause):
            tunefork.tune(axpy(), arguments(), **settings)
    with pytest.raises(UsageError, match="trials run on copies"):
        tunefork.autotune(SPACE, reset_to_zero=["y"])(axpy())


def test_a_tunable_that_is_passed_at_run_time_makes_no_duplicate(launches):
    x, y, _, n = arguments()
    space = Space(BLOCK=[64], a=[1.0, 2.0])
    result = tunefork.tune(axpy(), (x, y), {"n": n}, space=space, reference=lambda x, y, n: reference(x, y, 2, n))
    assert {trial.config["a"]: trial.status for trial in result.trials} == {1.0: "wrong", 2.0: "ok"}


def test_a_stored_result_holds_until_a_header_changes(launches, tmp_path):
    (tmp_path / "axpy.cu").write_text(f'#include "more.h"{AXPY}')
    reused = []
    for text in ("// one", "// one", "// two"):
        (tmp_path / "more.h").write_text(text)
        reused.append(tunefork.tune(axpy(tmp_path / "axpy.cu"), arguments(), space=[{"BLOCK": 64}]).reused)
    assert reused == [0, 1, 0]


def test_autotune_tunes_each_key_once_and_launches_on_the_callers_stream(launches):
    space = Space(BLOCK=[96, 64, 128]).where(lambda BLOCK, n: n > 100 or BLOCK == 128)
    kernel = tunefork.autotune(space, reference=reference)(axpy())
    for n, allowed in ((1000, (64, 128)), (50, (128,))):
        x, y, a, _ = arguments(n)
        kernel(x, y, a, n)
        before = len(launches())
        kernel(x, y, 3.0, n)
        assert torch.equal(y, 1 + 5 * x)
        assert kernel.best_config["BLOCK"] in allowed
        assert [line.endswith(f"stream {STREAM}") for line in launches()[before:]] == [True]
    assert len(kernel.results) == 2


def test_a_size_that_the_key_leaves_out_is_checked_and_not_tuned(launches):
    kernel = tunefork.autotune(SPACE, key=[], reference=reference)(axpy())
    kernel(*arguments(64))
    before = len(launches())
    kernel(*arguments(1000))
    assert len(kernel.results) == 1
    assert {line.split()[5] for line in launches()[before:]} == {f"{kernel.best_config['BLOCK']},1,1"}
    assert len(launches()) > before + 1


def test_in_the_background_a_call_runs_at_once_and_the_winner_follows(launches):
    kernel, (x, y, a, n) = tunefork.autotune(SPACE, mode="background")(axpy()), arguments()
    kernel(x, y, a, n)
    assert (len(launches()), len(kernel.results)) == (1, 0)
    tunefork.wait()
    kernel(x, y, a, n)
    assert [result.best.config for result in kernel.results.values()] == [kernel.best_config]
    assert torch.equal(y, 1 + 4 * x)


def test_a_copy_of_a_kernel_that_has_run_can_be_launched(launches):
    kernel, (x, y, a, n) = tunefork.autotune(SPACE, mode="off")(axpy()), arguments()
    kernel(x, y, a, n)
    pickle.loads(cloudpickle.dumps(kernel))(x, y, a, n)
    assert torch.equal(y, 1 + 4 * x)


def test_a_kernel_with_a_fixed_config_can_be_the_reference(launches):
    plain = axpy()
    result = tunefork.tune(plain, arguments(), space=Space(BLOCK=[96, 64]), reference=lambda *a: plain(*a, BLOCK=32))
    assert [trial.config for trial in result.ranked] == [{"BLOCK": 64}]


def test_a_binary_that_another_host_compiled_is_adopted(launches, tmp_path, monkeypatch):
    class Precompiling(tunefork.Provider):
        def run(self, problem, feed):
            provider = tunefork.lookup(tunefork.Provider, "cuda")
            packages = [provider.precompiler(problem)(config)() for config in problem.space]
            monkeypatch.setenv("TUNEFORK_CUDA_CACHE", str(tmp_path))
            for config, package in zip(feed, packages, strict=True):
                problem.adapter.adopt(package)
                yield tunefork.Trial(config, "ok", 1)

    tunefork.tune(axpy(), arguments(), space=[{"BLOCK": 160}], provider=Precompiling(), store=False)
    assert [path.name for path in tmp_path.iterdir()] == [axpy().compile("sm_90", BLOCK=160).key]
    assert len(list(tmp_path.iterdir())) == 1


def test_the_readmes_kernel_and_the_benchmarks_compile(tmp_path):
    (source,) = re.findall(r"<!-- file: scale.cu -->\n```cuda\n(.*?)```", (PACKAGE / "README.md").read_text(), re.S)
    assert CudaKernel(source, "scale", grid=1, block=1).compile("sm_90", BLOCK=128, T="float", ITEMS=2).registers
    for target in map(runpy.run_path(str(PACKAGE / "benchmarks/kernels.py")).get, ("matmul", "stencil")):
        assert target.space.size == 200
        assert target.fn.compile("sm_90", **next(iter(target.space))).registers


def command(*words):
    from tunefork.cli._main import _group

    return _group.main(list(map(str, words)), standalone_mode=False)


def test_a_kernel_is_a_target_of_tune_and_verify(launches, tmp_path, capsys):
    (file := tmp_path / "kernels.py").write_text(
        "import tunefork, scripted_card as card\n"
        "target = tunefork.Kernel(fn=card.axpy(), space=tunefork.Space(BLOCK=[64, 96]), shape={'n': 200},\n"
        "    make_args=lambda shape, dtype, device: card.arguments(shape['n']), reference=card.reference)"
    )
    command("tune", f"{file}:target", "--json")
    assert json.loads(capsys.readouterr().out)["best"]["config"] == {"BLOCK": 64}
    found = tunefork.verify(f"{file}:target", shape={"n": 65})
    assert [each.config for each in found.failures] == [{"BLOCK": 96}]


def test_a_recorded_call_is_prepared(launches, tmp_path, capsys):
    (file := tmp_path / "model.py").write_text(
        "import tunefork, scripted_card as card\nfrom tunefork_cuda import CudaKernel\n"
        "kernel = CudaKernel(card.AXPY, 'axpy', grid=16, block=lambda BLOCK: BLOCK)\n"
        "tuned = tunefork.autotune(tunefork.Space(BLOCK=[64, 128]), mode='record')(kernel)"
    )
    runpy.run_path(str(file), run_name="model")["tuned"](*arguments())
    assert len(launches()) == 1
    command("prepare", file)
    assert "axpy (n=1000 float32): tuned" in capsys.readouterr().out


PROGRAM = """
import scripted_card as card, tunefork
card.plug_in(patch)
tunefork.autotune(tunefork.Space(BLOCK=[64, 128]))(card.axpy())(*card.arguments())
card.axpy()(*card.arguments(), BLOCK=32)
"""


def test_a_bundle_serves_winners_and_binaries_and_names_what_it_lacks(launches, tmp_path, monkeypatch):
    (program := tmp_path / "program.py").write_text(f"patch = setattr{PROGRAM}")
    with mock.patch.dict(os.environ):
        assert not command("bundle", "-o", tmp_path / "app.bundle", "--", sys.executable, program)
    settings = {"BUNDLE": tmp_path / "app.bundle", "ON_MISS": "error", "STORE": "off", "CUDA_CACHE": tmp_path / "empty"}
    for name, value in settings.items():
        monkeypatch.setenv(f"TUNEFORK_{name}", str(value))
    monkeypatch.setattr(bundles.BUNDLES, "served", None)
    program.write_text(PROGRAM)
    before = len(launches())
    runpy.run_path(str(program), {"patch": monkeypatch.setattr})
    assert (len(launches()), (tmp_path / "empty").exists()) == (before + 2, False)
    with pytest.raises(tunefork.Miss, match=r"no binary for axpy, .* did not launch axpy BLOCK=16"):
        axpy()(*arguments(), BLOCK=16)
