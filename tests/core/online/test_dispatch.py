"""A sweep's dispatch rule, as self-tuning functions, pin files, bundles and the Python export follow it."""

import json
import math
import re
import runpy
import sys

import attrs
import pytest
import torch
import triton
import triton.language as tl
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tunefork
from support.command import tunefork as command
from tunefork import Heuristic, Kernel, Provider, Space, Trial, UsageError
from tunefork._store.bundles import Bundle, write_bundle
from tunefork.cli._main import _group

SPACE = Space(tile=[1, 4, 16, 64])


@attrs.frozen
class Fit(Provider):
    """A tile is best at a sixteenth of M. `wrong` has pairs of M and a tile."""

    wrong: tuple = ()

    def run(self, problem, feed):
        size = problem.shape.get("M") or len(problem.args[0])
        for config in feed:
            time_us = 10 + abs(math.log2(16 * config["tile"] / size))
            yield Trial(config, "wrong") if (size, config["tile"]) in self.wrong else Trial(config, "ok", time_us)


def scan(x, causal=False, *, tile):
    return tile


def make_args(shape, dtype, place):
    return (torch.zeros(shape["M"], shape["N"]),)


KERNEL = Kernel(fn=scan, name="another name", space=SPACE, make_args=make_args, shape={"M": 1, "N": 8})


def sweep(shapes="M=16,64,256,1024", kernel=KERNEL, cover=4, **more):
    return tunefork.sweep(kernel, shapes, cover=cover, **{"provider": Fit(), **more})


def frozen(*sizes, fn=scan, space=SPACE, **more):
    """The tile at each size. With no rule it is the first of the space."""
    tuned = tunefork.autotune(space, **{"mode": "frozen", "heuristics": [], **more})(fn)
    return [tuned(torch.zeros(size, 8)) for size in sizes]


def run(*arguments):
    return CliRunner().invoke(_group, list(map(str, arguments)), catch_exceptions=False).stdout


def exported(path):
    run("export", "python", "-o", path / "configs.py")
    return runpy.run_path(str(path / "configs.py"))["lookup"]


def test_frozen_mode_rounds_sizes_up_to_the_next_that_was_swept():
    assert frozen(17, 5000) == [1, 1]
    sweep()
    assert frozen(1, 16, 17, 64, 65, 257, 1024, 5000) == [1, 1, 4, 4, 16, 64, 64, 64]


def test_a_sweep_whose_vote_is_tied_stores_no_rule(caplog):
    class Tied(Fit):
        def run(self, problem, feed):
            yield from super().run(problem, feed)
            yield tunefork.Findings(left_out=("return",), tied=("return",))

    sweep(provider=Tied())
    assert frozen(17, 1024) == [1, 1]
    assert "no rule is stored, as the configs disagree on return" in caplog.text


def test_a_keys_own_winner_comes_first_and_tune_mode_still_tunes():
    sweep(cover=1)
    assert frozen(16, 1024) in ([4, 4], [16, 16])
    assert frozen(1000, mode="tune", provider=Fit()) == frozen(1000) == [64]
    assert frozen(999) != [64]


def test_a_later_sweep_replaces_the_rule_and_one_of_other_fixed_sizes_adds_its_own(store):
    sweep(), sweep("M=16,64"), sweep("M=256,1024,N=4")
    assert (frozen(1024), len(list(store.glob("scan/rules/*.json")))) == ([4], 2)


def test_a_rule_from_a_sweep_of_other_configs_is_passed_over_with_a_warning(caplog):
    sweep()
    assert (frozen(500, space=Space(tile=[2, 64])), caplog.text) == ([64], "")
    assert frozen(500, space=Space(tile=[2, 8])) == [2]
    assert "the dispatch rule of scan is passed over: it picks tile=64" in caplog.text


def test_the_summary_counts_a_choice_within_the_rules_range_as_stored(monkeypatch):
    sweep()
    entries = []
    monkeypatch.setattr("tunefork._online.run_session._append", entries.append)
    frozen(500, 5000)
    assert [entry["origin"] for entry in entries] == ["stored", "nearest"]


