"""Tests of the noise rule and of finding code script the clock. Those of answers and noted calls really run."""

import json
import shlex
import shutil
import sys
import textwrap

import pytest
from click.testing import CliRunner

import tunefork
from support.command import tunefork as command
from support.pages import examples
from tunefork import Provider, Trial
from tunefork._run import plan
from tunefork._tools.check import run as _check
from tunefork.cli._check import check as check_command

KERNEL = """
import pathlib, tunefork
pathlib.Path("loaded").touch()

def scale(values, x):
    return [value * {factor} for value in values]

kernel = tunefork.Kernel(
    fn=scale, space={{"x": {space}}}, shape={{"N": 4}}, make_args=lambda shape, *_: ([1.0] * shape["N"],), {more}
)
"""


def write_kernel(factor="2", space="[1, 2, 3, 4, 5, 6]", more="", name="k.py"):
    shutil.rmtree("__pycache__", ignore_errors=True)
    with open(name, "w") as file:
        file.write(KERNEL.format(factor=factor, space=space, more=more))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TUNEFORK_STORE", str(tmp_path / "store"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(_check, "sleep", lambda seconds: None)
    return tmp_path


class Clock(Provider):
    """Config x takes 100 x us, times the next of `factors`."""

    factors, base_us, spread, spreads, runs = (1.0,), 100.0, 0.001, (), 0

    def run(self, problem, feed):
        factor, self.problem = self.factors[min(self.runs, len(self.factors) - 1)], problem
        spread = self.spreads.pop() if self.spreads else self.spread
        self.runs += 1
        for config in feed:
            time_us = self.base_us * factor * config.get("x", 1)
            samples = [time_us * (1 + spread * step) for step in range(-4, 5)]
            yield Trial(config, "ok", time_us, samples_us=samples, timer=problem.timer or "clock:l2=warm")

    def play(self, *factors):
        self.factors, self.runs = factors, 0


@pytest.fixture
def clock(monkeypatch):
    provider = Clock()
    monkeypatch.setattr(plan, "pick_provider", lambda device: ("cpu", provider))
    return provider


def contents(folder):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}


def check(*arguments):
    """The exit code as `main` would give it, and the checks."""
    done = CliRunner().invoke(check_command, [*arguments, "--json"])
    if isinstance(done.exception, tunefork.UsageError):
        return 2, str(done.exception)
    assert done.exception is None or isinstance(done.exception, tunefork.TuneforkError), done.exception
    data = json.loads(done.stdout)
    assert data["passed"] == (done.exit_code == 0)
    return done.exit_code, data["checks"]


def statuses(*arguments):
    code, checks = check(*arguments)
    return code, *(each["status"] for each in checks)


def edit_records(folder, change):
    for path in folder.rglob("*-*.json"):
        data = json.loads(path.read_text())
        change(data)
        path.write_text(json.dumps(data))


@pytest.mark.parametrize(
    ("factors", "status", "runs"),
    [
        ((1.04,), "ok", 1),
        ((0.5,), "ok", 1),
        ((1.1,), "slower", 3),
        ((1.5, 1.5, 1.0), "ok", 3),
        ((1.5, 1.0), "ok", 2),
    ],
)
def test_a_slowdown_must_pass_the_tolerance_three_times(clock, factors, status, runs):
    write_kernel()
    tunefork.tune("k.py:kernel")
    clock.play(*factors)
    code, (found,) = check("k.py", "--tolerance", "5%")
    assert (code, found["status"], clock.runs) == (status != "ok", status, runs)
    assert (found["stored_us"], found["limit_us"], len(found["times_us"])) == (100, 105, runs)


@pytest.mark.parametrize(("base_us", "spread"), [(5, 0.001), (100, 0.05)], ids=["a short kernel", "noisy samples"])
def test_the_limit_widens_where_noise_is_greater(clock, base_us, spread):
    write_kernel()
    clock.base_us, clock.spread = base_us, spread
    tunefork.tune("k.py:kernel")
    clock.play(1.15)
    assert statuses("k.py", "--tolerance", "5%") == (0, "ok")
    clock.play(1.6)
    assert statuses("k.py", "--tolerance", "5%") == (1, "slower")


def test_one_noisy_measurement_does_not_hide_a_slowdown(clock):
    write_kernel()
    tunefork.tune("k.py:kernel")
    clock.play(1.1)
    clock.spreads = [0.2]
    assert statuses("k.py", "--tolerance", "5%") == (1, "slower")


def test_it_measures_the_stored_call_with_the_stored_timer(clock):
    write_kernel()
    tunefork.tune("k.py:kernel", shape="N=9", dtype="fp16", timer="clock:l2=cold")
    clock.problem = None
    assert statuses("k.py") == (0, "ok")
    assert (clock.problem.shape, clock.problem.dtype, clock.problem.timer) == ({"N": 9}, "float16", "clock:l2=cold")


