"""Unedited programs under the real command. Their kernel runs in Triton's interpreter."""

import json
import subprocess
import sys

import pytest

from support.command import tunefork

KERNEL = """
import torch, triton, triton.language as tl

@triton.heuristics({"SHIFT": lambda named: 1})
@triton.autotune([triton.Config({"BLOCK": b, "BUG": b == 64}) for b in (64, 16, 32)], key=["n"])
@triton.jit
def gather(X, Index, Y, n, SHIFT: tl.constexpr, TYPE: tl.constexpr, BLOCK: tl.constexpr, BUG: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    index = tl.load(Index + at, at < n, 7)
    # Right only with the index that was really passed.
    wrong = BUG + tl.where(index == 7, 0, BLOCK)
    tl.store(Y + at, tl.load(X + 2 * index).to(TYPE) + SHIFT + wrong, at < n)

def work(n=64):
    x, y = torch.arange(32.0)[1::2], torch.zeros(n)
    gather[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, torch.full((n,), 7), y, n, TYPE=tl.float32)
    assert y.tolist() == [16] * n
    return gather.fn.best_config.kwargs["BLOCK"]
"""
# As fla does it.
LOCK = """
import functools, threading, triton
run, lock = triton.runtime.autotuner.Autotuner.run, threading.RLock()
@functools.wraps(run)
def locked(self, *args, **kwargs):
    with lock:
        return run(self, *args, **kwargs)
triton.runtime.autotuner.Autotuner.run = locked
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "library.py").write_text(KERNEL)
    (tmp_path / "locker.py").write_text(LOCK)
    (tmp_path / "train.py").write_text("import library, locker, os\nos.write(1, b'%d\\n' % library.work())")
    return tmp_path


def summary(done):
    """The headline, and the kernel's counts."""
    assert done.returncode == 0, done.stderr
    *_, headline, heading, row = done.stderr.splitlines()
    return headline, dict(zip(heading.split(), row.split(), strict=True))


def test_a_program_is_tuned_once_and_a_second_start_tunes_nothing():
    headline, row = summary(first := tunefork("run", "--", sys.executable, "train.py"))
    assert headline == "tunefork: 1 tuned, 0 stored, 0 guessed"
    assert (row["kernel"], row["trials"], row["failed"], row["unchecked"]) == ("gather", "3", "1", "0")
    assert summary(second := tunefork("run", "-m", "train"))[0] == "tunefork: 0 tuned, 1 stored, 0 guessed"
    assert first.stdout == second.stdout


def test_ranks_under_torchrun_tune_a_key_once_and_agree():
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    done = tunefork(
        "run", "--retune", "--", *launcher, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "train.py"
    )
    assert summary(done)[0] == "tunefork: 1 tuned, 1 stored, 0 guessed"
    assert len(done.stdout.split()) == 2 * len(set(done.stdout.split())) == 2


def test_pytest_runs_under_it(project):
    (project / "test_it.py").write_text("import library\ndef test_work():\n    assert library.work() < 64")
    done = tunefork("run", "--no-store", "--", sys.executable, "-m", "pytest", "-q", "-W", "ignore")
    assert summary(done)[0] == "tunefork: 1 tuned, 0 stored, 0 guessed"


def test_install_works_after_a_library_has_locked_the_autotuner_and_reaches_children(project):
    (project / "main.py").write_text(
        "import library, locker, subprocess, sys, tunefork\ntunefork.install()\nlibrary.work()\n"
        "subprocess.run([sys.executable, 'train.py'], check=True)"
    )
    done = subprocess.run([sys.executable, "main.py"], capture_output=True, text=True)
    assert summary(done)[0] == "tunefork: 1 tuned, 1 stored, 0 guessed"


def test_recorded_calls_are_tuned_offline_and_then_found(project):
    (project / "script.py").write_text(
        KERNEL.replace("triton.autotune", "__import__('tunefork').autotune")
        .replace(', key=["n"]', "")
        .replace("(64, 16,", "(16, 64,")
        + "if __name__ == '__main__':\n    work(100)"
    )
    (project / "library.py").write_text(KERNEL.replace("(64, 16, 32)", "(16, 64, 32)").replace("gather", "pick"))
    for program in ("train.py", "script.py"):
        assert summary(tunefork("run", "--mode", "record", program))[0] == "tunefork: 0 tuned, 0 stored, 1 guessed"
    partly = tunefork("prepare")
    assert partly.returncode == 1
    assert "pick (n=64 float32/int64): tuned" in partly.stdout
    assert "float32/int64): the kernel was not found: give the file that defines it" in partly.stderr
    assert "give the --bucket that it was recorded with" in tunefork("prepare", "script.py", "--bucket", "pow2").stderr
    assert tunefork("prepare", "script.py").returncode == 0
    states = [record["state"] for record in json.loads(tunefork("show", "--json").stdout)["records"]]
    assert sorted(states) == ["recorded call"] * 2 + ["vote"] * 2
    for mode, program in (("frozen", "train.py"), ("tune", "script.py")):
        assert summary(tunefork("run", "--mode", mode, program))[0] == "tunefork: 0 tuned, 1 stored, 0 guessed"


