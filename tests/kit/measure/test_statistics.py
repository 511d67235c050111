import itertools
import operator
import random
import statistics

import pytest

from tunefork.kit import Vote
from tunefork_kit.measure.final import Final
from tunefork_kit.measure.sampling import median_interval, samples_wanted, steady_mean


@pytest.mark.parametrize(("count", "ranks"), [(1, (1, 1)), (6, (1, 6)), (9, (2, 8)), (20, (6, 15)), (100, (40, 61))])
def test_the_interval_of_a_median_has_the_ranks_of_the_sign_test(count, ranks):
    assert median_interval(range(1, count + 1)) == ranks


def samples_taken(draw, leader_us=None):
    samples = []
    while wanted := samples_wanted(samples, leader_us):
        samples += [draw() for _ in range(wanted)]
    return len(samples)


def test_sampling_stops_when_the_median_is_known_or_the_config_has_lost():
    rng = random.Random(0)
    assert samples_taken(lambda: 13, leader_us=10) == 3
    assert samples_taken(lambda: 12, leader_us=10) == 6
    # Its samples agree, but they are of one batch, and one disturbance can last that long.
    assert samples_taken(lambda: 115, leader_us=100) == 6
    assert samples_taken(lambda: rng.gauss(10, 2)) == 48
    assert samples_taken(lambda: rng.gauss(1e6, 2e5)) == 3


def hold_final(times_us, disturb):
    final = Final()
    while not final.settled():
        final.add_round(disturb(times_us))
    return final


def test_a_clear_final_takes_six_rounds_and_a_change_of_speed_cancels():
    speeds = iter([1, 1, 1, 2, 2, 2])
    final = hold_final({"a": 103, "b": 100}, lambda times: {k: v * s for s in [next(speeds)] for k, v in times.items()})
    times = final.times_us()
    assert (final.rounds, final.order({"a": 0, "b": 1})) == (6, ["b", "a"])
    assert times["a"] / times["b"] == pytest.approx(1.03)


def test_a_sure_loser_rests_and_keeps_its_ratio_when_the_speed_changes():
    final, wobble = Final(), itertools.cycle([97, 103])
    while not final.settled():
        times = {"a": 100, "b": next(wobble), "slow": 150}
        speed = 1 if final.rounds < 6 else 2
        final.add_round({key: time * speed for key, time in times.items() if key not in final.resting})
    times = final.times_us()
    assert (final.rounds, final.resting) == (60, {"slow"})
    assert times["slow"] / times["a"] == pytest.approx(1.5, rel=0.02)


@pytest.mark.parametrize(("rival_us", "turns"), [([104, 105], 3), ([102, 105], 6), ([100.5, 100.6], 8)])
def test_a_finalist_rests_early_only_if_it_loses_by_more_than_it_varies(rival_us, turns):
    final, rival, taken = Final(), itertools.cycle(rival_us), 0
    for _ in range(8):
        taken += (playing := "rival" not in final.resting)
        final.add_round({"leader": 100, **({"rival": next(rival)} if playing else {})})
    assert taken == turns


def test_a_resting_finalist_wakes_when_another_leads_that_it_is_not_surely_behind():
    final = Final()
    for times in [{"a": 100, "b": 101, "c": 103}, {"a": 100, "b": 105, "c": 103}, {"a": 100, "b": 101, "c": 103}]:
        final.add_round(times)
    assert final.resting == {"c"}
    while "c" in final.resting and final.rounds < 20:
        final.add_round({"a": 110, "b": 100})
    assert final.resting == set()


def test_resting_finalists_take_turns_again_when_the_leader_fails():
    final = hold_final({"a": 100, "b": 110, "c": 120}, dict)
    assert final.resting == {"b", "c"}
    final.add_round({})
    assert (final.resting, final.times_us()) == (set(), {"b": 110, "c": 120})


def test_a_noisy_final_runs_longer_and_finds_the_faster_one():
    rng = random.Random(0)
    finals = [
        hold_final({"a": 103, "b": 100}, lambda ts: {k: rng.gauss(v, 4) for k, v in ts.items()}) for _ in range(100)
    ]
    assert sum(final.order({"a": 0, "b": 1})[0] == "b" for final in finals) >= 95
    assert statistics.median(final.rounds for final in finals) > 6


def test_a_tie_goes_to_the_config_tried_first_whatever_the_noise():
    rng = random.Random(0)
    finals = [
        hold_final({"a": 100, "b": 100}, lambda ts: {k: rng.gauss(v, 0.1) for k, v in ts.items()}) for _ in range(20)
    ]
    assert {final.order({"a": 1, "b": 0})[0] for final in finals} == {"b"}


def vote_on(*ballots):
    vote = Vote(operator.eq, lambda value: value, lambda name: "untouched")
    for voter, ballot in enumerate(ballots):
        vote.cast(voter, ballot if isinstance(ballot, dict) else {"out": ballot})
    return vote


@pytest.mark.parametrize(
    ("ballots", "dissenters"),
    [("a", None), ("ab", None), ("aabb", None), ("baa", [0]), ("aabbb", [0, 1]), ("abcdd", [0, 1, 2])],
)
def test_the_largest_group_is_right_if_it_has_two_members_and_no_equal(ballots, dissenters):
    vote = vote_on(*ballots)
    assert (sorted(vote.dissenters("out")) if vote.majority("out") else None) == dissenters


def test_not_writing_an_output_is_a_vote_too():
    vote = vote_on({}, {}, {"input": "clobbered"}, {})
    assert (vote.dissenters("input"), vote.truth("input")) == ([2], "untouched")


def test_a_majority_forms_after_more_loners_than_there_are_copies():
    assert sorted(vote_on(*range(1, 31), 99, 99).dissenters("out")) == list(range(30))


def test_a_steady_mean_ignores_the_phase_of_a_cycle_and_a_disturbed_sample():
    assert steady_mean([4, 4, 6, 6, 5]) == steady_mean([5, 4, 6, 4, 6, 500]) == 5