def test_after_an_upgrade_the_old_winner_is_checked_until_it_is_tuned_again(clock, monkeypatch, folder):
    write_kernel()
    tunefork.tune("k.py:kernel")
    write_kernel(factor="3")
    monkeypatch.setattr("tunefork_python.adapter._toolchain", lambda: "python 9")
    clock.play(2.0)
    before = contents(folder / "store")
    code, (found,) = check("k.py")
    assert (code, found["status"], found["changes"][0]) == (1, "slower", "the source changed")
    assert found["changes"][1].startswith("the toolchain is python 9, not python 3")
    assert contents(folder / "store") == before
    tunefork.tune("k.py:kernel")
    code, (found,) = check("k.py")
    assert (code, found["stored_us"], found["changes"]) == (0, 200, [])


def test_a_file_is_loaded_only_if_it_is_named_and_may_have_moved(clock, folder):
    write_kernel()
    tunefork.tune("k.py:kernel")
    (folder / "loaded").unlink()
    code, (found,) = check()
    assert (code, found["status"], (folder / "loaded").exists()) == (1, "skipped", False)
    assert "add k.py to the command" in found["detail"]
    (folder / "src").mkdir()
    (folder / "k.py").rename(folder / "src" / "k.py")
    assert statuses("src/k.py:kernel") == (0, "ok")


@pytest.mark.parametrize(
    "target", ["fused_moe:kernel=planted:run", "fused_moe:kernel=true", "planted.py", "recorded:path=planted.py"]
)
def test_a_stored_target_or_provider_runs_no_code_by_itself(clock, folder, target):
    write_kernel()
    tunefork.tune("k.py:kernel")
    sys.path.insert(0, str(folder))
    for name in ("planted", "true"):
        (folder / f"{name}.py").write_text("open('ran', 'w').close()")
    edit_records(folder / "store", lambda data: data["result"].update(provider="isolated:hardware=planted:Hardware"))
    assert statuses("k.py") == (0, "ok")
    edit_records(folder / "store", lambda data: data["result"].update(target=target))
    assert statuses("k.py") == (1, "skipped")
    assert not (folder / "ran").exists()


def test_what_cannot_run_is_listed_with_its_remedy_and_fails_a_strict_check(clock, folder):
    write_kernel(name="far.py")
    tunefork.tune("far.py:kernel")
    edit_records(folder / "store", lambda data: data["result"]["device"].update(kind="tpu", name="v9"))
    for name in ("k.py", "narrowed.py"):
        write_kernel(name=name)
        tunefork.tune(f"{name}:kernel", shape={"N": len(name) + 10})
    write_kernel(space="[2, 3]", name="narrowed.py")
    tunefork.tune(lambda n, x: n, (3,), space={"x": [1, 2]})
    code, checks = check("k.py", "far.py", "narrowed.py")
    assert (code, [each["status"] for each in checks]) == (0, ["skipped", "ok", "skipped", "skipped"])
    remedies = ["check it there, or tune it here", None, "tune it again", "--mode record"]
    assert all(remedy is None or remedy in each["detail"] for remedy, each in zip(remedies, checks, strict=True))
    assert check("k.py", "--strict")[0] == 1
    assert statuses("k.py", "--strict", checks[1]["id"]) == (0, "ok")


def test_a_kernel_that_was_tuned_as_an_object_is_found_in_a_named_file(clock):
    write_kernel()
    source = {}
    exec(KERNEL.format(factor=2, space=[1, 2], more=""), source)
    tunefork.tune(source["kernel"], shape="N=7")
    assert (statuses(), statuses("k.py")) == ((1, "skipped"), (0, "ok"))


def test_a_file_that_no_longer_loads_is_a_failure(clock):
    write_kernel()
    tunefork.tune("k.py:kernel")
    write_kernel(more="check=1 / 0")
    code, (found,) = check("k.py")
    assert (code, found["status"], "ZeroDivisionError" in found["detail"]) == (1, "failed", True)


@pytest.mark.parametrize("more", ["reference=lambda values: [2.0] * len(values)", ""], ids=["reference", "vote"])
def test_a_winner_that_turns_wrong_or_raises_is_caught_by_real_runs(more):
    write_kernel(more=more)
    winner = tunefork.tune("k.py:kernel").best.config["x"]
    code, (found,) = check("k.py", "--tolerance", "100000%")
    assert (code, found["checked"]) == (0, "reference" if more else "vote")
    write_kernel(factor=f"(2 + (x == {winner}))", more=more)
    assert statuses("k.py") == (1, "wrong")
    write_kernel(factor=f"(2 + 0 / (x - {winner}))", more=more)
    assert statuses("k.py") == (1, "failed")


def test_two_configs_that_stop_agreeing_are_wrong_and_a_lone_one_is_not_a_pass():
    write_kernel(space="[1, 2]")
    winner = tunefork.tune("k.py:kernel").best.config["x"]
    write_kernel(space="[1, 2]", factor="x")
    assert statuses("k.py", "--tolerance", "100000%") == (1, "wrong")
    write_kernel(space=f"[{winner}]")
    assert statuses("k.py", "--tolerance", "100000%") == (1, "skipped")


