import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tunefork
from support.scripted import Meter
from tunefork import Space, UsageError, merge_store, stored, write_pins
from tunefork.cli._main import _group

SPACE = Space(x=[1, 2, 4, 8])


def scan(n, x):
    return x


def tuned(n, best, wrong=None, **settings):
    meter = Meter(lambda x: "wrong" if x == wrong else 1 + abs(x - best))
    return tunefork.autotune(SPACE, ["n"], provider=meter, **settings)(scan)(n), meter.measured


def frozen(store, *sizes, space=SPACE):
    function = tunefork.autotune(space, ["n"], mode="frozen", store=store)(scan)
    return [function(n) for n in sizes]


@pytest.fixture
def pins(tmp_path):
    tuned(16, 2)
    tuned(1024, 8)
    write_pins(tmp_path / "pins.json", stored())
    return tmp_path / "pins.json"


def test_frozen_mode_chooses_from_a_pin_file_as_from_its_store(pins, store, caplog):
    assert frozen(pins, 16, 1024, 20, 9000) == frozen(store, 16, 1024, 20, 9000) == [2, 8, 2, 8]
    assert caplog.text == ""
    assert len([line for line in pins.read_text().splitlines() if '"config"' in line]) == 2


def test_a_config_that_was_wrong_at_a_shape_is_not_guessed_for_it(pins):
    tuned(512, 4, wrong=8)
    write_pins(pins, stored())
    assert frozen(pins, 512, space=Space(x=[1, 2, 8])) == [2]


def test_tune_mode_trusts_a_pin_and_keeps_nothing_new(pins, caplog):
    before = pins.read_text()
    assert tuned(16, 4, store=pins, max_trials=99) == (2, [])
    assert tuned(64, 4, store=pins)[0] == 4
    assert (pins.read_text(), list(pins.parent.iterdir())) == (before, [pins])
    assert "is a pin file, so nothing new is kept" in caplog.text


def test_a_missing_pin_file_is_named_and_does_not_become_a_folder(tmp_path):
    with pytest.raises(tunefork.UsageError, match=r"none\.json does not exist"):
        frozen(tmp_path / "none.json", 16)
    tuned(16, 2, store=tmp_path / "none.json")
    assert not list(tmp_path.iterdir())


def test_an_export_changes_only_its_own_lines(pins):
    before = pins.read_text().splitlines()
    tuned(16, 4, retune=True)
    write_pins(pins, stored()[-1:])
    assert sum(old != new for old, new in zip(before, pins.read_text().splitlines(), strict=True)) == 1
    assert frozen(pins, 16, 1024) == [4, 8]
    write_pins(pins, stored()[-1:], replace=True)
    assert frozen(pins, 1024) == [4]


def test_a_pin_file_comes_back_through_a_store_unchanged(pins, tmp_path):
    other, again = tmp_path / "other", tmp_path / "again.json"
    assert merge_store(pins, store=other) == {"added": 2, "replaced": 0, "kept": 0}
    write_pins(again, stored(store=other))
    assert again.read_text() == pins.read_text()
    assert tuned(16, 4, store=other) == (2, [])


def test_of_two_records_of_a_search_the_newer_or_fuller_stays(pins, store, tmp_path):
    other = tmp_path / "other"
    assert merge_store(pins) == {"added": 0, "replaced": 0, "kept": 2}
    merge_store(pins, store=other)
    tuned(16, 4, store=other, retune=True)
    assert merge_store(store, store=other) == {"added": 0, "replaced": 1, "kept": 1}
    assert [(each.result.best.config["x"], len(each.result.trials)) for each in stored(store=other)] == [(8, 4), (4, 4)]


def test_a_merge_brings_recorded_calls_and_imports(store, tmp_path):
    tuned(16, 2, mode="record")
    tunefork.import_configs([({}, {"x": 4})], origin="test")
    assert [merge_store(store, store=tmp_path)["added"] for _ in range(2)] == [2, 0]
    assert len(list(tmp_path.glob("*/*/*/call.json"))) == 1


def test_a_file_of_a_newer_format_is_never_merged_over(pins, store):
    record = min(store.rglob("*-*.json"))
    record.write_text('{"version": 2}')
    with pytest.raises(tunefork.TuneforkError, match="cannot write"):
        merge_store(pins)
    assert record.read_text() == '{"version": 2}'


def test_a_pin_file_is_shown_but_takes_no_changes(pins, store, capsys):
    _group.main(["show", "--store", str(pins)], standalone_mode=False)
    assert "2 records in" in capsys.readouterr().out
    with pytest.raises(UsageError, match="is a pin file"):
        _group.main(["show", "--store", str(pins), "--prune", "--all"], standalone_mode=False)
    with pytest.raises(UsageError, match="is a pin file"):
        merge_store(store, store=pins)


@pytest.mark.parametrize("text", ['{"version": 2, "pins": []}', "[" * 99_999, "", '{"version": 1}'], ids=len)
def test_a_bad_pin_file_is_refused_and_is_not_overwritten(pins, text):
    pins.write_text(text)
    with pytest.raises(UsageError, match=r"the pin file .* cannot be used"):
        frozen(pins, 1024)
    with pytest.raises(UsageError, match="left as it is"):
        write_pins(pins, stored())
    assert pins.read_text() == text


VALUES = st.sampled_from([None, True, -1, 1e308, "", "../x", [], [1], [{}], {}, {"x": [1]}, {"object": 1}, {"x": 3}])


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data(), value=VALUES)
def test_any_value_in_any_field_of_a_pin_is_read_or_refused(pins, data, value):
    content = json.loads(pins.read_text())
    group = content["pins"][0]
    part = data.draw(st.sampled_from([content, group, group["hardware"], *group["winners"]]))
    part[data.draw(st.sampled_from([*sorted(part), "wrong", "objective", "metrics"]))] = value
    (changed := pins.with_name("changed.json")).write_text(json.dumps(content))
    try:
        (chosen,) = frozen(changed, 16)
    except UsageError as error:
        chosen = str(error)
    if isinstance(chosen, str):
        assert "changed.json cannot be used" in chosen
    else:
        assert chosen in SPACE.tunables["x"]
        write_pins(pins.with_name("again.json"), stored(store=changed), replace=True)
