import json

import pytest

import tunefork
from support.scripted import Meter, tried, tune
from tunefork import Space, import_configs
from tunefork.cli._main import _group

SPACE = Space(x=range(1, 1000), y=[1, 2, 4])


def scan(n, x, y=None):
    return x


def bring(*configs, key=None, kernel="scan", **more):
    return import_configs([(key or {}, config) for config in configs], origin="test", kernel=kernel, **more)


def first(space=SPACE, n=64, **settings):
    settings = {"strategy": "exhaustive", "max_trials": 1, "retune": True, **settings}
    return dict(tune(space, fn=scan, args=(n,), **settings).trials[0].config)


@pytest.mark.parametrize("strategy", ["model", "random", "local", "evolution"])
def test_every_strategy_measures_imported_configs_after_the_default(strategy):
    bring({"x": 700, "y": 4}, {"x": 800, "y": 2})
    assert tunefork.stored() == []
    meter = Meter()
    result = tune(SPACE, fn=scan, args=(1,), provider=meter, default={"x": 5, "y": 1}, strategy=strategy, max_trials=6)
    assert meter.measured[:3] == tried(result)[:3] == [5, 700, 800]
    assert (result.reused, len(result.trials)) == (0, 6)
    assert "starts from 2 imported configs" in result.notes[0]


def test_the_nearest_key_comes_first_named_or_not():
    import_configs([({"n": 16}, {"x": 16}), ({"n": 1024}, {"x": 900})], origin="named", kernel="scan")
    import_configs([([128], {"x": 128})], origin="listed", kernel="scan")
    assert [first(n=n)["x"] for n in (20, 100, 5000)] == [16, 128, 900]


@pytest.mark.parametrize(
    ("space", "foreign", "expected"),
    [
        (SPACE, {"x": 7, "other": 1}, {"x": 7, "y": 1}),
        (SPACE, {"X": 7, "Y": 2}, {"x": 7, "y": 2}),
        (SPACE, {"x": 10**30, "y": 16}, {"x": 999, "y": 4}),
        (SPACE.where(lambda x, y: x * y > 20), {"x": 7}, {"x": 7, "y": 4}),
        ([{"x": 1, "y": 1}, {"x": 2, "y": 1}, {"x": 3, "y": 2}], {"y": 2}, {"x": 3, "y": 2}),
        (Space(x=[1], y=[(1, 2), (3, 4)]), {"y": "(3, 4)"}, {"x": 1, "y": (3, 4)}),
        (Space(x=[1, 2], y=["a"]), {"x": 2, "y": "b"}, {"x": 1, "y": "a"}),
        (SPACE.where(lambda x: x != 7), {"x": 7}, {"x": 1, "y": 1}),
    ],
)
def test_a_config_is_fitted_into_the_space_or_dropped(space, foreign, expected):
    bring(foreign)
    assert first(space) == expected


@pytest.mark.parametrize(
    ("kernel", "key", "config", "x"),
    [
        (None, {"n": 8}, {"x": 7, "y": 1, "z": 1}, 7),
        (None, {"experts": 8}, {"x": 7, "y": 1}, 1),
        (None, {}, {"x": 7, "z": 1}, 1),
        ("norm", {}, {"x": 7, "y": 1}, 1),
    ],
)
def test_a_file_that_names_no_kernel_goes_by_sizes_and_tunables(kernel, key, config, x):
    bring(config, key=key, kernel=kernel)
    assert first()["x"] == x


def test_frozen_mode_guesses_only_what_is_for_this_kernel_and_device_and_after_all_that_is_known():
    def guess(**settings):
        return tunefork.autotune(Space(x=[1, 2, 3, 4]), ["n"], **{"mode": "frozen", **settings})(scan)(64)

    bring({"x": 2}, kernel=None)
    bring({"x": 2}, device="NVIDIA B200")
    assert guess() == 1
    bring({"x": 3})
    assert (guess(), guess(default={"x": 4})) == (3, 4)
    guess(mode="tune", provider=Meter(lambda x: {3: "wrong"}.get(x, 1 / x)))
    assert guess() == 4
    assert tunefork.autotune(Space(x=[2, 3]), ["n"], mode="frozen")(scan)(64) == 2


def test_show_lists_explains_and_prunes_imports(store, capsys):
    def show(*arguments):
        _group.main(["show", *arguments], standalone_mode=False)
        return capsys.readouterr().out

    first()
    assert [bring(*({"x": x} for x in range(9)), key={"n": 5}) for _ in range(2)] == [4, 4]
    bring({"x": 1}, kernel=None)
    assert "1 record and 2 imports" in show()
    (own,) = json.loads(show("scan", "--json"))["imports"]
    assert "x=3" in show(own["id"])
    assert "pruned 0 records from" in show("--prune", "--older-than", "1d")
    assert "pruned 0 records and 1 import" in show("--prune", "any-kernel")
    assert "pruned 0 records and 1 import" in show("--prune", "--imported")
    assert "1 record in" in show()


@pytest.mark.parametrize("text", ['{"version": 2}', '{"version": 1, "entries": [1]}'])
def test_an_import_that_cannot_be_read_is_passed_over(store, caplog, text):
    bring({"x": 7})
    (path,) = store.rglob("*.json")
    path.write_text(text)
    assert (first()["x"], path.read_text()) == (1, text)
    assert "ignored" in caplog.text
