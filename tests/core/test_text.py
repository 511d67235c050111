import io
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunefork.kit import columns, is_terminal, render_lines, table_lines

CELL = st.text("ab1[]/:\\. ", max_size=200).map(str.strip)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@given(st.lists(st.tuples(CELL, CELL, CELL), max_size=5), st.integers(0, 3))
def test_columns_pads_each_cell_and_never_wraps_or_cuts(rows, left):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    padded = [[f"{cell:{'<' if at < left else '>'}{widths[at]}}" for at, cell in enumerate(row)] for row in rows]
    assert columns(rows, left=left) == [("  " + "  ".join(cells)).rstrip() for cells in padded]


def test_wide_characters_line_up():
    assert columns([["形状", "1"], ["abcde", "2"]], left=1) == ["  形状   1", "  abcde  2"]


@pytest.mark.parametrize("stream", [io.StringIO(), Terminal()])
def test_users_text_is_never_markup_and_only_a_terminal_gets_bold(stream, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    text = render_lines(table_lines([["[/red] :smile:"], ["[bold]\x1b[2J\n"]], left=1), stream)
    header = "\x1b[1m  [/red] :smile:\x1b[0m" if stream.isatty() else "  [/red] :smile:"
    assert text.split("\n") == [header, r"  [bold]\x1b[2J\n"]
    assert stream.getvalue() == ""


def test_what_a_program_puts_in_place_of_a_stream_is_no_terminal():
    closed = io.StringIO()
    closed.close()
    assert not any(map(is_terminal, [None, object(), closed]))


def test_rich_is_imported_only_to_print_and_leaves_the_programs_random_numbers_alone(tmp_path):
    (tmp_path / "a.csv").write_text("x,status,time_us\n1,ok,1\n")
    program = """
import random, sys, tunefork.kit
assert "charset_normalizer" not in sys.modules
tunefork.tune("a.csv", handlers=["progress:after_s=60"], store=False)
assert "rich" not in sys.modules
state = random.getstate()
tunefork.kit.columns([["a"]])
assert "rich" in sys.modules and random.getstate() == state
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
