"""What the page says, against data whose truth is known."""

import html
import math
import random
import re

import attrs
import pytest

from support.reports import result_of, searched
from tunefork import BaselineRun, Config, Trial
from tunefork_report import wording
from tunefork_report.analysis.causes import causes
from tunefork_report.analysis.influence import influence, varied
from tunefork_report.analysis.spending import spending
from tunefork_report.analysis.uncertainty import estimate
from tunefork_report.grids import config_names, parameter_grid, transfer_grid
from tunefork_report.page import Page
from tunefork_report.runs import Run


def words(*results):
    body = Page(0).html([Run(result) for result in results]).partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"(?s)<script.*?</script>|<[^>]*>", " ", body)).split())


def timed(x, time_us, spread=0.01, **fields):
    return Trial({"x": x}, "ok", time_us, samples_us=[time_us * (1 + spread * k) for k in range(-3, 4)], **fields)


def shares(trials):
    run = Run(result_of(*trials))
    return influence(varied(run), run.costs).shares


@pytest.mark.parametrize(("count", "ranks"), [(5, None), (6, (1, 6)), (9, (2, 8)), (20, (6, 15)), (100, (40, 61))])
def test_the_interval_has_the_order_statistics_of_the_binomial_tables(count, ranks):
    assert estimate(Trial({}, "ok", count / 2, samples_us=range(1, count + 1))).interval_us == ranks


def test_the_interval_holds_a_time_that_was_corrected_for_drift():
    assert estimate(Trial({}, "ok", 9.0, samples_us=[10, 11] * 3)).interval_us == (9, 11)


@pytest.mark.parametrize(
    ("trials", "verdict"),
    [
        ([timed(1, 20), timed(2, 10)], "faster than the default, beyond this run's noise"),
        ([timed(1, 10.3), timed(2, 10)], "the difference may be noise"),
        ([Trial({"x": 1}, "ok", 20), timed(2, 10)], "The noise is unknown"),
        ([timed(1, 10)], "The default is the winner"),
    ],
)
def test_a_gain_is_claimed_only_beyond_the_noise(trials, verdict):
    assert verdict in words(result_of(*trials, default=trials[0].config))


@pytest.mark.parametrize(
    ("default", "why"), [(None, "the run had no default"), (Config(x=0), "no usable time for the default")]
)
def test_no_gain_is_stated_over_a_config_that_only_happened_to_come_first(default, why):
    trials = [Trial({"x": 0}, "wrong"), timed(1, 19.6), timed(2, 10)]
    # At the second shape the search began with the first one's winner.
    shapes = [result_of(*each, default=default, shape={"M": len(each)}) for each in (trials, trials[2:])]
    said = words(*shapes)
    assert said.count(why) == 2
    assert not re.search("Speed-up|gained nothing|faster", said)


def test_an_objective_picks_the_winner_and_its_cost_in_time_is_told():
    trials = timed(1, 10, metrics={"joules": 0}), timed(2, 20, metrics={"joules": -3}), timed(3, 5)
    said = words(result_of(*trials, objective="joules", default=Config(x=1)))
    assert "least joules , not for time: -3, against the default's 0" in said
    assert "The winner is slower than the default" in said
    assert "No trial has the objective watts" in words(result_of(*trials, objective="watts"))


def test_parameters_are_ranked_by_their_real_effect():
    found = shares(searched(2000).trials)
    assert list(found) == ["BM", "BN", "idle"]
    assert found["idle"] < 0.01


def test_a_parameter_that_was_only_tried_beside_a_good_one_gets_no_credit():
    rng = random.Random(0)
    configs = [{"real": (real := at % 4), "tagalong": real if rng.random() < 0.85 else at % 3} for at in range(200)]
    found = shares(Trial(config, "ok", 2 ** config["real"] * rng.uniform(1, 1.05)) for config in configs)
    assert found["tagalong"] < 0.02


