import itertools
import json
import math

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tunefork
from support.command import tunefork as command
from tunefork import Kernel, Provider, Space, Trial, UsageError, pow2
from tunefork._tools.sweep.cover import best_cover
from tunefork._tools.sweep.shapes import read_rows, read_shapes, read_workload
from tunefork.cli._sweep import sweep_lines


class Fit(Provider):
    """A tile is best at a sixteenth of M. None works for M = 7."""

    def run(self, problem, feed):
        size = problem.shape["M"]
        for config in feed:
            misfit = abs(math.log2(16 * config["tile"] / size)) + abs(config["other"] - 20)
            yield Trial(config, "crash") if size == 7 else Trial(config, "ok", 10 + misfit)


KERNEL = Kernel(fn=lambda **config: None, space=Space(tile=pow2(1, 256), other=range(50)), shape={"M": 1, "N": 1})


def test_each_shape_starts_from_those_before_it_even_with_no_store(store):
    done = tunefork.sweep(KERNEL, "M=16..4096", provider=Fit(), store=False)
    assert [dict(result.best.config) for result in done.results] == [{"tile": t, "other": 20} for t in pow2(1, 256)]
    # Only the middle shape, which goes first, has to look for what all have in common.
    assert [abs(result.trials[0].config["other"] - 20) <= 1 for result in done.results] == [True] * 4 + [False] + [
        True
    ] * 4
    assert (done.cover, list(store.iterdir())) == (None, [])


def test_a_cover_states_its_loss():
    cover = tunefork.sweep(KERNEL, "M=16..4096", provider=Fit(), cover=3).cover
    assert [choice["tile"] for choice in cover.choices] == [2] * 3 + [16] * 3 + [128] * 3
    assert cover.losses == pytest.approx([0.1, 0, 0.1] * 3)
    assert cover.mean_loss == pytest.approx(0.2 / 3)


def test_a_shape_with_no_usable_config_costs_no_other():
    done = tunefork.sweep(KERNEL, [{"M": 7}, {"M": 64}], provider=Fit(), max_trials=9, cover=5)
    assert [bool(result.ranked) for result in done.results] == [False, True]
    assert (done.cover.choices[0], len(done.cover.configs)) == (None, 1)
    json.dumps(done.to_dict(), allow_nan=False)


@given(st.lists(st.lists(st.sampled_from([1, 1.5, 3, math.inf]), min_size=4, max_size=4), min_size=1, max_size=6))
def test_no_other_pair_covers_better(rows):
    def loss(keys):
        return sum(min(1e9, *(rows[key][at] for key in keys)) for at in range(4))

    pairs = itertools.combinations_with_replacement(range(len(rows)), 2)
    assert loss(best_cover(dict(enumerate(rows)), 2)) == min(map(loss, pairs))


def test_a_cover_among_too_many_to_list_drops_the_all_rounder():
    specialists = {at: [1 if shape % 5 == at else 9 for shape in range(10)] for at in range(5)}
    assert sorted(best_cover({**{at: [2] * 10 for at in range(5, 60)}, **specialists}, 5)) == list(range(5))


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("M=16..128", [(16,), (32,), (64,), (128,)]),
        ("M=100..300", [(100,), (128,), (256,), (300,)]),
        ("M=3,1..2, N = 7", [(3, 7), (1, 7), (2, 7)]),
        ("M=1,2 N=3,4", [(1, 3), (1, 4), (2, 3), (2, 4)]),
        (["M=1", {"M": 2}, "M=1"], [(1,), (2,)]),
    ],
)
def test_shapes_are_ranges_lists_and_their_combinations(text, sizes):
    assert [tuple(shape.values()) for shape in read_shapes(text)] == sizes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    ["# mine\nM=1,N=2\n\nM=3, N=4  # big\n", "M,N\r\n1,2\r\n,\r\n3,4", '"M";"N";\n1;2;\n3;4;', "M N\n1.0 2\n3\t4e0"],
)
def test_a_file_of_shapes_reads_the_same_however_it_was_saved(text, encoding, tmp_path):
    (tmp_path / "shapes").write_bytes(text.encode(encoding))
    assert read_shapes(str(tmp_path / "shapes")) == [{"M": 1, "N": 2}, {"M": 3, "N": 4}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("M=64..16", "put the smaller size first"),
        ("M=0..16", "whole number of at least 1"),
        ("M=1..2..4", "whole number"),
        ("M=1,M=2", "given twice"),
        ("M=1,024", "write 1024 and not 1,024"),
        ("shapes.txt", "or a file of shapes"),
        ("@shapes.txt", "cannot read the shapes"),
        ("A=1..65536,B=1..65536,C=1..65536", "at most 4,096 shapes"),
    ],
)
def test_bad_shapes_are_refused(text, message):
    with pytest.raises(UsageError, match=message):
        read_shapes(text)