def test_it_is_only_for_calls_like_the_sweeps():
    sweep()
    tuned = tunefork.autotune(SPACE, mode="frozen", heuristics=[])(scan)
    calls = [(torch.zeros(500, 9),), (torch.zeros(500, 8).half(),), (torch.zeros(500, 8), True), (torch.zeros(500),)]
    assert [tuned(*args) for args in calls] == [1] * 4


def test_it_dies_with_the_source_and_on_another_device():
    sweep()

    def changed(x, causal=False, *, tile):
        return tile + 0

    changed.__name__ = "scan"
    assert frozen(500, fn=changed) == [1]

    class Elsewhere(Provider):
        run = Fit.run

        def find_device(self, place):
            return tunefork.Device("cpu", "another model")

    assert (frozen(500, provider=Elsewhere()), frozen(500)) == ([1], [64])


def test_it_dies_with_a_file_that_the_function_depends_on(tmp_path):
    (source := tmp_path / "k.cu").write_text("one")
    sweep(depends=[source])
    assert frozen(500, depends=[source]) == [64]
    source.write_text("another")
    assert frozen(500, depends=[source]) == [1]


def test_a_space_that_sees_the_call_holds_on_both_sides():
    def whole(n, tile):
        return tile

    space = SPACE.where(lambda tile, n: n % tile == 0)
    sweep("M=64,256", Kernel(fn=whole, space=space, make_args=lambda shape, *_: (shape["M"],), shape={"M": 1}))
    assert list(map(tunefork.autotune(space, mode="frozen")(whole), (128, 132))) == [16, 4]


def test_a_config_that_the_space_or_the_pruner_refuses_gives_way_to_the_next():
    sweep()
    prune = {"early_config_prune": lambda configs, named: [each for each in configs if each["tile"] != 64]}
    assert frozen(500, space=Space(tile=[1, 4, 16])) == frozen(500, prune_configs_by=prune) == [16]


def test_what_was_wrong_at_a_neighbour_is_not_used_between_and_ends_the_rule_at_its_last_size(tmp_path):
    sweep(provider=Fit(wrong=((64, 16),)))
    assert frozen(64, 65, 255, 256, 1024, 1025) == [4, 4, 4, 16, 64, 1]
    lookup = exported(tmp_path)
    assert [lookup("another name", M=size).kwargs["tile"] for size in (64, 65, 255, 256)] == [4, 4, 4, 16]
    # Nor do later guesses come up with it.
    assert frozen(100, space=Space(tile=[16, 2])) == [2]


def test_where_one_key_serves_many_sizes_a_config_must_have_worked_at_all():
    sweep(provider=Fit(wrong=((16, 64),)))
    assert (frozen(1024), frozen(1024, bucket="pow2")) == ([64], [16])
    # This key also serves sizes past the rule's end.
    assert frozen(1024, key=[]) == [1]


def test_all_calls_in_a_bucket_get_one_config_whichever_comes_first():
    sweep()
    assert frozen(17, 200, bucket={"x": [8, 256]}) == [16, 16]


def test_what_the_functions_own_search_found_wrong_nearby_is_not_used():
    sweep()
    frozen(600, mode="tune", provider=Fit(wrong=((600, 64),)))
    assert frozen(500) == [16]


