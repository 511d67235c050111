import os
import sys
import threading
from concurrent.futures import Future

import pytest

from support.processes import wait_until
from tunefork._system import slices as module
from tunefork._system.slices import Slices


class Job:
    def __init__(self, steps, log):
        self.run, self.resume = steps, lambda: log.append("resume")

    def check(self):
        pass


@pytest.fixture
def slices(monkeypatch):
    """Each slice ends at the job's first pause."""
    monkeypatch.setattr(module, "SLICE_S", 0.0)
    return Slices()


def give(slices):
    assert wait_until(lambda: slices.wanted)
    slices.offer()


def test_a_job_runs_only_while_a_caller_waits_and_the_device_is_waited_for_at_each_return(slices):
    log = []

    def steps():
        log.append("first")
        slices.pause()
        with slices.unbroken():
            log.append("second")
            slices.pause()
            log.append("third")

    slices.add(Job(steps, log))
    assert wait_until(lambda: slices.wanted)
    assert log == []
    give(slices)
    assert log == ["resume", "first"]
    give(slices)
    assert (log, slices.is_busy, slices.wanted) == (["resume", "first", "resume", "second", "third"], False, False)


def test_a_caller_leaves_while_the_job_is_unattended_and_the_job_then_waits_for_the_next(slices):
    log, compiled = [], threading.Event()

    def steps():
        with slices.unattended():
            compiled.wait()
        log.append("timed")

    slices.add(Job(steps, log))
    give(slices)
    assert not slices.wanted
    compiled.set()
    assert wait_until(lambda: slices.wanted)
    assert log == ["resume"]
    give(slices)
    assert log == ["resume", "resume", "timed"]


def test_finish_sees_the_present_job_through_and_runs_the_others_itself_in_order(slices):
    threads = []

    def steps():
        slices.pause()
        threads.append(threading.current_thread().name)

    for _ in range(3):
        slices.add(Job(steps, []))
    give(slices)
    slices.finish()
    assert threads == ["tunefork-background", *[threading.current_thread().name] * 2]
    assert wait_until(lambda: not slices.wanted)


def test_a_job_that_ctrl_c_ends_stays_pending(slices):
    runs = []

    def steps():
        runs.append(len(runs))
        if runs == [0]:
            raise KeyboardInterrupt

    slices.add(Job(steps, []))
    with pytest.raises(KeyboardInterrupt):
        slices.finish()
    while slices.is_busy:
        give(slices)
    assert runs == [0, 1]


def test_a_helper_that_is_left_alone_lets_go_and_its_clock_stands_still(slices, monkeypatch):
    monkeypatch.setattr(module, "_LEFT_ALONE_S", 0.01)
    now, released, spent = [0.0], threading.Event(), []
    monkeypatch.setattr(module, "time", type("Clock", (), {"monotonic": lambda: now[0]}))

    def steps():
        started = slices.clock()
        with slices.if_left_alone(released.set):
            slices.pause()
        spent.append(slices.clock() - started)

    slices.add(Job(steps, []))
    give(slices)
    assert released.wait(60)
    now[0] += 3600
    give(slices)
    assert spent == [0.0]


def test_a_device_that_waits_for_another_rank_holds_up_neither_the_caller_nor_that_rank(slices, monkeypatch):
    for name in ("_BUSY_DEVICE_S", "_LEFT_ALONE_S", "_BACK_OFF_S"):
        monkeypatch.setattr(module, name, 0.05)
    log, released, left = [], threading.Event(), threading.Event()

    def steps():
        with slices.if_left_alone(released.set):
            job.resume = lambda: released.wait() and left.wait()
            slices.pause()
            log.append("timed")

    slices.add(job := Job(steps, []))
    for _ in range(2):
        give(slices)
    assert released.wait(60)
    left.set()
    assert wait_until(lambda: slices.wanted)
    assert log == []
    slices.finish()
    assert log == ["timed"]


def test_the_switch_interval_is_the_programs_again_after_computing(slices):
    before = sys.getswitchinterval()
    with slices.computing():
        assert sys.getswitchinterval() < before
    assert sys.getswitchinterval() == before


def test_a_forked_child_has_none_of_its_parents_jobs():
    module.slices.add(Job(lambda: None, []))
    assert wait_until(lambda: module.slices.wanted)
    if (child := os.fork()) == 0:
        os._exit(module.slices.wanted or module.slices.is_busy)
    module.slices.finish()
    assert os.waitpid(child, 0)[1] == 0


def test_a_caller_that_waits_anyway_gives_one_slice_until_its_wait_ends(slices):
    log, awaited = [], Future()

    def steps():
        for step in range(3):
            log.append(step)
            if step == 1:
                awaited.set_result(None)
            slices.pause()

    slices.add(Job(steps, log))
    slices.offer_until(awaited, 300)
    assert log == ["resume", 0, 1]
    give(slices)
    assert log == ["resume", 0, 1, "resume", 2]
    slices.finish()