def test_the_command_keeps_its_arguments_streams_exit_code_and_sitecustomize(project):
    (project / "sitecustomize.py").write_text("MINE = 'mine'")
    code = "import sys, sitecustomize as s; print(s.MINE, input(), sys.argv[1:], 'tunefork' in sys.modules); exit(7)"
    done = tunefork("run", sys.executable, "-c", code, "--mode", "a b;$x", path=project, input="typed")
    assert (done.returncode, done.stdout) == (7, "mine typed ['--mode', 'a b;$x'] False\n")
    assert done.stderr == "tunefork: no kernel chose a config\n"


WRAPPERS = """
import library, torch, tunefork
def wrap(blocks, key):
    return tunefork.autotune([{"block": block} for block in blocks], key=key)(library.total)
"""
PLAIN = "def total(x, n, block):\n    return sum(part.sum() for part in x.split(block))"


@pytest.mark.parametrize(
    ("top", "calls", "tuned"),
    [
        ("one = wrap([2, 4], ['n'])", "one", 1),
        ("import ops", "ops.table['a']", 1),
        ("one, two, three = wrap([2, 4], ['n']), wrap([8, 16], ['n']), wrap([2, 4], [])", "one, two, three", 3),
    ],
    ids=["in the program", "in a module that it imports", "three times"],
)
def test_prepare_finds_a_librarys_function_wherever_it_is_wrapped(project, top, calls, tuned):
    for name in ("library", "namesake"):
        (project / f"{name}.py").write_text(PLAIN)
    (project / "ops.py").write_text(WRAPPERS + "table = {'a': wrap([2, 4], ['n'])}")
    (project / "program.py").write_text(
        f"{WRAPPERS}import namesake\nother = tunefork.autotune([dict(block=5)], key=['n'])(namesake.total)\n{top}\n"
        f"if __name__ == '__main__':\n    for each in [{calls}]:\n        each(torch.ones(32), 32)"
    )
    assert tunefork("run", "--mode", "record", "program.py").returncode == 0
    done = tunefork("prepare", "program.py")
    assert (done.returncode, done.stdout.count(": tuned")) == (0, tuned), done.stderr
    frozen = tunefork("run", "--mode", "frozen", "program.py")
    assert summary(frozen)[0] == f"tunefork: 0 tuned, {tuned} stored, 0 guessed"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--strategy", "best", "true"], "unknown strategy 'best'"),
        (["run", "--bucket", "pow3", "true"], "unknown rule 'pow3'"),
        (["run", "--store", "x", "--no-store", "true"], "not both"),
        (["prepare", "--no-store"], "the store is off"),
        (["prepare", "--store", "pins.json"], "is a pin file, which holds no calls"),
    ],
)
def test_a_bad_command_line_is_one_line(arguments, message):
    done = tunefork(*arguments)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert message in done.stderr


DISAGREEING = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"FACTOR": each}) for each in (2, 3)], key=[])
@triton.jit
def scale(X, Y, FACTOR: tl.constexpr):
    tl.store(Y, tl.load(X) * FACTOR)

scale[(1,)](torch.tensor([5.0]), y := torch.zeros(1))
assert y.item() == 5 * scale.best_config.kwargs["FACTOR"]
"""


def test_an_unedited_kernel_whose_configs_disagree_runs_as_under_triton_but_fails_a_test_suite(project):
    (project / "tied.py").write_text(DISAGREEING)
    done = tunefork("run", "--", sys.executable, "tied.py")
    assert (done.returncode, "disagree on Y, and the fastest is used" in done.stderr) == (0, True)
    done = tunefork("run", "--fail-on", "wrong", "--", sys.executable, "tied.py")
    assert (done.returncode, "FaultyConfigs: the configs of scale disagree on Y" in done.stderr) == (1, True)