def test_with_a_reference_its_config_is_checked_before_it_runs():
    def divided(x, *, tile):
        return x[: len(x) // tile * tile].add(1).sum()

    sweep(kernel=attrs.evolve(KERNEL, fn=divided))
    assert frozen(512, 500, fn=divided) == [512 * 8, 448 * 8]
    checked = {"reference": lambda x: x.add(1).sum(), "provider": "cpu:isolate=false"}
    assert frozen(500, fn=divided, **checked) == [500 * 8]


def test_within_its_range_it_is_no_miss():
    sweep()
    assert frozen(17, 1024, on_miss="error") == [4, 64]
    for size, space, why in ((1025, SPACE, "rule ends below"), (17, Space(tile=[2, 3]), "has no result")):
        with pytest.raises(tunefork.Miss, match=why):
            frozen(size, space=space, on_miss="error")


def test_a_size_may_show_as_a_multiple_and_one_that_does_not_show_is_named(caplog):
    sweep(kernel=attrs.evolve(KERNEL, make_args=lambda shape, *_: (torch.zeros(3 * shape["M"], 8),)))
    assert frozen(48, 49) == [1, 4]
    sweep(kernel=attrs.evolve(KERNEL, make_args=lambda shape, *_: (torch.zeros(3 + shape["M"], 8),)))
    assert "no argument of another name shows the size M" in caplog.text


def test_estimates_say_where_between_two_shapes_a_config_falls_behind():
    class Waves(Heuristic):
        def estimate(self, problem, config):
            return 1 + (problem.shape["M"] > 160) * (config["tile"] == 4)

    class Staircase(Provider):
        def run(self, problem, feed):
            times_us = {4: 10, 16: 15} if problem.shape["M"] == 64 else {4: 20, 16: 15}
            yield from (Trial(config, "ok", times_us.get(config["tile"], 99)) for config in feed)

    cover = sweep("M=64,256", provider=Staircase(), heuristics=[Waves()]).cover
    assert [(sizes["M"], config["tile"]) for sizes, config in cover.rule] == [(64, 4), (160, 4), (256, 16)]
    assert frozen(160, 161) == [4, 16]


@pytest.fixture
def pins(tmp_path):
    sweep("M=16,64,256,1024,N=8,32")
    run("export", "pin", "-o", tmp_path / "pins.json")
    return tmp_path / "pins.json"


def test_pins_merges_and_the_python_export_carry_it(pins, tmp_path):
    sizes, before = (1, 17, 64, 65, 700, 5000), pins.read_text()
    tunefork.write_pins(pins, [])
    assert pins.read_text() == before
    assert tunefork.merge_store(pins, store=tmp_path / "other") == {"added": 9, "replaced": 0, "kept": 0}
    assert tunefork.merge_store(tmp_path / "other", store=tmp_path / "third")["added"] == 9
    lookup = exported(tmp_path)
    for store in (pins, tmp_path / "third"):
        assert frozen(*sizes, store=store) == [1, 4, 4, 16, 64, 64]
    assert [lookup("another name", M=size, N=20).kwargs["tile"] for size in sizes] == [1, 4, 4, 16, 64, 64]
    with pytest.raises(KeyError):
        lookup("another name", M=17, N=8, dtype="int8")


def test_in_the_export_a_size_with_a_search_of_its_own_keeps_its_winner(tmp_path):
    sweep()
    tunefork.tune(KERNEL, shape={"M": 20}, provider=Fit())
    assert [exported(tmp_path)("another name", M=size).kwargs["tile"] for size in (20, 21)] == [1, 4]


def test_text_in_an_exported_rule_stays_text(tmp_path):
    nasty = "'''\"\"\"\n]); raise SystemExit # \\"
    kernel = Kernel(fn=dict, name=nasty, space=[{"tile": 1, nasty: nasty}], shape={"M": 1, nasty: 1})
    sweep([{"M": 16}, {"M": 32, nasty: 2}], kernel=kernel)
    assert exported(tmp_path)(nasty, {nasty: 2}, M=20).kwargs == {"tile": 1, nasty: nasty}
    assert "_COVER[0]" in (tmp_path / "configs.py").read_text()


def test_show_lists_explains_and_prunes_it():
    sweep()
    (rule,) = json.loads(run("show", "--json"))["rules"]
    assert "M=16..1024" in run("show", "scan")
    assert re.search("up to M=64 +tile=4", run("show", rule["id"]))
    assert "0 records and 1 rule" in run("show", "scan", "--prune")
    assert frozen(500) == [1]


DAMAGE = st.sampled_from([None, -1, 0, 99, 1.5, "x", [], {}, [[]], {"M": "x"}, [{"sizes": {}, "configs": [0]}]])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_no_damage_to_a_stored_rule_raises(store, data):
    if not list(store.glob("scan/rules/*.json")):
        sweep()
    (path,) = store.glob("scan/rules/*.json")
    whole = path.read_text()
    rule = json.loads(whole)
    part = data.draw(st.sampled_from([rule, rule["entries"][2], rule["sizes"], rule["configs"][0]]))
    part[data.draw(st.sampled_from(sorted(part)))] = data.draw(DAMAGE)
    path.write_text(json.dumps(rule))
    try:
        assert frozen(200)[0] in SPACE.tunables["tile"]
    finally:
        path.write_text(whole)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"configs": [0', '"configs": [9', "names a config"), ('1, "kernel', '2, "kernel', "format 2")],
)
def test_a_damaged_or_newer_rule_is_an_error_in_a_pin_file(pins, old, new, message):
    pins.write_text(pins.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        frozen(16, store=pins)


def test_a_damaged_rule_in_a_store_is_a_miss(store, caplog):
    sweep()
    next(store.glob("scan/rules/*.json")).write_text("{")
    assert (frozen(500), "is damaged" in caplog.text) == ([1], True)


PROGRAM = """
import tunefork

def scan(n, tile):
    return 0

if __name__ == "__main__":
    tunefork.autotune(tunefork.Space(tile=[1, 4, 16, 64]))(scan)(3)
"""


def test_a_bundle_carries_it(tmp_path, monkeypatch):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    fn, bundle = runpy.run_path(str(program))["scan"], tmp_path / "app.bundle"
    sweep(kernel=Kernel(fn=fn, space=SPACE, make_args=lambda shape, *_: (shape["M"],), shape={"M": 1}))
    made = command("bundle", "-o", bundle, "--provider", "cpu:isolate=off", "--", sys.executable, program)
    assert made.returncode == 0, made.stderr
    run("bundle", "-o", merged := tmp_path / "merged.bundle", "--merge", bundle)
    # A bundle would serve this process's kernels for good.
    monkeypatch.setattr("tunefork_triton.internals.cache.binaries._BUNDLES", tunefork.kit.BundleConnection())
    monkeypatch.setenv("TUNEFORK_BUNDLE", str(merged))
    tuned = tunefork.autotune(SPACE, store=False, on_miss="error")(fn)
    tuned(17), tuned(700)
    assert [config["tile"] for config in tuned.cache.values()] == [4, 64]

    contents = Bundle(bundle).contents()
    write_bundle(bundle, attrs.evolve(contents, pins=contents.pins.replace('"configs": [0', '"configs": [9')))
    monkeypatch.setenv("TUNEFORK_BUNDLE", str(bundle))
    with pytest.raises(UsageError, match="names a config"):
        tunefork.autotune(SPACE, store=False, mode="frozen")(fn)(17)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_triton_kernel_follows_the_sweep_of_itself_or_of_its_autotuner(is_wrapped, monkeypatch):
    def fill(Out, n, tile: tl.constexpr):
        at = tl.program_id(0) * tile + tl.arange(0, tile)
        tl.store(Out + at, 1.0, at < n)

    def grid(meta):
        return (triton.cdiv(meta["n"], meta["tile"]),)

    monkeypatch.setenv("TRITON_INTERPRET", "1")
    tuned = tunefork.autotune(SPACE, ["n"], mode="frozen")(triton.jit(fill))
    arguments = {"make_args": lambda shape, *_: (torch.zeros(shape["M"]), shape["M"]), "shape": {"M": 1}}
    sweep(kernel=Kernel(fn=tuned if is_wrapped else triton.jit(fill), space=SPACE, grid=grid, **arguments))
    for size, tile in ((20, 4), (300, 64)):
        tuned[grid](out := torch.zeros(size), size)
        assert (tuned.best_config.kwargs, out.sum()) == ({"tile": tile}, size)
