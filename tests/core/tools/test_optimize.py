import pytest

from tunefork import KernelTime, Profile
from tunefork._tools.optimize import Change, share_out


def line(name, time_us, state="tunable", keys=1, calls=100, **more):
    return KernelTime(name, calls, time_us, state=state, function=name, keys=keys, **more)


def runs(*times_us, calls=100):
    return [Profile.of([line("kernel", time_us, calls=calls)]) for time_us in times_us]


def test_the_budget_follows_the_time_and_passes_over_what_is_too_small_or_cannot_be_tuned():
    lines = [line("large", 600, keys=2), line("small", 200), line("tiny", 1), line("racy", 900, "left alone")]
    found = Profile.of([*lines, line("listed", 800, "tuned", autotuned=True), KernelTime("gemm", 1, 5000)])
    assert share_out(40, found, widen=False) == {"large": 15, "small": 10}
    assert share_out(40, found, widen=True) == {"listed": 20, "large": 7.5, "small": 5}
    assert share_out(0.5, found, widen=False) == {"large": 0.25}
    assert share_out(40, Profile.of(lines[3:]), widen=False) == {}


def test_a_change_has_students_interval_over_the_pairs():
    change = Change(runs(90, 120, 90), runs(79, 110, 81))
    assert (change.share, change.uncertainty) == pytest.approx((-0.1, 4.303 * 0.01 / 3**0.5))
    assert change.sentence().endswith("faster: -10.0%, give or take 2.5% (95%, 3 pairs of runs)")


@pytest.mark.parametrize(
    ("after", "verdict"),
    [(runs(98, 101, 99), "no measurable change"), (runs(110, 111, 110), "slower"), (runs(100, 100, 100), "no meas")],
)
def test_no_gain_is_stated_as_such(after, verdict):
    assert verdict in Change(runs(100, 100, 100), after).sentence()


def test_runs_that_did_other_work_state_no_change():
    change = Change(runs(100, 100), runs(50, 50, calls=50))
    assert ("no change can be stated" in change.sentence(), change.to_dict()["change"]) == (True, None)


def test_nor_do_runs_in_which_a_kernel_has_lost_its_winner():
    change = Change(runs(100, 100), [Profile.of([line("kernel", 900, "guessed")])] * 2)
    assert "kernel found no stored winner and ran with a guess, so no change" in change.sentence()


def test_noise_that_hits_both_sides_alike_is_no_change():
    assert Change(runs(100, 300), runs(300, 100)).share == 0


def test_a_few_long_launches_more_or_less_are_other_work_among_many_short_ones():
    def run(count):
        return Profile.of([line("short", 40_000, calls=20_000), line("long", 1000 * count, calls=count)])

    assert [Change([run(400)] * 2, [run(count)] * 2).is_comparable for count in (399, 250)] == [True, False]