def test_a_spreadsheets_error_is_not_taken_for_a_comment(tmp_path):
    (tmp_path / "shapes").write_text("M,N\n#N/A,2\n3,4")
    with pytest.raises(UsageError, match="line 2: the size M must be"):
        read_shapes(str(tmp_path / "shapes"))


@given(st.text("MN=.,12 ;", max_size=12))
def test_no_spelling_raises_anything_else(text):
    try:
        shapes = read_shapes(text)
    except UsageError:
        return
    assert all(size >= 1 for shape in shapes for size in shape.values())


def test_an_exhaustive_sweep_is_saved_as_a_space_that_compare_replays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (f'"M={m}",{x},ok,{1 + abs(x - m)}\n' for m in (4, 8) for x in range(40))
    (tmp_path / "first.csv").write_text("shape,x,status,time_us\n" + "".join(rows))
    assert command("tune", "first.csv", "--shape", "M=4,8", "--handler", "csv:path=$a$.csv").returncode == 0
    shown = command("tune", "$a$.csv", "--shape", "M=4..8", "--cover", "1").stdout
    assert all(fact in shown for fact in ("2 shapes", "x=4", "x=8", "a cover of 1 config loses 200.0% on average"))
    done = command(
        "compare", "$a$.csv", "--strategy", "exhaustive", "--max-trials", 9, "--json", "--plot", "curves.svg"
    )
    scores = json.loads(done.stdout)["scores"]["$a$.csv"]["exhaustive"]
    assert (scores[0], scores[4], scores[8]) == pytest.approx(((1 / 5 + 1 / 9) / 2, (1 + 1 / 5) / 2, 1))
    assert "$a$.csv" in (tmp_path / "curves.svg").read_text()


@pytest.mark.parametrize("text", ["#M,N\nM,N #TODO\n1024,32", 'M,N\n"1,024",32', "M\tN\n1,024\t32"])
def test_comments_and_thousands_are_read_as_meant(text, tmp_path):
    (tmp_path / "shapes").write_text(text)
    assert read_shapes(tmp_path / "shapes") == [{"M": 1024, "N": 32}]


def test_a_shape_that_is_refused_costs_no_other_and_is_named(caplog):
    kernel = attrs.evolve(KERNEL, space=lambda shape: Space(tile=[32], other=20).where(lambda tile: tile <= shape["M"]))
    done = tunefork.sweep(kernel, ["M=16..64", "M=64,N=1"], provider=Fit(), cover=1)
    assert [bool(result.ranked) for result in done.results] == [False, True, True]
    assert "M=16,N=1 was not tuned: the space is empty" in caplog.text
    with pytest.raises(UsageError, match="the space is empty"):
        tunefork.sweep(kernel, "M=8,16", provider=Fit())


def test_a_cover_finds_the_config_that_is_good_everywhere_and_best_nowhere(tmp_path):
    times = {1: [1, 1.01, 1.02, 1.05, 5, 5, 5], 2: [5, 5, 5, 1.05, 1, 1.01, 1.02]}
    rows = (f'"M={m}",{x},ok,{time}\n' for m, row in times.items() for x, time in enumerate(row))
    (tmp_path / "space.csv").write_text("shape,x,status,time_us\n" + "".join(rows))
    shown = command("tune", tmp_path / "space.csv", "--shape", "M=1,2", "--cover", "1", "--handler", "table").stdout
    assert "a cover of 1 config loses 5.0% on average" in shown


TILES = attrs.evolve(KERNEL, space=Space(tile=pow2(1, 256), other=20))


@pytest.mark.parametrize(
    ("shapes", "weights"),
    [
        ("M=16,256", [1, 3]),
        (["M=16", "M=256,weight=3"], None),
        ([{"M": 16, "weight": 0.5}, *["M=256,weight=0.75"] * 2], None),
    ],
)
def test_weights_decide_the_cover_and_its_mean_loss(shapes, weights):
    cover = tunefork.sweep(TILES, shapes, weights=weights, provider=Fit(), cover=1).cover
    assert (cover.configs[0]["tile"], cover.weights, cover.mean_loss) == (16, (0.25, 0.75), pytest.approx(0.1))


