from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Literal

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunefork import UsageError
from tunefork._run.settings import read_check, read_shape
from tunefork._spelling import duration_s, parse_pairs, select


@attrs.frozen
class Options:
    count: int = attrs.field(default=1, validator=attrs.validators.ge(0))
    share: float | None = 0.5
    on: bool = False
    text: str = ""
    mode: Literal["cold", "warm"] = "cold"
    path: Path | None = None
    untyped: Undefined = None  # noqa: F821


def pick(spelling):
    return select(spelling, {"it": Options}, "thing")


def test_options_take_their_fields_types():
    assert pick("it") == pick("it:") == Options()
    assert pick("it: count=3, share=none,on=Yes,text=007,mode=warm,path=a/b,untyped=2.5,") == Options(
        3, None, True, "007", "warm", Path("a/b"), 2.5
    )


def test_one_spelling_nests_inside_another():
    assert pick("it:text=cuda:workers=2").text == "cuda:workers=2"
    assert pick("it:text='cuda:workers=2,cut=off',count=2") == Options(2, text="cuda:workers=2,cut=off")


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ("other", "unknown thing 'other': choose from it"),
        ("it:cuont=1", "no option 'cuont': its options are count, share, on, text, mode, path, untyped"),
        ("it:count=1.5", "count must be a whole number, not '1.5'"),
        ("it:count=true", "count must be a whole number"),
        ("it:count=-1", "thing it: 'count' must be >= 0"),
        ("it:share=nan", "share must be a number"),
        ("it:on=maybe", "on must be true or false"),
        ("it:count", "expected key=value at 'count'"),
        ("it:out.csv", "an option has a name, as in it:KEY=out.csv"),
        ("it:text=a,b", "at 'b'; quote a value that holds a comma"),
        ("it:count=1,count=2", "count is given twice"),
    ],
)
def test_a_bad_spelling_names_the_cause(spelling, message):
    with pytest.raises(UsageError, match=message):
        pick(spelling)


@given(st.dictionaries(st.from_regex(r"[a-z_]{1,6}", fullmatch=True), st.text().filter(lambda text: '"' not in text)))
def test_quoted_values_come_through_unchanged(pairs):
    assert parse_pairs(",".join(f'{key}="{value}"' for key, value in pairs.items())) == pairs


@given(st.text(alphabet="MN=,:.-+e1 0'\"smrtol"))
def test_any_text_is_read_or_refused_cleanly(text):
    with contextlib.suppress(UsageError):
        assert all(type(size) is int and size >= 1 for size in read_shape(text).values())
    with contextlib.suppress(UsageError):
        assert duration_s("budget", text) > 0
    with contextlib.suppress(UsageError):
        assert isinstance(read_check(text), bool | dict)


@pytest.mark.parametrize(("text", "seconds"), [(10, 10), ("10", 10), ("500ms", 0.5), ("1.5 s", 1.5), ("2m", 120)])
def test_durations_take_units(text, seconds):
    assert duration_s("budget", text) == seconds
