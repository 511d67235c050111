import contextlib
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tunefork
from tunefork import Space, UsageError
from tunefork_providers.replay import table

CLEAN = """shape,BM,mode,status,time_us,compile_s,binary,regs,samples
"M=16,N=8",16,é,ok,9.5,0.25,123,40,9.5 9.75
"M=16,N=8",32,True,ok,7.25,0.5,123,48,7.25
"M=16,N=8",64,True,too_big,,12,,,
"M=32,N=8",16,é,ok,4.5,0.25,123,40,4.5
"""
SAVED = {
    "gzip": gzip.compress(CLEAN.encode()),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows code page": CLEAN.encode("cp1252"),
    "title and blank rows": ("My results\n\n" + CLEAN + ",,,,\n\n").encode(),
    "header in other case": CLEAN.replace("status,time_us", " Status , TIME_US").encode(),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(";N", ",N").replace(".", ",").encode(),
    "whole numbers with a point": CLEAN.replace(",32,", ",32.0,").encode(),
    "two files joined": (CLEAN + CLEAN).encode(),
}


@pytest.fixture
def replay(tmp_path):
    def run(content=CLEAN, **settings):
        (tmp_path / "space.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tunefork.tune(str(tmp_path / "space.csv"), **settings)

    return run


def test_a_recording_replays_its_first_shape_and_never_merges_rows(replay):
    result = replay()
    assert (result.provider, result.shape) == ("replay", {"M": 16, "N": 8})
    assert [(dict(t.config), t.status, t.time_us, t.compile_s) for t in result.trials] == [
        ({"BM": 16, "mode": "é"}, "ok", 9.5, 0.25),
        ({"BM": 32, "mode": True}, "ok", 7.25, 0.5),
        ({"BM": 64, "mode": True}, "launch_error", None, 12),
    ]
    assert (result.trials[0].samples_us, result.trials[0].metrics) == ((9.5, 9.75), {"regs": 40})


def test_a_shape_is_picked_by_the_sizes_that_differ(replay):
    assert [trial.time_us for trial in replay(shape="M=32").trials] == [4.5]
    with pytest.raises(UsageError, match="no shape M=64,N=8: it has M=16,N=8; M=32,N=8"):
        replay(shape="M=64")


def test_as_a_provider_for_any_function_it_rejects_configs_with_no_row(replay, tmp_path):
    replay()
    settings = {"shape": {"M": 32, "N": 8}, "provider": f"replay:path={tmp_path / 'space.csv'}"}
    result = tunefork.tune(dict, space=Space(BM=[8, 16], mode="é"), **settings)
    assert [trial.status for trial in result.trials] == ["rejected", "ok"]
    with pytest.raises(UsageError, match="does not record BN"):
        tunefork.tune(dict, space=Space(BN=[8]), **settings)


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(replay, form):
    assert repr(replay(SAVED[form]).trials) == repr(replay().trials)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "needs a header"),
        ("x,status,time_us\n", "a header but no rows"),
        ("status,time_us\nok,1\n", "no tunables"),
        ("x,x,status,time_us\n1,2,ok,1\n", "two columns named x"),
        ("x,status,time_us\n1,ok,fast\n", "line 2: time_us must be a plain number such as 1234.5, not 'fast'"),
        ("x,status,time_us\n1,okay,5\n", "line 2: the status 'okay' counts as a failure, but the row has a time"),
        ("x,status,time_us\n1,ok,nan\n", "line 2: time_us must be a plain number"),
        ("x,status,time_us\n1,ok,1,5\n", "line 2: 4 cells, but the header has 3"),
        ("x,status,time_us\n1,ok,1\n1,ok,2\n", "line 3: x=1 has an earlier row"),
        ("shape,x,status,time_us\n16x8,1,ok,1\n", "line 2: a shape is written as"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:40], "cannot read"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(replay, content, message):
    with pytest.raises(UsageError, match=message):
        replay(content)


def test_the_size_limit_counts_the_unpacked_text(replay, monkeypatch):
    monkeypatch.setattr(table, "MAX_BYTES", 1 << 20)
    with pytest.raises(UsageError, match="limit of 1 MiB"):
        replay(gzip.compress(bytes(2 << 20)))


@given(st.integers(0, len(CLEAN)), st.integers(0, 5), st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused_cleanly(tmp_path_factory, at, cut, junk):
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(CLEAN.encode()[:at] + junk + CLEAN.encode()[at + cut :])
    with contextlib.suppress(UsageError):
        read = table.read_table(path)
        assert all(read.trials(shape) for shape in read.shapes)