def test_a_ready_kernel_with_plain_options_needs_no_naming(clock):
    for target in ("attention", "attention:causal=false"):
        tunefork.tune(target, shape="H=1,S=8,D=8", max_trials=1)
    assert statuses("attention") == (0, "ok", "ok")


def test_two_stores_are_compared_without_running_anything(clock, folder):
    write_kernel()
    for store, factors in (("old", {1: 1.0, 2: 1.0, 3: 1.0}), ("new", {1: 1.02, 2: 1.1, 4: 1.0})):
        write_kernel(factor=str(len(factors) + (store == "new")))
        for size, factor in factors.items():
            clock.play(factor)
            tunefork.tune("k.py:kernel", shape={"N": size}, store=store)
    clock.play()
    code, checks = check("--store", "new", "--against", "old", "--tolerance", "5%")
    found = {each["key"]["N"]: each["status"] for each in checks}
    assert (code, found, clock.runs) == (1, {1: "ok", 2: "slower", 3: "skipped", 4: "skipped"}, 0)
    assert check("--store", "old", "--against", "new", "--tolerance", "5%")[0] == 0
    (folder / "empty").mkdir()
    assert check("--store", "new", "--against", "empty")[0] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--tolerance 0.1", "a percentage such as 5%"),
        ("--tolerance -3%", "a percentage such as 5%"),
        ("--store nowhere", "does not exist"),
        ("--against nowhere", "does not exist"),
        ("--against . k.py", "runs nothing"),
        ("--provider nobody", "unknown provider"),
        ("--check maybe", "check must be"),
        ("missing.py", "no such file"),
        ("nothing", "no kernel or ID"),
    ],
)
def test_bad_input_is_a_usage_error(arguments, message):
    code, error = check(*arguments.split())
    assert (code, message in error) == (2, True)


def test_an_empty_store_is_no_success():
    done = command("check")
    assert (done.returncode, "nothing was checked" in done.stderr) == (1, True)


def test_a_noted_call_is_rebuilt_after_the_source_has_changed(folder):
    program = textwrap.dedent("""
        import tunefork

        @tunefork.autotune(tunefork.Space(x=[1, 2, 3]))
        def total(values, x):
            return sum(values) + {extra}

        if __name__ == "__main__":
            total([1, 2])
    """)
    (folder / "serve.py").write_text(program.format(extra=0))
    assert command("run", "--mode", "record", "--", sys.executable, "serve.py").returncode == 0
    assert command("prepare", "serve.py").returncode == 0
    before = contents(folder / "store")
    assert "give the file that defines it" in command("check").stdout
    done = command("check", "serve.py", "--tolerance", "100000%")
    assert (done.returncode, "checked by vote" in done.stdout) == (0, True), done
    winner = tunefork.stored()[0].result.best.config["x"]
    (folder / "serve.py").write_text(program.format(extra=f"(x == {winner})"))
    done = command("check", "serve.py", "--json")
    (found,) = json.loads(done.stdout)["checks"]
    assert (done.returncode, found["status"], found["changes"]) == (1, "wrong", ["the source changed"])
    assert contents(folder / "store") == before


def test_the_documented_commands_run(folder):
    lines = "".join(examples("docs/deploy/ci.md", "console", folder)).splitlines()
    runs = [command(*shlex.split(line.removeprefix("$ tunefork"))) for line in lines]
    assert [(done.returncode, "passed: 1 ok" in done.stdout) for done in runs] == [(0, False), (0, True)], runs


@pytest.mark.gpu
def test_on_the_gpu_an_unchanged_store_passes_every_time():
    tunefork.tune("matmul", max_trials=8)
    assert [statuses() for _ in range(10)] == [(0, "ok")] * 10


def test_files_of_one_name_in_two_folders_are_checked_apart(folder):
    for name, factor in (("add", 2), ("mul", 3)):
        (folder / name).mkdir()
        more = f"reference=lambda values: [{factor}.0] * 4"
        write_kernel(factor, "[1]", more, f"{name}/k.py")
        tunefork.tune(f"{folder}/{name}/k.py:kernel", provider="cpu:isolate=off")
    write_kernel("0", "[1]", "reference=lambda values: [2.0] * 4", "add/k.py")
    for files, statuses in ((["add/k.py", "mul/k.py"], ["wrong", "ok"]), (["add/k.py"], ["wrong", "skipped"])):
        code, checks = check(*files, "--tolerance", "999999%")
        assert (code, [each["status"] for each in checks]) == (1, statuses)


def test_a_pin_with_no_reference_gets_its_voters_from_the_space():
    write_kernel()
    winner = tunefork.tune("k.py:kernel", provider="cpu:isolate=off").best.config["x"]
    tunefork.write_pins("pins.json", tunefork.stored())
    write_kernel(f"(2 + (x == {winner}))")
    code, checks = check("k.py", "--store", "pins.json")
    assert (code, [each["status"] for each in checks]) == (1, ["wrong"])
