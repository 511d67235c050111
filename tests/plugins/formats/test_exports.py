import ast
import csv
import importlib.util
import json
import os
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

import tunefork
from support.pages import examples
from support.scripted import Formula, tune
from tunefork import Device, Kernel, Space, UsageError

NASTY = '=cmd|"../../x\'\n\x1b[2J""" + __import__("os").mkdir("hacked") + """\\'


def fill(n, name="scan", device="One", cost=lambda x, **_: x, space=None, dtype="float16", **settings):
    space = space or Space(x=[4, 2, 8], num_warps=8)
    kernel = Kernel(fn=dict, name=name, space=space, shape={"n": 1}, device=Device("scripted", device))
    return tunefork.tune(kernel, shape={"n": n}, dtype=dtype, provider=Formula(cost), heuristics=[], **settings)


def outcomes(result):
    return {trial.config: (trial.status, trial.time_us and pytest.approx(trial.time_us)) for trial in result.trials}


@pytest.mark.parametrize(("kind", "file"), [("csv", "out.csv"), ("t4", "out.json")])
def test_all_the_trials_come_back_and_replay(run, imported, kind, file):
    failures = {4: "wrong", 5: "timeout", 6: "compile_error", 7: "launch_error"}
    result = fill(64, space=Space(x=range(1, 8), mode=["-a"]), cost=lambda x, mode: failures.get(x, 10 / x))
    run("export", kind, "-o", file)
    replayed = tunefork.tune(file, store=False)
    assert (outcomes(replayed), replayed.shape) == (outcomes(result), {"n": 64})
    assert imported(file) == ("scan", "One", [({"n": 64, "dtype": "float16"}, [t.config for t in result.ranked])])


def test_a_table_holds_the_shapes_of_one_kernel_device_and_dtype(run, imported):
    for n, dtype in ((8, "float16"), (64, "float16"), (8, "float32")):
        fill(n, dtype=dtype)
    tune([{"x": 1}], args=(torch.zeros(3, 5),))
    with pytest.raises(UsageError, match="make 3 files"):
        run("export", "csv", "-o", "all.csv")
    run("export", "csv", "-o", "tables")
    keys = [[list(key.values()) for key, _ in imported(path)[2]] for path in Path("tables").iterdir()]
    assert sorted(keys, key=str) == [[[8, "float16"], [64, "float16"]], [[8, "float32"]], [[[3, 5]]]]


def test_the_module_finds_the_nearest_shape_without_tunefork(run):
    fill(16)
    fill(1024, cost=lambda x, **_: 1 / x)
    fill(4096, cost=lambda x, **_: "wrong" if x == 8 else x)
    fill(16, dtype="float32", cost=lambda x, **_: abs(x - 4) + 1)
    run("export", "python")
    imports = [
        node for node in ast.walk(ast.parse(Path("tuned_configs.py").read_text())) if isinstance(node, ast.Import)
    ]
    assert {node.names[0].name for node in imports} == {"math", "torch", "triton"}
    module = runpy.run_path("tuned_configs.py")
    found = [module["lookup"]("scan", n=n, dtype=torch.float16) for n in (0, 100, 200, 9000)]
    assert [(config.kwargs, config.num_warps) for config in found] == [({"x": x}, 8) for x in (2, 2, 8, 2)]
    assert module["lookup"]("scan", {"dtype": "float32"}, n=1024).kwargs == {"x": 4}
    assert len(module["configs"]("scan")) == 3
    for wanted in ({"dtype": "int8"}, {"m": 16}):
        with pytest.raises(KeyError, match="was not tuned for"):
            module["lookup"]("scan", **wanted)
    fill(16, device="Two", cost=lambda x, **_: 1 / x)
    run("export", "python")
    assert runpy.run_path("tuned_configs.py")["lookup"]("scan", device="Two", n=16).kwargs == {"x": 8}


def test_a_winner_that_a_stricter_check_has_caught_is_not_exported(run):
    class Checked(Formula):
        def run(self, problem, feed):
            yield tunefork.Findings(checked=problem.timer)
            yield from super().run(problem, feed)

    for check, cost in (("reference", lambda x: "wrong" if x == 1 else x), ("vote", lambda x: x)):
        tune([{"x": 1}, {"x": 2}], fn=dict, provider=Checked(cost), timer=check)
    run("export", "python")
    assert runpy.run_path("tuned_configs.py")["lookup"]("dict").kwargs == {"x": 2}


