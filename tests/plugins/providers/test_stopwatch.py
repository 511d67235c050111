"""The provider `cuda`'s stopwatch, on scripted events."""

import types

import pytest
import torch

from tunefork import Device
from tunefork_providers.cuda import stopwatch

GLOBAL, RELAXED = 0, 2


@pytest.fixture
def card(monkeypatch):
    """Its events are 0.5 ms apart, and are recorded 0.4 ms apart. It has come to the first `reached` of them."""
    card = types.SimpleNamespace(reached=0, recorded=[], mode=GLOBAL)

    class Event:
        def __init__(self, enable_timing):
            pass

        def record(self, stream):
            card.recorded.append(self)

        def query(self):
            assert card.mode == RELAXED
            return card.recorded.index(self) < card.reached

        def elapsed_time(self, end):
            assert card.recorded == [self, end]
            return 0.5

    def exchange(mode):
        card.mode, mode.value = mode.value, card.mode

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda index: None)
    monkeypatch.setattr(stopwatch, "perf_counter_ns", lambda: 400_000 * (len(card.recorded) == 2))
    driver = object.__new__(stopwatch.Driver)
    driver.cuThreadExchangeStreamCaptureMode = exchange
    monkeypatch.setattr(stopwatch, "Driver", lambda: driver)
    return card


@pytest.mark.parametrize(("is_idle", "least_us"), [(True, 100), (False, 500)])
def test_the_hosts_time_is_taken_off_unless_the_call_was_queued_behind_other_work(card, is_idle, least_us):
    watch, card.reached = stopwatch.EventStopwatch(Device("cuda")), int(is_idle)
    watch.start()
    watch.stop()
    assert watch.read_us() is None
    card.reached = 2
    assert (watch.read_us(), card.mode) == ((least_us, 500), GLOBAL)
