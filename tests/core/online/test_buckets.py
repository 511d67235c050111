import pytest
from hypothesis import given
from hypothesis import strategies as st

import tunefork
from support.scripted import Meter
from tunefork import Space, UsageError
from tunefork._online.buckets import Buckets

LISTS = st.lists(st.integers(1, 300), min_size=1, max_size=8)


def rounded(rule, **key):
    return Buckets.read(rule, "bucket").apply(key)


@given(LISTS, st.integers(1, 1000))
def test_a_size_goes_to_the_next_in_the_list_and_past_the_last_to_a_power_of_two(sizes, size):
    larger = [each for each in sizes if each >= size] or [1 << bit for bit in range(11) if 1 << bit >= size]
    assert rounded({"B": sizes}, B=size, N=size) == {"B": min(larger), "N": size}


@given(LISTS, st.integers(0, 1000))
def test_every_spelling_of_a_list_means_the_same(sizes, size):
    text = ",".join(map(str, sizes))
    spellings = [sizes, tuple(sizes), text, str(sizes), f"B={text}", f"T=anchor:max=8; B = {text};", {"B": text}]
    assert len({rounded(each, B=size)["B"] for each in spellings}) == 1


def test_an_empty_batch_keeps_a_key_of_its_own():
    assert rounded("4,8", B=0) == {"B": 0}


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"B": []}, "is empty"),
        ([0, 4], "at least 1, not 0"),
        ("B=1,2.5", "not 2.5"),
        ("1,024", "write 1024"),
        ("B=1,2,T=4", "put a semicolon"),
        ("B=1;B=2", "given twice"),
        ("B=1;pow2", "expected NAME=RULE"),
        ({"B": iter([1])}, "as a list"),
    ],
)
def test_bad_lists_are_refused(rule, message):
    with pytest.raises(UsageError, match=f"^bucket: .*{message}"):
        Buckets.read(rule, "bucket")


@given(st.text("B=,;12 0[]-.pow", max_size=10))
def test_no_spelling_raises_anything_else(text):
    try:
        assert rounded(text, B=3)["B"] >= 3
    except UsageError:
        return


def test_calls_up_to_a_capture_size_share_one_search(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text("[tool.tunefork]\nbucket = {B = [1, 2, 4, 8, 24]}")
    monkeypatch.chdir(tmp_path)
    tuned = tunefork.autotune(Space(x=[1, 2]), ["B"], provider=Meter())(lambda B, x: x)
    for size in (3, 4, 9, 24, 25):
        tuned(size)
    assert [each.key["B"] for each in tunefork.stored()] == [4, 24, 32]
