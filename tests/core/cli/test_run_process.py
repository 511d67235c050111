"""The process of a command under `tunefork run`, beside that of the bare command."""

import json
import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest

from support.command import tunefork
from support.processes import is_gone, wait_until

RUN = [sys.executable, "-m", "tunefork", "run", "--"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
NO_KERNEL = "tunefork: no kernel chose a config\n"
CHOOSING = """
import tunefork
tunefork.autotune([{"step": 1}, {"step": 2}], key=["n"], mode="frozen")(lambda n, step: n)(3)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def both(command, **options):
    """What the command prints by itself, and under the wrapper."""
    runs = [subprocess.run([*front, *command], capture_output=True, text=True, **options) for front in ([], RUN)]
    assert [done.returncode for done in runs] == [0, 0], [done.stderr for done in runs]
    return [done.stdout for done in runs]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGALRM, signal.SIGPIPE])
def test_it_dies_of_a_signal_and_leaves_only_its_summary(number, folder):
    program = f"""{CHOOSING}
import json, os, signal
for number in (signal.SIGINT, signal.SIGPIPE):
    signal.signal(number, signal.SIG_DFL)
print(os.getpid(), json.loads(os.environ["TUNEFORK_RUN"])["summary_pid"], flush=True)
input()
"""
    (temporary := folder / "temporary").mkdir()
    environment = {**os.environ, "TMPDIR": str(temporary)}
    with subprocess.Popen(
        [*RUN, sys.executable, "-c", program], env=environment, start_new_session=True, **PIPES
    ) as job:
        pid, summary_pid = map(int, job.stdout.readline().split())
        os.killpg(job.pid, number)
        assert (job.pid, job.wait(60)) == (pid, -number)
        assert job.stderr.read().startswith("tunefork: 0 tuned, 0 stored, 1 guessed\n")
    assert wait_until(lambda: is_gone(summary_pid))
    assert not os.listdir(temporary)


def test_it_stops_and_continues_and_has_no_child():
    with subprocess.Popen([*RUN, "cat"], **PIPES) as job:
        print("first", file=job.stdin, flush=True)
        assert job.stdout.readline() == "first\n"
        assert psutil.Process(job.pid).children() == []
        job.send_signal(signal.SIGSTOP)
        assert wait_until(lambda: psutil.Process(job.pid).status() == psutil.STATUS_STOPPED)
        job.send_signal(signal.SIGCONT)
        assert job.communicate("second", timeout=60) == ("second", NO_KERNEL)


def test_it_inherits_ignored_and_blocked_signals():
    def prepare():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGURG])

    bare, wrapped = both(["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"], preexec_fn=prepare)
    assert wrapped == bare


@pytest.mark.parametrize("closed", [(), (0,), (1,), (2,), (0, 1, 2)])
def test_it_has_the_same_file_descriptors(closed, folder):
    program = "import os; os.write({}, b'%r\\n' % [n for n in range(99) if os.path.exists(f'/proc/self/fd/{{n}}')])"
    with open("seen", "w") as file:
        command = [sys.executable, "-c", program.format(file.fileno())]
        both(command, pass_fds=[file.fileno()], preexec_fn=lambda: [os.close(number) for number in closed])
    bare, wrapped = (folder / "seen").read_text().splitlines()
    assert wrapped == bare


def test_a_pipe_ends_when_the_command_closes_it():
    with subprocess.Popen([*RUN, "sh", "-c", "echo ready; exec >&-; read line"], **PIPES) as job:
        assert job.stdout.read() == "ready\n"
        assert job.poll() is None


def test_it_gets_two_variables_and_no_others():
    """In the C locale, Python sets LC_CTYPE for itself."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("LANG", "LC_"))}
    bare, wrapped = (set(text.split("\0")) for text in both(["env", "-0"], env=environment))
    assert {entry.partition("=")[0] for entry in bare ^ wrapped} == {"PYTHONPATH", "TUNEFORK_RUN"}


@pytest.mark.parametrize("pattern", ["{}", ":{}", "{}:", "{}::relative"])
def test_python_has_the_same_path(pattern, folder):
    (folder / "scripts").mkdir()
    (folder / "scripts" / "show.py").write_text("import sys; print(sys.path)")
    environment = {**os.environ, "PYTHONPATH": pattern.format(os.environ.get("PYTHONPATH", ""))}
    bare, wrapped = both([sys.executable, "scripts/show.py"], env=environment)
    assert wrapped == bare


def test_the_summary_of_a_python_program_is_last_and_written_before_it_ends(folder):
    """The summary's process is stopped, so only a program that waits for it is still there to continue it."""
    program = """
import atexit, json, os, signal, threading
pid = json.loads(os.environ["TUNEFORK_RUN"])["summary_pid"]
os.kill(pid, signal.SIGSTOP)
timer = threading.Timer(0.5, os.kill, (pid, signal.SIGCONT))
timer.daemon = True
timer.start()
atexit.register(print, "last words")
"""
    with open("log", "w") as log:
        subprocess.run([*RUN, sys.executable, "-c", program], stdout=log, stderr=log, check=True)
    assert (folder / "log").read_text() == "last words\n" + NO_KERNEL


def test_a_shells_children_and_a_nested_run_share_one_summary():
    done = tunefork("run", "sh", "-c", '"$@" && "$@"; exit 3', "sh", *RUN, sys.executable, "-c", CHOOSING)
    assert done.returncode == 3
    assert [line for line in done.stderr.splitlines() if "stored," in line] == [
        "tunefork: 0 tuned, 0 stored, 2 guessed"
    ]


def test_the_summary_comes_where_there_is_no_pidfd():
    wrapper = "import os, tunefork.cli; vars(os).pop('pidfd_open', None); tunefork.cli.main()"
    done = subprocess.run([sys.executable, "-c", wrapper, "run", "sh", "-c", "sleep 0.2; echo end >&2"], **PIPES)
    assert done.stderr == "end\n" + NO_KERNEL


def test_a_late_choice_is_not_written_to_whatever_has_the_files_path_now(folder):
    with open("other", "w") as other:
        session = {"id": "ended", "choices": f"/proc/{os.getpid()}/fd/{other.fileno()}", "settings": {}}
        environment = {**os.environ, "TUNEFORK_RUN": json.dumps(session)}
        subprocess.run([sys.executable, "-c", CHOOSING], env=environment, check=True)
    assert (folder / "other").read_text() == ""


@pytest.mark.parametrize("start", [RUN, []], ids=["run", "install"])
def test_it_runs_where_no_file_can_be_written(start):
    command = [*start, sys.executable, "-B", "-c", f"import tunefork; tunefork.install(){CHOOSING}print('served')"]
    done = subprocess.run(
        command,
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
        **PIPES,
    )
    assert (done.returncode, done.stdout) == (0, "served\n")
    assert "no kernel" not in done.stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("own.py", '#!/bin/sh\necho "$1"'),
        ("no_first_line", 'echo "$1"'),
        ("plain.py", "print(__import__('sys').argv[1])"),
    ],
)
def test_a_script_starts_with_the_right_interpreter(name, text, folder):
    (folder / name).write_text(text)
    (folder / name).chmod(0o755)
    assert tunefork("run", f"./{name}", "a b").stdout == "a b\n"


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("no-such-program", 127, "cannot run no-such-program: No such file"),
        ("", 127, "No such file"),
        ("DEBUG=1", 127, "set DEBUG in front of tunefork"),
        ("python train.py", 127, "without quotes"),
        ("./text", 126, "Permission denied"),
        ("./binary", 126, "Exec format error"),
        ("/", 126, "Permission denied"),
    ],
)
def test_a_command_that_cannot_start_gets_one_line_and_a_shells_exit_code(command, code, message, folder):
    (folder / "text").write_text("true")
    (folder / "binary").write_bytes(b"\1\0\2")
    (folder / "binary").chmod(0o755)
    done = tunefork("run", command)
    assert (done.returncode, len(done.stderr.splitlines())) == (code, 1)
    assert message in done.stderr
