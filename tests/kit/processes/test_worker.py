import contextlib
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from support.processes import is_gone, wait_until
from tunefork.kit import CompilePool, Failure, Worker, WorkerUnavailable, usable_cores
from tunefork_kit.processes import cores as _cores
from tunefork_kit.processes import pool as _pool
from tunefork_kit.processes.cores import usable_memory

ERRAND = "support.services:Errand"


def errand(*args):
    return contextlib.closing(Worker(ERRAND, *args))


def test_a_worker_has_its_owners_current_surroundings_but_not_its_main(tmp_path, monkeypatch):
    with errand() as earlier:
        earlier.wait_ready()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("ERRAND", "milk")
    with errand() as worker:
        path = list(map(os.path.abspath, sys.path))
        assert worker.call("surroundings", timeout_s=60) == (str(tmp_path), path, "milk", None)


def test_an_exception_leaves_the_worker_alive():
    with errand() as worker:
        with pytest.raises(Failure, match="ValueError: bad tile"):
            worker.call("compile", "raise", timeout_s=60)
        assert worker.call("compile", "fine", timeout_s=60) == "fine"


def test_a_timeout_kills_the_worker_and_what_it_started():
    with errand() as worker:
        pids = [worker.call(method, timeout_s=60) for method in ("pid", "start_child")]
        with pytest.raises(Failure) as caught:
            worker.call("compile", "slow", 600, timeout_s=0.1)
    assert caught.value.status == "timeout"
    assert wait_until(lambda: all(map(is_gone, pids)))


def test_start_up_does_not_count_toward_the_timeout():
    with errand(1.5) as worker:
        assert worker.call("compile", "fine", timeout_s=1) == "fine"


def test_a_worker_dies_with_its_server_and_the_next_gets_a_new_one():
    with errand() as worker:
        pid = worker.call("pid", timeout_s=60)
        os.kill(psutil.Process(pid).ppid(), signal.SIGKILL)
        assert wait_until(lambda: is_gone(pid))
    with errand() as worker:
        assert worker.call("pid", timeout_s=60) != pid


def test_a_service_that_cannot_start_blames_no_candidate():
    with pytest.raises(WorkerUnavailable, match="No module named 'absent'"):
        Worker("absent:Service").wait_ready()


def test_a_parked_worker_is_not_used_once_the_environment_has_changed(monkeypatch):
    (worker := Worker("builtins:list")).wait_ready()
    worker.park("key", "__sizeof__", 600)
    assert worker.alive
    monkeypatch.setenv("DISABLE_LLVM_OPT", "1")
    assert (Worker.parked("key"), worker.alive) == (None, False)


def test_a_parked_worker_serves_the_next_run_and_ends_when_idle():
    worker = Worker(ERRAND)
    pid = worker.call("pid", timeout_s=60)
    worker.park("key", "pid", 600)
    assert Worker.parked("key").call("pid", timeout_s=60) == pid
    assert Worker.parked("key") is None
    worker.park("key", "pid", 0.01)
    assert wait_until(lambda: is_gone(pid))
    assert Worker.parked("key") is None


OWNER = """
import os, signal, socket, sys, time
from tunefork.kit import Failure, Worker
log = open(sys.argv[1], "w")
{setting}
worker = Worker("builtins:__import__", "builtins")
def ask(source, *args):
    return worker.call("eval", source, dict(), *args, timeout_s=60)
data = bytes(range(256)) * 20_000
print(ask("data", dict(data=data)) == data, ask("__import__('subprocess').call('exit 3', shell=True)"), file=log)
print(ask("__import__('signal').pthread_sigmask(0, [])"), file=log)
os.kill(ask("__import__('os').getpid()"), signal.SIGTERM)
while worker.alive:
    time.sleep(0.01)
try:
    ask("1")
except Failure as failure:
    print(failure.message, file=log)
log.close()
"""


@pytest.mark.parametrize(
    "setting",
    [
        "socket.setdefaulttimeout(1e-6)",
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN); signal.signal(signal.SIGTERM, signal.SIG_IGN)",
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())",
        "signal.signal(signal.SIGPIPE, signal.SIG_DFL)",
        "os.closerange(0, 3)",
    ],
)
def test_a_worker_is_not_affected_by_its_owners_settings(setting, tmp_path):
    command = [sys.executable, "-c", OWNER.format(setting=setting), tmp_path / "log"]
    subprocess.run(command, check=True, timeout=120)
    assert (tmp_path / "log").read_text().splitlines() == ["True 3", "set()", "the worker was killed by SIGTERM"]