def test_parameters_that_matter_only_together_are_found():
    configs = [{"idle": at // 4, "a": at % 2, "b": at // 2 % 2} for at in range(60)]
    found = shares(Trial(config, "ok", 1 + (config["a"] ^ config["b"])) for config in configs)
    assert min(found["a"], found["b"]) > 0.4


def test_noise_and_a_handful_of_trials_rank_nothing():
    rng = random.Random(0)
    assert shares(Trial({"a": at % 8, "b": at // 8}, "ok", rng.uniform(1, 2)) for at in range(64)) == {}
    assert shares(searched(10).trials) == {}


def test_a_heat_maps_cell_has_the_best_time_or_says_why_it_has_none():
    trials = [Trial({"a": 1, "b": 1, "c": c}, "ok", time_us) for c, time_us in enumerate([9, 4])]
    run = Run(result_of(*trials, Trial({"a": 2, "b": 2}, "ok", 2), Trial({"a": 1, "b": 2}, "crash")))
    cells = parameter_grid(run, *varied(run)[:2]).cells
    assert [[cell.text[:4] for cell in row] for row in cells] == [["2.00", "fail"], ["·", "1.00"]]
    assert [cell.winner for row in cells for cell in row] == [False, False, False, True]


def test_many_values_share_the_rows_of_a_heat_map():
    run = Run(result_of(*(Trial({"a": at, "b": at % 2}, "ok", 1 + at) for at in range(100))))
    grid = parameter_grid(run, *varied(run))
    assert (len(grid.rows), grid.rows[1], grid.cells[1][0].text[:5]) == (10, "10 to 19", "11.00")


def test_a_winner_is_compared_at_other_shapes_only_where_it_was_tried():
    family = [Run(result_of(timed(1, 10), timed(2, 15))), Run(result_of(timed(2, 40)))]
    grid = transfer_grid(family, ["small", "large"], config_names(family))
    assert [[cell.text[:4] for cell in row] for row in grid.cells] == [["1.00", "1.50"], ["·", "1.00"]]


def test_failures_that_differ_only_in_numbers_have_one_cause():
    large = [
        Trial({"a": 1, "b": n}, "launch_error", error=f"needs {n} of 64 at {hex(n)}\n{n}") for n in (99, 70, 100, 80)
    ]
    others = [Trial({}, "wrong", error=f"fp{bits} overflows") for bits in (16, 32)]
    found = causes([timed(1, 1), *others, *large, Trial({}, "duplicate", 1)], ["a", "b"])
    assert [(len(cause.trials), cause.summary, cause.shared) for cause in found] == [
        (4, "needs [70 to 100] of 64 at 0x…", {"a": 1}),
        (1, "fp16 overflows", {}),
        (1, "fp32 overflows", {}),
    ]


def test_errors_that_only_start_alike_stay_apart():
    assertion = "CompileTimeAssertionFailure\nat {0}:4:\n    tl.static_assert(MODE != {0})\n    ^"
    errors = [
        *(assertion.format(mode) for mode in (3, 4)),
        *(f"the worker exited with code {code}" for code in (1, 3)),
        *(f"the worker was killed by SIGABRT\npid 7\n{words}" for words in ("bad layout", "no memory")),
        *(f"{'long ' * 80}{end}" for end in "ab"),
    ]
    found = causes([Trial({"x": x}, "crash", error=error) for error in errors for x in range(2)], [])
    assert [len(cause.trials) for cause in found] == [2] * 8
    assert [cause.detail for cause in found[1:6]] == ["tl.static_assert(MODE != 4)", "", "", "bad layout", "no memory"]


def test_a_sign_or_a_temporary_files_name_makes_no_other_cause():
    errors = ["ptxas /tmp/tmpab12_xyz.ptx: it is -3", "ptxas /tmp/tmp0q9w8e7r.ptx: it is 4"]
    (cause,) = causes([Trial({}, "compile_error", error=error) for error in errors], [])
    assert cause.summary == "ptxas /tmp/tmp….ptx: it is [-3 to 4]"


OVERLAPPING = result_of(
    Trial({"x": 0}, "rejected", finished_s=0.0),
    timed(1, 20, compile_s=3.0, finished_s=3.5),
    timed(2, 10, compile_s=1.5, finished_s=2.0),
    Trial({"x": 3}, "launch_error", compile_s=2.5, finished_s=3.0),
    Trial({"x": 4}, "timeout", finished_s=4.0),
    elapsed_s=4.5,
)


def test_the_clocks_spans_add_up_and_compiles_are_kept_apart():
    spent = spending(Run(OVERLAPPING))
    assert [span_s for _, span_s in spent.clock] == [2.0, 2.0, 0.5]
    assert (spent.compiles, spent.unrecorded) == ([("Timed", 2, 4.5), ("Failed", 1, 2.5)], 1)
    assert "The winner came after 2 s." in words(OVERLAPPING)


@pytest.mark.parametrize("change", [{"reused": 2}, {"elapsed_s": 1.0}, {"provider": "replay"}])
def test_the_clock_of_a_resumed_or_replayed_search_is_not_divided(change):
    assert spending(Run(attrs.evolve(OVERLAPPING, **change))).clock == []


def test_without_arrival_times_progress_goes_by_the_order_tried():
    said = words(result_of(timed(1, 20), timed(2, 10.1), timed(3, 10)))
    assert "The winner came at trial 3 of 3. The first config within 2% of it came at trial 2." in said


def test_drift_is_judged_on_each_device_by_itself():
    times = {"cuda:0": [10, 10, None, 11], "cuda:1": [20, 20]}
    runs = tuple(BaselineRun(device, each) for device in times for each in times[device])
    said = words(result_of(timed(1, 10), baseline_runs=runs))
    assert "1 of 5 measurements of the baseline lay over 3% from their median (+0.0% to +10.0%). 1 more failed." in said


def test_numbers_at_the_limits_of_a_float_make_a_page():
    odd = [math.nan, math.inf, -math.inf, 0.0, -1.0, 5e-324, 1.7e308]
    trials = [
        Trial({"a": value, "b": 10**400}, "ok", time_us, samples_us=odd * 3, compile_s=value, metrics={"m": value})
        for value in odd
        for time_us in (1.7e308, 5e-324)
    ]
    trials += [Trial({"b": value}, "duplicate", value) for value in odd]
    runs = tuple(BaselineRun("", value) for value in odd)
    said = words(*(result_of(*trials, objective=each, baseline_runs=runs, peer_us=1e308) for each in (None, "m")))
    assert said.count("The winner, to paste") == 2


def test_configs_that_share_no_names_do_not_make_a_column_each():
    page = Page(0).html([Run(result_of(*(Trial({f"p{at}": 1}, "crash") for at in range(2000))))])
    assert max(head.count("<th ") for head in re.findall(r"(?s)<thead>.*?</thead>", page)) < 50
    assert "p1999=1" in page


def test_with_no_usable_config_the_causes_come_first():
    said = words(result_of(Trial({"x": 1}, "compile_error", error="no such name")))
    assert said.index("No usable config") < said.index("no such name") < said.index("Where the time went")


def test_a_time_that_rounds_up_to_the_next_unit_is_written_plainly():
    assert [wording.seconds(each) for each in (0.99996, 0.0123, 1284.0)] == ["1 s", "12.3 ms", "1280 s"]


def test_long_shapes_stay_apart_in_the_plots():
    shapes = [{"tokens_in_the_longest_batch": size} for size in (111, 222)]
    results = [result_of(timed(1, 10), shape=shape, default=Config(x=1)) for shape in shapes]
    page = Page(1).html([Run(result) for result in results])
    assert {"111", "222"} <= {*re.findall(r">([^<]*)</text>", page)}
