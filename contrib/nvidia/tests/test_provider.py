"""The real pynvml over a scripted library, with a scripted device to time."""

import ctypes
import os
import subprocess
import time
from pathlib import Path

import attrs
import pytest
from tunefork_nvidia import energy
from tunefork_nvidia.provider import Nvidia

import tunefork
from tunefork import Device, Kernel, Space, UsageError, kit, testing

H100 = Device("cuda", "H100", vendor="nvidia", arch="sm_90")
HEAT, POWER_CAP = 0x20, 0x04


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    if tunefork.lookup(tunefork.Provider, "cuda").find_device(None):
        pytest.skip("one process cannot have both the scripted NVML and the real one")
    path = tmp_path_factory.mktemp("nvml") / "libnvidia-ml.so.1"
    source = Path(__file__).with_name("scripted_nvml.c")
    subprocess.run(["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, source], check=True)
    return ctypes.CDLL(str(path))


@pytest.fixture
def card(library):
    def card(pids=(), **values):
        for name, value in {"pid_count": len(pids), **values}.items():
            ctypes.c_long.in_dll(library, name).value = value
        (ctypes.c_long * 8).in_dll(library, "pids")[: len(pids)] = pids

    card(reasons=0, throttled_reads=0, watts=300, has_counter=1, cards=1)
    card.throttled = lambda: ctypes.c_long.in_dll(library, "throttled_reads").value > 0
    return card


def tune(cost=lambda x: 10.0 + x, objective=None, inner=testing.ScriptedProvider, **options):
    provider = Nvidia(inner(cost, H100), **options)
    return tunefork.tune(lambda x: None, space={"x": [0, 1, 2]}, provider=provider, objective=objective, store=False)


def test_it_outranks_cuda_on_an_nvidia_card_only():
    providers = tunefork.installed(tunefork.Provider)
    assert max(providers, key=lambda name: providers[name].priority(H100) or 0) == "nvidia"
    assert providers["nvidia"].priority(attrs.evolve(H100, vendor="amd")) is None


def test_each_trial_has_the_cards_state(card):
    result = tune()
    assert result.best.metrics == {"clock_mhz": 1980, "memory_clock_mhz": 2619, "temperature_c": 61, "throttled": 0}
    assert result.notes == ()


def test_throttled_samples_are_taken_again(card):
    card(reasons=HEAT, throttled_reads=2)
    result = tune(lambda x: (10.0 + x) * (3 if card.throttled() else 1))
    assert {sample for trial in result.trials for sample in trial.samples_us} == {10, 11, 12}
    assert [run.time_us for run in result.baseline_runs if run.time_us != 10] == []
    assert result.notes == ("the card was throttled, so 2 batches of samples were taken again",)


def test_a_card_that_stays_throttled_is_not_waited_for_without_end(card):
    card(reasons=HEAT | POWER_CAP, throttled_reads=10**9)
    result = tune(wait_s=0.12)
    assert result.best.metrics["throttled"] > 0
    assert "so 2 batches" in result.notes[0]
    assert result.notes[1].endswith("throttled by heat and its power cap")


@pytest.mark.parametrize(
    ("pids", "note"),
    [([os.getpid()], None), ([os.getpid(), 1], "another process"), ([-1, -2], None), ([-1, -2, -3, -4], "2 other")],
    ids=["alone", "shared", "alone in a container", "shared in a container"],
)
def test_other_users_of_the_card_are_noticed(card, pids, note):
    card(pids)
    assert [each.startswith(note) for each in tune().notes] == [True] * bool(note)


def test_the_slowest_config_wins_if_it_needs_the_least_energy(card):
    class Drawing(kit.WrappedBench):
        def sustain(self, config, seconds):
            card(watts=[9000, 3000, 100][config["x"]])
            time.sleep(seconds)
            return int(seconds * 1e6 / (10 + config["x"]))

    class Inner(testing.ScriptedProvider):
        def open(self, problem, feed):
            return Drawing(super().open(problem, feed))

    result = tune(objective="energy", inner=Inner, window_s=0.06)
    assert [trial.config["x"] for trial in result.ranked] == [2, 1, 0]


def test_energy_is_power_between_steps_of_the_counter_times_the_time_of_a_run(monkeypatch):
    now = [100.0]

    def watch(counter, steps, done):
        steps += [(99.9, 0), (100.1, 500), (100.2, 40_500), (100.3, 80_500), (100.6, 81_000)]

    def sustain(seconds):
        now[0] += seconds
        return 4000

    monkeypatch.setattr(energy, "_watch", watch)
    monkeypatch.setattr(energy, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    assert energy.measure(int, sustain, 0.4) == pytest.approx({"power_w": 400, "energy_uj": 400 * 100})


@pytest.mark.parametrize(("fault", "cause"), [({"has_counter": 0}, "no energy counter"), ({"cards": 0}, "NVML cannot")])
def test_without_a_meter_it_tunes_for_time_and_refuses_energy(card, fault, cause):
    card(**fault)
    assert tune().best.config == {"x": 0}
    with pytest.raises(UsageError, match=cause):
        tune(objective="energy")


def test_one_of_several_cards_is_found_by_its_uuid(card, monkeypatch):
    card(cards=2)
    monkeypatch.setattr("tunefork_nvidia.card._uuid", lambda device: "card")
    assert tune().best.metrics["clock_mhz"] == 1980


@pytest.mark.parametrize("cards", [1, 2])
def test_a_mig_slice_has_the_cards_clocks_but_neither_its_energy_nor_its_other_users(card, monkeypatch, cards):
    card([os.getpid(), 1], cards=cards)
    monkeypatch.setattr("tunefork_nvidia.card._uuid", lambda device: "slice")

    def sliced(cost, device):
        return testing.ScriptedProvider(cost, attrs.evolve(device, name="NVIDIA H100 80GB HBM3 MIG 1g.10gb"))

    result = tune(inner=sliced)
    assert (result.best.metrics["clock_mhz"], result.notes) == (1980, ())
    with pytest.raises(UsageError, match="no energy counter"):
        tune(objective="energy", inner=sliced)


def test_the_doctor_hears_of_throttling(card):
    card(reasons=HEAT, throttled_reads=1)
    found = Nvidia(testing.ScriptedProvider(device=H100)).diagnose()
    assert [(each.status, each.finding) for each in found] == [
        ("ok", "1980 MHz, 61 C, an energy counter"),
        ("warning", "the card is throttled by heat"),
    ]


class TestNvidia(testing.ProviderContract):
    @pytest.fixture
    def provider(self, card):
        return Nvidia(testing.ScriptedProvider(lambda x: x or "crash", H100))

    @pytest.fixture
    def kernel(self):
        return Kernel(fn=lambda x: None, space=Space(x=[3, 0, 1, 2]))

    @pytest.fixture
    def faulty(self):
        return {"failing": [{"x": 0}]}


@pytest.mark.gpu
def test_on_a_card_it_is_picked_unnamed_and_tunes_for_energy():
    sizes = [(16, 32, 2), (64, 64, 4), (128, 256, 8)]
    space = [{"BM": m, "BN": n, "BK": 64, "GROUP_M": 8, "num_warps": warps, "num_stages": 3} for m, n, warps in sizes]
    result = tunefork.tune("matmul", space=space, objective="energy")
    assert (result.provider, result.checked, result.best.config["BM"]) == ("nvidia", "reference", 128)
    assert "nvidia" in result.heuristics
    assert 50 < result.best.metrics["power_w"] < 2000
    assert result.best.metrics["clock_mhz"] > 200
