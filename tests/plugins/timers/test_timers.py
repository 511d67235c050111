"""The timers' rules, on a scripted device: its clock is a list of numbers, and it logs what it is asked to do."""

import itertools
import subprocess
import sys
import weakref

import pytest

from tunefork import Device, UsageError
from tunefork_kit.measure.timers import pick_timer
from tunefork_providers.cpu.hardware import CpuHardware
from tunefork_providers.cuda.hardware import CudaHardware

PREFIX = "TORCHINDUCTOR_EXPERIMENTAL_BENCHMARKER_"
SUNDIAL = """
import attrs
import tunefork

@attrs.frozen
class Sundial(tunefork.Timer):
    us: float = 1.0

    def sampler(self, hardware, prepare):
        return lambda count: [self.us] * count

@tunefork.hookimpl
def tunefork_timers():
    return {"sundial": Sundial}
"""


class Scripted(CpuHardware):
    def __init__(self, times_us):
        super().__init__(Device("cuda", l2_bytes=1000), False)
        self.times_us, self.log = iter(times_us), []

    def flush(self, size):
        self.log.append(f"flush {size}")

    def prepare(self):
        self.log.append("reset")
        return lambda: self.log.append("call")

    def spans_us(self, prepare, count):
        for _ in range(count):
            call = prepare()
            self.log.append("start")
            call()
            self.log.append("stop")
        return list(itertools.islice(self.times_us, count))

    def sample(self, spelling, count=1):
        return pick_timer(spelling, CudaHardware)[1].sampler(self, self.prepare)(count)


@pytest.mark.parametrize(("spelling", "flushes"), [(None, ["flush 3000"]), ("events:l2=warm", [])])
def test_the_reset_and_the_flush_lie_outside_the_timed_span(spelling, flushes):
    device = Scripted([5, 6])
    assert device.sample(spelling, 2) == [5, 6]
    assert device.log == ["reset", *flushes, "start", "call", "stop"] * 2


def test_inductor_estimates_warms_memory_and_returns_the_minimum_of_both_phases():
    device = Scripted([9, 4, 9, 9, 9, *[7] * 100])
    assert device.sample("inductor") == [4]
    timed = ["reset", "flush 1000", "start", "call", "stop"]
    assert device.log == timed * 5 + ["flush 1000"] * 100 + timed * 100


@pytest.mark.parametrize(("estimate_us", "iterations"), [(10, 100), (1000, 25), (2400, 10), (90_000, 1)])
def test_inductors_iterations_are_capped_by_a_duration(estimate_us, iterations):
    device = Scripted(itertools.repeat(estimate_us))
    device.sample("inductor")
    assert device.log.count("call") == 5 + iterations


def test_inductors_settings_come_from_options_then_variables_then_defaults(monkeypatch):
    monkeypatch.setenv(PREFIX + "ESTIMATION_ITERS", "not read")
    monkeypatch.setenv(PREFIX + "MAX_DURATION", " 2.5 ")
    monkeypatch.setenv(PREFIX + "MEMORY_WARMUP_ITERS", "0")
    assert pick_timer("inductor:estimation_iters=3", CudaHardware)[0] == (
        "inductor:estimation_iters=3,memory_warmup_iters=0,benchmark_iters=100,max_duration=2.5"
    )


@pytest.mark.parametrize("value", ["many", "0", "-1", "2.5", "nan", "true"])
def test_a_bad_variable_is_named(monkeypatch, value):
    monkeypatch.setenv(PREFIX + "BENCHMARK_ITERS", value)
    with pytest.raises(
        UsageError, match=f"{PREFIX}BENCHMARK_ITERS must be a whole number of at least 1, not '{value}'"
    ):
        pick_timer("inductor", CudaHardware)


def test_the_graph_timer_subtracts_the_resets_and_divides_by_the_calls():
    device = Scripted([25, 25, 100, 20])
    device.capture = lambda work: (work(), lambda: None)[1]
    assert device.sample("graph") == [(100 - 20) / 4]
    assert (device.log.count("call"), device.log.count("reset")) == (2 + 4, 2 + 4 + 4)


def test_the_clock_stops_before_an_output_is_freed(monkeypatch):
    class Output:
        pass

    def call():
        output = Output()
        weakref.finalize(output, log.append, "freed")
        return output

    log = []
    monkeypatch.setattr("time.perf_counter_ns", lambda: log.append("clock") or len(log))
    pick_timer("clock", CpuHardware)[1].sampler(Scripted([]), lambda: call)(1)
    assert log == ["clock", "clock", "freed"]


def test_another_plugins_timer_runs_in_the_worker_and_is_named_in_the_trial(tmp_path):
    (tmp_path / "sundial.py").write_text(SUNDIAL)
    (info := tmp_path / "sundial-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: sundial\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tunefork.v1]\nsundial = sundial\n")
    script = (
        "import tunefork\n"
        "best = tunefork.tune(lambda x: 1, space={'x': [1]}, provider='cpu', timer='sundial:us=7', store=False).best\n"
        "print(best.time_us, best.timer)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["7.0", "sundial:us=7.0"], done.stderr
