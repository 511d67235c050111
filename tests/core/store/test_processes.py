import os
import random
import signal
import subprocess
import sys
from pathlib import Path

from support.processes import wait_until
from support.writers import search, stored_winner


def start(*arguments):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", "support.writers", *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def test_sixteen_writers_killed_at_random_lose_no_finished_record_and_agree(tmp_path, caplog):
    rng, reports = random.Random(0), tmp_path / "reports"
    reports.touch()
    writers = [start("write", reports) for _ in range(16)]
    try:
        for writer in writers:
            assert writer.stdout.readline() == "ready\n"
        for writer in rng.sample(writers, len(writers)):
            size = reports.stat().st_size + rng.randrange(1, 600)
            assert wait_until(lambda size=size: reports.stat().st_size > size)
            assert writer.poll() is None
            writer.kill()
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    claims = [tuple(map(int, line.split())) for line in reports.read_text().splitlines()]
    winners = {key: winner for key, winner, _ in claims}
    assert len(winners) > 50
    assert all(winners[key] == winner for key, winner, _ in claims)
    assert len({key for key, _, tuned in claims if tuned}) == sum(tuned for *_, tuned in claims)
    assert {key: stored_winner(key) for key in winners} == winners
    assert caplog.messages == []


def test_a_lock_holder_that_dies_blocks_nobody_even_if_its_fork_lives_on():
    with start("hold") as holder:
        fork = int(holder.stdout.readline())
        try:
            with start("once") as waiter:
                assert waiter.stdout.readline() == "ready\n"
                holder.kill()
                assert waiter.wait(60) == 0
        finally:
            os.kill(fork, signal.SIGKILL)


def test_a_lock_holder_that_is_stuck_is_not_waited_for(monkeypatch, caplog):
    monkeypatch.setattr("tunefork._store.folders.PATIENCE_S", 0.1)
    with start("hold") as holder:
        fork = int(holder.stdout.readline())
        try:
            assert search(0, lambda x: 1 + x) == (0, True)
        finally:
            os.kill(fork, signal.SIGKILL)
            holder.kill()
    assert "makes no progress" in caplog.text
