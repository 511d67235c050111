import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from support.command import tunefork
from support.processes import marked, marked_environment, wait_until

TARGETS = """
import os, time
from tunefork import Kernel, Space
print("loading")

def nap(n, ms):
    print("napping")
    if ms == 600_000:
        open(os.environ["READY"], "w").close()
    time.sleep(ms / 1000)
    return n

naps = Kernel(fn=nap, space=Space(ms=[0, 5]), make_args=lambda shape, *_: (shape["n"],), shape={"n": 3})
hangs = Kernel(fn=nap, space=Space(ms=[1, 600_000]), make_args=lambda *_: (1,))
only_hangs = Kernel(fn=nap, space=Space(ms=[600_000]), make_args=lambda *_: (1,))
fails = Kernel(fn=lambda x: 1 / 0, space=Space(x=[1, 2]))
empty = Kernel(fn=nap, space=Space(ms=[1]).where(lambda ms: ms > 1))
slow = Kernel(fn=nap, space=Space(ms=range(50, 90)), make_args=lambda *_: (1,))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(TARGETS)
    (tmp_path / "raises.py").write_text("x = 1\nraise OSError('no luck')")
    (tmp_path / "notes.txt").write_text("")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_matmul_ends_with_the_winner_its_speed_up_pytorchs_time_a_rate_and_a_config():
    done = tunefork("tune", "matmul", "--shape", "M=96,N=80,K=200", "--max-trials", 4, "--provider", "cpu")
    lines = {line.split()[0]: line for line in done.stdout.splitlines() if line}
    assert done.returncode == 0
    assert lines["matmul"].startswith("matmul M=96,N=80,K=200 float32 on")
    assert lines["winner"].endswith("TFLOP/s (matches the reference)")
    assert "x over the default config" in lines["speed-up"]
    assert "x as fast" in lines["PyTorch"]
    assert set(json.loads(lines["config"].removeprefix("config").replace("'", '"'))) == {"BM", "BN", "BK"}
    assert "note: no GPU is in use" in done.stdout
    assert "tried 4/4, failed 0, best" in done.stderr
    assert "\x1b" not in done.stderr


def test_json_is_alone_on_stdout_whatever_else_prints(folder):
    done = tunefork("tune", "mine.py:naps", "--shape", "n=9", "--default", "ms=5", "--handler", "table", "--json")
    result = json.loads(done.stdout, parse_constant=pytest.fail)
    assert (result["version"], result["shape"], result["best"]["config"]) == (1, {"n": 9}, {"ms": 0})
    assert [trial["config"] for trial in result["trials"]] == [{"ms": 5}, {"ms": 0}]
    assert {"config", "status", "time_us", "samples_us", "error"} <= result["best"].keys()
    assert done.stderr.count("loading") == 1
    assert "winner" in done.stderr


def test_with_no_usable_config_it_exits_1_and_still_prints_the_trials(folder):
    done = tunefork("tune", "mine.py:fails", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["best"], len(result["trials"])) == (1, None, 2)
    assert done.stderr.endswith(
        "error: no usable config for fails: 2 launch_error (ZeroDivisionError: division by zero)\n"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune matmull", "unknown kernel 'matmull': choose from attention, fused_moe, matmul"),
        ("tune", "Missing argument 'TARGET'"),
        ("tnue", "unknown command 'tnue'"),
        ("tune absent.py:x", "no such file: absent.py"),
        ("tune absent.csv", "cannot read absent.csv: No such file"),
        ("tune notes.txt", "a file must be file.py:name"),
        ("tune raises.py:x", "raises.py, line 2: OSError: no luck"),
        ("tune mine.py:nap", "no tunefork.Kernel named 'nap': it defines naps, hangs"),
        ("tune mine.py", "write mine.py:NAME"),
        ("tune mine.py:empty", "the space is empty"),
        ("tune mine.py:naps --shape m=1", "no size 'm': its sizes are n"),
        ("tune matmul --shape M=0", "the size M must be a whole number of at least 1"),
        ("tune matmul --shape 512x512", "expected key=value at '512x512'"),
        ("tune matmul --shape M=1000000000,K=1000000000", "cannot make the arguments of matmul"),
        ("tune matmul --dtype int4", "does not support the dtype 'int4'"),
        ("tune matmul --budget soon", "budget must be a positive time"),
        ("tune matmul --max-trials 0", "max_trials must be a whole number of at least 1"),
        ("tune matmul --strategy anneal", "choose from auto, evolution, exhaustive, local, model, random"),
        ("tune matmul --strategy local:starts=x", "starts must be a whole number"),
        ("tune matmul --handler csv:path=no/such.csv", "its folder does not exist"),
        ("tune attention:casual=no", "its options are causal"),
        ("tune mine.py:naps --timer sundial", "unknown timer 'sundial'"),
        ("tune mine.py:naps --outputs y", "outputs names 'y'"),
        ("tune mine.py:naps --provider replay", "provider replay needs a recorded space"),
        ("tune matmul --frobnicate", "No such option"),
        ("plugins nothing", "no plugin is or offers 'nothing'"),
    ],
)
def test_bad_input_gets_one_clear_line_and_exit_code_2(folder, arguments, message):
    done = tunefork(*arguments.split())
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert line.startswith("error: ")
    assert message in line


@pytest.mark.parametrize(("target", "code", "text"), [("hangs", 0, "{'ms': 1}"), ("only_hangs", 1, "0 trials")])
def test_ctrl_c_keeps_the_best_so_far_and_leaves_no_process(folder, target, code, text):
    environment = {**marked_environment(), "READY": str(folder / "ready")}
    with subprocess.Popen(
        [sys.executable, "-m", "tunefork", "tune", f"mine.py:{target}"],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it ignored.
    ) as process:
        assert wait_until((folder / "ready").exists)
        os.killpg(process.pid, signal.SIGINT)
        output = process.stdout.read()
    assert (process.returncode, marked(environment)) == (code, [])
    assert text in output
    assert "interrupted" in output
    assert "Traceback" not in output


def test_a_terminal_gets_one_live_line_with_the_time_left(folder):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "tunefork", "tune", "mine.py:slow", "--budget", "2s"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs) as process:
        os.close(theirs)
        screen = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while True:
                screen += terminal.read(4096)
    assert process.returncode == 0
    assert any(b"s left" in frame and b"\n" not in frame for frame in screen.split(b"\r\x1b[K"))


@pytest.mark.parametrize("arguments", [["--help"], ["tune", "--help"], ["plugins"], ["plugins", "cuda"]])
def test_help_and_plugins_import_neither_torch_nor_triton(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tunefork", *arguments], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "tunefork_triton" in imported
    assert imported.isdisjoint({"torch", "triton", "numpy"})


def test_plugins_with_a_name_shows_its_options_and_origin():
    first, *options = tunefork("plugins", "local").stdout.splitlines()
    assert first.startswith("strategy")
    assert "[search, tunefork " in first
    assert [line.split()[0] for line in options] == ["starts=8", "beam=3"]


def test_when_stdout_is_gone_the_table_goes_to_stderr(folder):
    (folder / "one.csv").write_text("ms,status,time_us\n0,ok,1\n")
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "tunefork", "tune", "one.csv"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert "config    {'ms': 0}" in done.stderr


def test_a_table_of_one_shape_may_have_other_columns(tmp_path):
    (tmp_path / "space.csv").write_text("shape,x,status,time_us\nM=1,1,ok,1\nM=2,1,ok,2\n")
    (tmp_path / "shapes.csv").write_text("M,dtype\n2,int8\n")
    done = tunefork("tune", "space.csv", "--shape", "shapes.csv", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["shape"] == {"M": 2}
