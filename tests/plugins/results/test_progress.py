import fcntl
import itertools
import os
import re
import struct
import sys
import termios
import threading

import attrs
import pytest

from tunefork import Device, Handler, Result, Trial, lookup

RUN = Result(name="[/copy]", device=Device("cuda", "Card"), space_size=100, max_trials=4)


class Waits:
    """Stands in for the event that ends a search: a wait takes no time, and `between` runs in it."""

    def __init__(self, total_s, between):
        self.now_s, self.total_s, self.between = 0, total_s, between

    def wait(self, seconds):
        self.now_s += seconds
        self.between()
        return self.now_s > self.total_s


def piped_lines(capsys, numbers, total_s):
    handler = lookup(Handler, "progress")
    handler._done = Waits(total_s, lambda: handler.trial(Trial({"x": next(numbers)}, "ok", 5)))
    handler._tick(RUN)
    return capsys.readouterr().err.splitlines()


def test_a_pipe_gets_no_line_while_nothing_changes(capsys):
    (line,) = piped_lines(capsys, itertools.repeat(1), 600)
    assert line.startswith("tried 1, failed 0, best 5.00 us")


@pytest.mark.parametrize(("total_s", "count"), [(1, 0), (134, 6), (3600, 34)])
def test_a_pipe_gets_lines_ever_more_seldom(capsys, total_s, count):
    assert len(piped_lines(capsys, itertools.count(), total_s)) == count


@pytest.mark.parametrize(
    ("width", "run"), [(120, RUN), (40, RUN), (80, attrs.evolve(RUN, max_trials=None, space_size=10**9))]
)
def test_a_terminal_gets_a_bar_on_one_line_and_the_streams_stay_the_programs(monkeypatch, width, run):
    monkeypatch.setenv("TERM", "xterm")
    reader, writer = os.openpty()
    fcntl.ioctl(writer, termios.TIOCSWINSZ, struct.pack("4H", 24, width, 0, 0))
    with open(reader, "rb", buffering=0) as screen, open(writer, "w", encoding="utf-8") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        stdout, threads = sys.stdout, set(threading.enumerate())
        handler, trial = lookup(Handler, "progress"), Trial({"x": 1}, "ok", 5)
        handler.start(run)
        handler.trial(trial)
        shown = b""
        while b"tried 1" not in shown:
            shown += screen.read(4096)
        assert (sys.stdout, sys.stderr) == (stdout, terminal)
        assert [thread.name for thread in set(threading.enumerate()) - threads] == ["tunefork-progress"]
        handler.finish(attrs.evolve(run, trials=(trial,)))
        while b"with x=1" not in shown:
            shown += screen.read(4096)
    _, first, *bars, _ = re.sub(r"\x1b\[[\d;]*m", "", shown.decode()).split("\r\x1b[K")
    assert first.startswith("tuning [/copy] on Card")
    assert "━" in bars[-1]
    assert all(len(bar) < width and "\n" not in bar for bar in bars)