def pool(size, timeout_s=60, start=lambda: Worker(ERRAND)):
    return contextlib.closing(CompilePool(start, size, timeout_s))


def test_each_fault_of_a_compiler_is_blamed_on_its_own_job():
    jobs = [("raise",), ("abort",), ("first",), ("kill",), ("hang", 600), ("exit",), ("second",)]
    with pool(2, timeout_s=2) as compilers:
        futures = [compilers.submit(*job) for job in jobs]
        outcomes = [(e.status, e.message) if (e := f.exception()) else f.result()[0] for f in futures]
    assert outcomes == [
        ("compile_error", "ValueError: bad tile"),
        ("crash", "while compiling: the worker was killed by SIGABRT\nLLVM ERROR: out of registers"),
        "first",
        ("crash", "while compiling: the worker was killed by SIGKILL (out of memory?)"),
        ("timeout", "while compiling: still running after 2 s"),
        ("crash", "while compiling: the worker exited with code 7"),
        "second",
    ]


def test_the_most_urgent_compile_starts_first():
    queued, order = threading.Event(), []
    with pool(1, start=lambda: queued.wait() and Worker(ERRAND)) as compilers:
        futures = [compilers.submit(urgency, urgency=urgency) for urgency in (1, 3, 2)]
        for future in futures:
            future.add_done_callback(lambda done: order.append(done.result()[0]))
        queued.set()
        futures[0].result()
    assert order == [3, 2, 1]


def test_the_deadline_adapts_to_the_compiles_so_far():
    deadline_s = _pool.compile_deadline_s
    assert (deadline_s([0.5] * 7), deadline_s([0.1] * 8), deadline_s([2.0] * 7 + [50.0])) == (None, 3, 12)
    assert (deadline_s([], cached=20), deadline_s([1.0], cached=6), deadline_s([1.0], cached=7)) == (None, None, 6)
    assert [deadline_s([seconds] * 8, straggling=True) for seconds in (0.1, 1.0)] == [2, 3]


def test_a_slow_compile_is_cut_unless_it_is_patient(monkeypatch):
    monkeypatch.setattr(_pool, "_FLOOR_S", 0.2)
    with pool(1, timeout_s=600) as compilers:
        for _ in range(8):
            compilers.submit("quick").result()
        assert "cut after" in compilers.submit("slow", 500).exception().message
        assert compilers.submit("slow", 1, patient=True).result()[0] == "slow"


V1 = {"cpu/job/cpu.cfs_quota_us": "300000", "cpu/job/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("cgroup", "files", "ranks", "cores"),
    [
        ("", {}, "", 16),
        ("0::/", {"cpu.max": "max 100000"}, "", 16),
        ("0::/", {"cpu.max": "250000 100000"}, "", 3),
        ("0::/", {"cpu.max": "6400000 100000"}, "", 16),
        ("0::/pod/box", {"pod/box/cpu.max": "max 100000", "pod/cpu.max": "400000 100000"}, "", 4),
        ("0::/not/mounted", {"cpu.max": "50000 100000"}, "", 1),
        ("4:memory:/other\n3:cpu,cpuacct:/job", V1, "", 3),
        ("3:cpu,cpuacct:/job", {**V1, "cpu/job/cpu.cfs_quota_us": "-1"}, "", 16),
        ("", {}, "8", 2),
        ("", {}, "64", 1),
    ],
)
def test_the_pool_respects_affinity_quotas_and_ranks(tmp_path, monkeypatch, cgroup, files, ranks, cores):
    for name, text in {"proc/self/cgroup": cgroup, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    monkeypatch.setattr(_cores, "_ROOT", tmp_path)
    assert usable_cores() == cores


def test_usable_memory_is_the_containers_and_is_shared_among_ranks(tmp_path, monkeypatch):
    for name, text in {"proc/self/cgroup": "0::/pod/job", "sys/fs/cgroup/pod/memory.max": "8000"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("tunefork_kit.processes.cores._ROOT", tmp_path)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert usable_memory() == 2000


def test_workers_that_start_early_take_the_first_jobs():
    started = []
    with pool(2, start=lambda: started.append(worker := Worker(ERRAND)) or worker) as workers:
        workers.start(5)
        assert wait_until(lambda: len(started) == 2)
        assert [workers.submit(each).result(60)[0] for each in "abc"] == list("abc")
    assert [worker.closed for worker in started] == [True, True]