def test_hostile_text_stays_text(run, imported):
    class Nasty(Formula):
        def run(self, problem, feed):
            for config in feed:
                failed = config[NASTY] == "-1+x"
                yield tunefork.Trial(config, "crash", error=NASTY) if failed else tunefork.Trial(config, "ok", 1.0)

    kernel = Kernel(fn=dict, name=NASTY, space=[{NASTY: NASTY}, {NASTY: "-1+x"}], device=Device("scripted", NASTY))
    tunefork.tune(kernel, provider=Nasty(), heuristics=[])
    printed = "".join(run("export", kind, "-o", f"out/{kind}") for kind in ("csv", "t4", "python", "pin"))
    files = sorted(path for path in Path().rglob("*") if path.is_file())
    assert [bool(re.fullmatch(r"out/\w+(/[\w-]+\.\w+)?", str(path))) for path in files] == [True] * 4
    table, _, module, t4 = files
    with table.open(newline="") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(("=", "-", "+", "@"))]
    assert runpy.run_path(str(module))["lookup"](NASTY).kwargs == {NASTY: NASTY}
    for path in (table, t4):
        assert imported(path) == (NASTY, NASTY, [({}, [{NASTY: NASTY}])])
        assert tunefork.tune(str(path), store=False, strategy="exhaustive").trials[1].error == NASTY
    assert "\x1b" not in printed + run("import", table) + run("show")
    assert not Path("hacked").exists()


@pytest.mark.parametrize(("kind", "file"), [("pin", "a.json"), ("python", "a.py"), ("t4", "a.json"), ("csv", "a.csv")])
def test_an_earlier_export_is_replaced_and_no_other_file(run, kind, file):
    fill(1)
    Path(file).write_text('{"results": []}')
    with pytest.raises(UsageError, match="left as it is"):
        run("export", kind, "-o", file)
    assert Path(file).read_text() == '{"results": []}'
    run("export", kind, "-o", file, "--replace")
    first = Path(file).read_text()
    run("export", kind, "-o", file)
    assert (Path(file).read_text(), "scan" in first) == (first, True)


def test_records_are_selected_by_kernel_and_device(run):
    with pytest.raises(UsageError, match="no results"):
        run("export", "pin")
    for name, device in (("scan", "One"), ("scan", "Two"), ("norm", "Two")):
        fill(1, name, device)
    run("export", "pin", "scan", "--device", "two")
    assert [(each.kernel, each.device) for each in tunefork.stored(store="pins.json")] == [("scan", "Two")]
    for arguments, message in (("pin --device x", "there are One, Two"), ("fla", "none of these"), ("xml", "unknown")):
        with pytest.raises(UsageError, match=message):
            run("export", *arguments.split())


@pytest.fixture
def scale(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")

    @triton.jit
    def scale(X, Y, n, WIDE: tl.constexpr, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(Y + at, 2 * tl.load(X + at, at < n), at < n)

    return scale


CONFIGS = [triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 32}, num_warps=2, num_stages=1)]


def launch(kernel, n):
    # The dtypes differ and are passed out of order, which Triton's key follows.
    kernel[(1,)](Y=torch.zeros(n, dtype=torch.float64), X=torch.ones(n), n=n, WIDE=True)


@pytest.fixture
def exported(scale, run):
    kernel = tunefork.autotune(CONFIGS, ["n", "WIDE"], provider=Formula(lambda BLOCK, **_: 1 / BLOCK))(scale)
    for n in (4, 8):
        launch(kernel, n)
        run("export", "fla", "-o", "fla", tunefork.stored()[-1].id)
    return Path("fla/scale.json")


def test_flas_file_comes_back(exported, imported):
    winner = {"BLOCK": 32, "num_warps": 2, "num_stages": 1, "num_ctas": 1}
    assert imported(exported) == ("scale", None, [([n, True, "float64", "float32"], [winner]) for n in (4, 8)])
    assert json.loads(exported.read_text())["triton_version"] == triton.__version__


