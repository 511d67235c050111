import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.scripted import Meter, tune
from tunefork import Interrupted

SPACE = [{"x": 2}, {"x": 1}]


def measured(**options):
    meter = Meter()
    assert tune(SPACE, provider=meter, **options).best.config == {"x": 1}
    return meter.measured


@pytest.fixture
def record(store):
    measured()
    (path,) = store.rglob("*-*.json")
    return path


@pytest.mark.parametrize(
    "content",
    [b"", b'{"version": 1, "key', b"\xff\x00\x80", b"[]", b'{"version": 1}', b"[" * 200_000, b"<<<<<<< HEAD"],
    ids=lambda content: repr(content[:20]),
)
def test_a_damaged_record_is_a_warning_and_is_set_aside_whole(record, content, caplog):
    record.write_bytes(content)
    assert measured() == [2, 1]
    assert [message.startswith(f"{record} is damaged") for message in caplog.messages] == [True]
    assert [path.read_bytes() for path in record.parent.glob("*.damaged-*")] == [content]
    assert measured() == []


def test_files_of_a_newer_format_are_left_as_they_are(record, store, caplog):
    newer = {path: json.dumps({**json.loads(path.read_text()), "version": 2}) for path in store.rglob("*.json")}
    for path, text in newer.items():
        path.write_text(text)
    assert measured() == measured(retune=True) == [2, 1]
    assert "from a newer tunefork" in caplog.text
    assert {path: path.read_text() for path in store.rglob("*.json*")} == newer


def test_fields_that_a_later_release_adds_are_passed_over(record):
    data = json.loads(record.read_text())
    for part in (data, data["key"], data["result"], data["result"]["device"], *data["trials"]):
        part["later"] = [1]
    record.write_text(json.dumps(data))
    assert measured() == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_store_saved_on_windows_reads_the_same(record, store, encoding):
    for path in store.rglob("*.json"):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert measured() == []


def test_a_record_that_is_no_plain_file_or_is_huge_is_refused_unread(record, caplog):
    os.truncate(record, 1 << 40)
    assert measured() == [2, 1]
    assert record.stat().st_size == 1 << 40
    record.unlink()
    os.mkfifo(record)
    assert measured() == [2, 1]
    assert "larger than 64 MiB" in caplog.text
    assert "not a plain file" in caplog.text


def test_a_log_that_was_cut_short_gives_its_whole_lines(store, caplog):
    def cost(x):
        if x == 9:
            raise KeyboardInterrupt
        return x

    space = [{"x": x} for x in range(1, 10)]
    with pytest.raises(Interrupted):
        tune(space, provider=Meter(cost))
    (log,) = store.rglob("*.jsonl")
    log.write_bytes(log.read_bytes()[:-20])
    tune(space, provider=(meter := Meter()))
    assert (meter.measured, caplog.messages) == ([1, 2, 3, 8, 9], [])


def test_a_store_that_cannot_be_made_costs_one_warning(tmp_path, caplog):
    (tmp_path / "file").write_text("mine")
    assert measured(store=tmp_path / "file" / "store") == [2, 1]
    assert len(caplog.messages) == 1
    assert "cannot be written" in caplog.text


CHILD = """
import os, signal, sys
from support.scripted import Meter, tune
for n in (0, 1):
    meter = Meter()
    tune([{"x": 2}, {"x": 1}], args=(n,), provider=meter)
    print(len(meter.measured))
    if len(sys.argv) < 2:
        break
    if sys.argv[1] == "nobody" and os.getuid() == 0:
        os.seteuid(65534)
"""


def child(*arguments, **options):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", CHILD, *arguments], env=environment, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split(), done.stderr


def test_a_read_only_store_still_answers(store):
    child()
    for path in (*store.rglob("*"), store):
        path.chmod(0o555)
    counts, warnings = child("nobody")
    assert counts == ["0", "2"]
    assert "cannot be written, so results are not kept: Permission denied" in warnings


def test_a_full_disk_loses_nothing_that_was_stored(store):
    child()
    counts, warnings = child("more", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)))
    assert counts == ["0", "2"]
    assert warnings.count("cannot be written") == 1
    assert not list(store.rglob("*.tmp"))
    assert child() == (["0"], "")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["x", "object"]), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data(), value=JSON)
def test_no_value_in_any_field_raises(record, data, value):
    whole = record.read_text()
    content = json.loads(whole)
    part = data.draw(st.sampled_from([content, content["key"], content["result"], *content["trials"]]))
    part[data.draw(st.sampled_from(sorted(part)))] = value
    record.write_text(json.dumps(content))
    result = tune(SPACE, provider=Meter(), handlers="table")
    record.write_text(whole)
    assert result.best.config in SPACE
    json.dumps(result.to_dict(), allow_nan=False)