def test_calls_count_by_their_time_and_a_table_may_have_them_among_other_columns(tmp_path):
    (tmp_path / "space.csv").write_text("shape,x,status,time_us\nM=1,1,ok,1\nM=1,2,ok,2\nM=2,1,ok,200\nM=2,2,ok,100\n")
    shown = {}
    for column in ("weight", "Calls"):
        (tmp_path / "shapes.csv").write_text(f",M,{column},layout,time (ms)\n0,1,10,a=b,0.5\n1,1,15,,\n2,2,1,nn,\n")
        done = command("tune", "space.csv", "--shape", "shapes.csv", "--cover", 1, cwd=tmp_path)
        shown[column] = " ".join(done.stdout.split())
        assert "passed over layout, time (ms)" in done.stderr
    assert "M=2 x=1 +100.0% weight 3.8%" in shown["weight"]
    assert "M=1 x=2 +100.0% weight 20.0%" in shown["Calls"]


def test_a_profile_gives_shapes_and_calls_by_its_arguments(tmp_path):
    def scan(x, N, **config): ...

    def line(function, *counts):
        shapes = [{"sizes": {"x.shape[0]": size, "N": 1, "seed": 5}, "calls": calls} for size, calls in counts]
        return {"function": function, "shapes": shapes}

    kernel = attrs.evolve(TILES, fn=scan, make_args=lambda shape, *_: ([0] * 32 * shape["M"], shape["N"]))
    lines = [line("other", (32, 9)), line("scan", (0, 9), (512, 1), (8192, 3)), {"name": "gemm", "function": None}]
    (profile := tmp_path / "profile.json").write_text(json.dumps({"kernels": lines}))
    done = tunefork.sweep(kernel, read_shapes(profile), provider=Fit(), cover=1)
    assert ([result.shape["M"] for result in done.results], done.cover.weights) == ([16, 256], (0.25, 0.75))
    with pytest.raises(UsageError, match="has no calls of <lambda>: it has those of other, scan"):
        tunefork.sweep(TILES, profile, provider=Fit())


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("M;N\n16;32.000", "line 2: the size N is 32.000, where the mark may part thousands"),
        ("M;weight\n16;1,500", "weight is 1,500, where"),
        ("M,calls\n16,2.000", "calls is 2.000, where"),
        ("M,weight\n16,-1", "weight must be a number of at least 0"),
        ("M,weight\n16,nan", "weight must be a number of at least 0"),
        ("M,weight\n16,", "line 2: weight must be"),
        ("M,weight\n16,0", "every shape has a weight of 0"),
        ("M,weight,calls\n16,1,1", "both calls and weight"),
        ("M,N,bias\n16,,1", "line 2: the size N must be"),
        ("M,N,bias\n16,1", "2 cells, but the header has 3"),
        ("M,n\n16,1", "has no size 'n'"),
        ("rows\n16", "has no size 'rows'"),
        ("16,32,bf16\n", "put a header"),
        ('{"kernels": [{"name": "gemm"}]}', "has no call counts"),
        ('{"kernels": 3}', "not what tunefork profile --json prints"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(table, message, tmp_path):
    (tmp_path / "shapes").write_text(table)
    for shapes in (lambda: tmp_path / "shapes", lambda: read_shapes(tmp_path / "shapes")):
        with pytest.raises(UsageError, match=message):
            tunefork.sweep(TILES, shapes(), provider=Fit(), cover=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weights": [1]}, "1 weights for 2"),
        ({"weights": 3}, "a list"),
        ({"weights": [1, 1], "cover": None}, "give cover"),
    ],
)
def test_bad_weights_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        tunefork.sweep(TILES, "M=1,2", **{"provider": Fit(), "cover": 1, **settings})


@given(st.lists(st.text('12,;.\t "#=M', max_size=6), max_size=3), st.sampled_from(["M,N", "M;weight", "M calls x"]))
def test_no_table_raises_anything_else(tmp_path_factory, lines, header):
    (path := tmp_path_factory.getbasetemp() / "table").write_text("\n".join([header, *lines]))
    try:
        workload = read_workload(read_rows(path), KERNEL)
    except UsageError:
        return
    assert all(size >= 1 for shape in workload.shapes for size in shape.values())


def test_a_gain_is_stated_only_over_a_default():
    for default, is_stated in ((None, False), ({"tile": 256, "other": 20}, True)):
        done = tunefork.sweep(TILES, "M=16,64", provider=Fit(), default=default)
        texts = ("\n".join(sweep_lines(done)), done._repr_html_())
        assert [("speed-up" in text, "1.80" in text) for text in texts] == [(is_stated, is_stated)] * 2