@pytest.mark.parametrize(("mode", "n"), [("strict", 4), ("strict", 8), ("fuzzy", 5), ("default", 5)])
def test_flas_own_autotuner_launches_our_winner_and_times_nothing(exported, scale, monkeypatch, mode, n):
    if (package := importlib.util.find_spec("fla")) is None:
        pytest.skip("needs fla-core")
    monkeypatch.setenv("FLA_CACHE_MODE", mode)
    monkeypatch.setenv("FLA_CONFIG_DIR", str(exported.parent))
    # By its path: the package imports hundreds of kernels, and reads the mode only once.
    loader = runpy.run_path(str(Path(package.submodule_search_locations[0], "ops", "utils", "cache.py")))
    kernel = loader["fla_cache_autotune"](CONFIGS, ["n", "WIDE"], do_bench=lambda *_, **__: pytest.fail("timed"))(scale)
    launch(kernel, n)
    assert kernel.best_config.all_kwargs() == CONFIGS[1].all_kwargs()


def test_the_docs_examples_run(run, tmp_path):
    lines = "".join(examples("docs/deploy/formats.md", "console", tmp_path)).splitlines()
    assert lines
    for line in lines:
        run(*shlex.split(line.removeprefix("$ tunefork")))
    blocks = examples("docs/deploy/formats.md", "python", tmp_path)
    assert blocks
    Path("example.py").write_text("\n".join(blocks))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        runpy.run_path("example.py")


def fill_with(fn, n, **settings):
    kernel = Kernel(fn=fn, name="scan", space=Space(x=[4, 2]), shape={"n": 1}, device=Device("scripted", "One"))
    return tunefork.tune(kernel, shape={"n": n}, provider=Formula(lambda x: x), **settings)


def exported_sizes():
    return [key["n"] for key, _, _ in runpy.run_path("tuned_configs.py")["WINNERS"]["scan"]["One"]]


def test_kernels_that_share_a_name_are_never_mixed(run):
    def first(x): ...

    def second(x):
        return x

    fill_with(first, 100)
    fill_with(second, 1000)
    with pytest.raises(UsageError, match="several kernels are called scan"):
        run("export", "python")
    run("export", "python", tunefork.stored()[0].source[:6])
    assert exported_sizes() == [100]


def test_winners_of_an_earlier_source_are_left_out(run, caplog):
    for n, version in ((100, 1), (1000, 1), (1000, 2)):
        fill_with(lambda x, version=version: version, n)
    run("export", "python")
    assert exported_sizes() == [1000]
    assert "1 more keys before its source changed" in caplog.text


def test_a_later_search_for_another_objective_does_not_replace_the_fastest(run, caplog):
    Path("space.csv").write_text("x,status,time_us,energy\n1,ok,5,9\n2,ok,9,5\n")
    tunefork.tune("space.csv"), tunefork.tune("space.csv", objective="energy")
    run("export", "python")
    assert runpy.run_path("tuned_configs.py")["lookup"]("space").kwargs == {"x": 1}
    assert "is exported for time" in caplog.text


def test_a_winner_that_needs_its_hook_is_not_exported_without_it(run, caplog, monkeypatch):
    def zeroed(Out, BLOCK: tl.constexpr):
        tl.atomic_add(Out + tl.arange(0, BLOCK) % 1, 16.0 / BLOCK)

    monkeypatch.setenv("TRITON_INTERPRET", "1")
    configs = [triton.Config({"BLOCK": block}, pre_hook=lambda named: named["Out"].zero_()) for block in (8, 16)]
    tunefork.autotune(configs, [], provider="cpu:isolate=off")(triton.jit(zeroed))[(1,)](torch.ones(1))
    run("export", "pin", "-o", "pins/")
    for store in ([], ["--store", "pins/pins.json"]):
        with pytest.raises(UsageError, match="none of these records"):
            run("export", "python", *store)
    assert "its configs need their pre_hook" in caplog.text


def test_an_older_store_does_not_roll_back_a_pin(run):
    fill(16)
    shutil.copytree(os.environ["TUNEFORK_STORE"], "older")
    fill(16, retune=True)
    run("export", "pin")
    before = Path("pins.json").read_text()
    run("export", "pin", "--store", "older")
    assert Path("pins.json").read_text() == before


def test_the_module_finds_a_key_by_text_that_it_has_only_as_a_digest(run):
    for kind, best in (("short", 2), ("long", 8)):
        tune(Space(x=[2, 8]), lambda x, best=best: 1 + abs(x - best), fn=dict, kwargs={"kind": (kind, 1)})
    run("export", "python")
    lookup = runpy.run_path("tuned_configs.py")["lookup"]
    assert [lookup("dict", kind=(kind, 1)).kwargs for kind in ("short", "long")] == [{"x": 2}, {"x": 8}]
    assert "short" not in Path("tuned_configs.py").read_text()
