import gzip
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import tunefork
from tunefork import Config
from tunefork.kit import decode_text, read_recording, read_text

WINDOWS = bytes(range(32, 256)).decode("cp1252", errors="ignore")
TEXT = st.text().filter(lambda text: not text.startswith("\ufeff"))


@given(TEXT, st.sampled_from([1, 300]))
@example("a,±,°\n", 3000)
@example("# 形状 размер\nM=1", 1)
@example("# coding: latin-1 é", 1)
@example("+/v8 is the mark of UTF-7", 1)
def test_valid_utf8_is_never_read_as_anything_else(text, times):
    assert decode_text((text * times).encode()) == text * times


@given(TEXT.filter(lambda text: "\0" not in text), st.sampled_from(["8", "16-le", "16-be", "32-le", "32-be"]))
def test_a_byte_order_mark_names_the_encoding_and_is_dropped(text, form):
    assert decode_text(f"\ufeff{text}".encode(f"utf-{form}")) == text


@given(st.text(WINDOWS))
def test_what_is_not_utf8_is_windows_1252(text):
    assert decode_text(f"Größe {text}".encode("cp1252")) == f"Größe {text}"


@given(st.sampled_from([b"", b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"]), st.binary())
def test_any_bytes_have_a_reading(mark, content):
    assert decode_text(mark + content + b"\x81") not in ("", "None")


@given(
    word=st.text("aßéñÖµ€…", max_size=8),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    pack=st.sampled_from([bytes, gzip.compress]),
)
def test_a_recording_reads_the_same_however_it_was_saved(tmp_path_factory, word, encoding, line_end, pack):
    folder, value = tmp_path_factory.mktemp("saved"), f"é_{word}"
    cache = {"tune_params_keys": ["mode"], "cache": {"1": {"mode": value, "time": 0.5}}}
    texts = {
        "a.csv": f"mode,status,time_us\n{value},ok,500\n",
        "a.json": json.dumps(cache, indent=1, ensure_ascii=False),
    }
    for name, text in texts.items():
        (folder / name).write_bytes(pack(text.replace("\n", line_end).encode(encoding)))
        trials = read_recording(folder / name).trials({})
        assert {config: trial.time_us for config, trial in trials.items()} == {Config({"mode": value}): 500}


def test_a_store_that_an_editor_has_saved_with_plain_utf8_keeps_its_text(tmp_path):
    (tmp_path / "a.csv").write_text("mode,status,time_us\n±°形,ok,1\n", encoding="utf-8")
    tunefork.tune(str(tmp_path / "a.csv"), store=tmp_path / "store")
    (record,) = tunefork.stored(store=tmp_path / "store")
    record.path.write_bytes(json.dumps(json.loads(record.path.read_bytes()), ensure_ascii=False).encode())
    assert tunefork.stored(store=tmp_path / "store")[0].result.best.config == {"mode": "±°形"}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_limit_is_on_the_unpacked_size(tmp_path, pack):
    (tmp_path / "file").write_bytes(pack(b"x" * 100))
    assert read_text(tmp_path / "file", 100) == "x" * 100
    with pytest.raises(ValueError, match="larger than the limit"):
        read_text(tmp_path / "file", 99)
