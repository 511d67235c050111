"""`tunefork report` and the `html` handler, from a real search to the file."""

import json
import math
import shlex
import subprocess
import sys

import attrs
import matplotlib
import pytest
from click.testing import CliRunner

import tunefork
from support import command
from support.pages import examples
from support.reports import hostile, result_of, searched
from tunefork import Config, Cover, Handler, Sweep, Trial, UsageError, lookup
from tunefork_report.command import report
from tunefork_report.reading import MAX_BYTES, read_results


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("add", "mul"):
        rows = [f"M={m},{x},ok,{m * (1 + abs(x - m))}" for m in (1, 2) for x in (1, 2, 3)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["shape,x,status,time_us", *rows]))
    return tmp_path


def run(*arguments):
    return CliRunner().invoke(report, arguments, catch_exceptions=False).output


def test_a_sweep_gives_one_page_and_leaves_matplotlibs_settings_alone(folder):
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        tunefork.sweep("add.csv", "M=1,2", handlers="html:path=sweep.html")
        assert matplotlib.rcParams["font.size"] == 30
    page = (folder / "sweep.html").read_text()
    assert "2 distinct winners in 2 results" in page
    assert page.count("<h3>Best so far") == 2
    assert sorted(path.name for path in folder.glob("*.*") if path.suffix != ".csv") == ["sweep.html"]


def test_kernels_and_ids_select_from_the_store_and_the_newest_is_in_full(folder):
    for name, m in [("add", 1), ("add", 2), ("mul", 1)]:
        tunefork.tune(f"{name}.csv", shape={"M": m}, store="kept")
    old, new, other = tunefork.stored(store="kept")
    assert run("--store", "kept", "--details", "1") == "wrote tunefork-report.html: 3 results, 1 of them in full\n"
    assert f"<dd>{other.id}</dd>" in (folder / "tunefork-report.html").read_text()
    page = run(old.kernel, "--store", "kept", "--details", "1", "-o", "-")
    assert [each.id in page for each in (old, new, other)] == [True, True, False]
    assert [f"<dd>{each.id}</dd>" in page for each in (old, new)] == [False, True]
    assert run(old.id[:6], "--store", "kept", "-o", "one.html") == "wrote one.html: 1 result\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "the store has no results"),
        (["nope"], "no kernel or ID 'nope'"),
        (["--store", "nowhere"], "does not exist"),
        (["gone.json"], "cannot read gone.json: No such file"),
        (["./add.csv"], "it is not JSON"),
        (["a.json", "-o", "./a.json"], "exists and is no web page"),
        (["a.json", "-o", "."], "is a folder"),
        (["a.json", "-o", "nowhere/a.html"], "nowhere does not exist"),
    ],
)
def test_a_mistake_is_named(folder, arguments, cause):
    (folder / "a.json").write_text(json.dumps(result_of().to_dict()))
    with pytest.raises(UsageError, match=cause):
        run(*arguments)


def test_the_handler_refuses_a_bad_path_before_the_search():
    with pytest.raises(UsageError, match="nowhere does not exist"):
        lookup(Handler, "html:path=nowhere/a.html")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_reads_back_as_it_was_written(folder, encoding):
    odd = result_of(Trial({"t": (1, (2, None))}, "ok", 1.0, metrics={"m": math.inf}), default=Config(t=1))
    cover = Cover(configs=(Config(t=1),), choices=(Config(t=1), None), losses=(0.5, math.inf))
    sweep = Sweep((searched(10), odd), cover=cover)
    text = "\r\n".join(json.dumps(each.to_dict(), indent=1) for each in (sweep, hostile()))
    (folder / "a.json").write_text(text, encoding=encoding)
    assert read_results(folder / "a.json") == [sweep, Sweep((hostile(),))]


def test_a_sweeps_cover_is_shown(folder):
    cover = Cover(configs=(Config(t=7),), choices=(Config(t=7), None), losses=(0.25, math.inf))
    sweep = Sweep((result_of(), result_of(shape={"M": 2})), cover=cover)
    (folder / "a.json").write_text(json.dumps(sweep.to_dict()))
    page = run("a.json", "-o", "-")
    assert ": t=7</td>" in page
    assert ">+25.0%</td>" in page


def changed(**fields):
    return json.dumps({**result_of().to_dict(), **fields})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" ", "it is empty"),
        ("[1]", "not a result of"),
        ('{"version": 1, "pins": []}', "it is a pin file, so give it as --store"),
        (changed()[:-9], "it is not JSON"),
        (changed(version=2), "it has format 2"),
        (changed(name=3), "name: expected text, not 3"),
        (changed(elapsed_s=10**400), "elapsed_s: a number is too large"),
        (changed(trials=[{"config": {}}]), "trials: 0: status is missing"),
        (changed(trials=[{"config": {}, "status": "ok", "time_us": "1,5"}]), "trials: 0: time_us: expected a number"),
        (changed(trials=[{"config": {}, "status": "ok", "time_us": -1}]), "needs a positive, finite time_us"),
        ("[" * 33 + "]" * 33, "nested over 32 deep"),
        ("[" * 10**6, "nested over 32 deep"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_file_is_refused_with_the_place_and_the_cause(folder, text, cause):
    (folder / "a.json").write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_results(folder / "a.json")


def test_a_file_over_the_limit_is_refused(folder):
    with (folder / "a.json").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(UsageError, match="larger than the limit of 64 MiB"):
        read_results(folder / "a.json")


def test_loading_the_plugin_loads_no_plotting_library():
    code = "import sys, tunefork_report; print({'matplotlib', 'jinja2', 'numpy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_notebook_shows_the_top_ten_and_the_baseline():
    result = result_of(*(Trial({"x": x}, "ok", 30.0 - x) for x in range(21)), checked="vote")
    table = result._repr_html_()
    assert table.count("<tr>") == 1 + 10 + 1
    assert "<td>1</td><td>10.00 us</td><td>3.00\N{MULTIPLICATION SIGN}</td><td>20</td>" in table
    assert "<td>21 (baseline)</td><td>30.00 us</td>" in table
    failed = attrs.evolve(result, trials=(Trial({}, "crash", error="boom\nmore"),), shape={"M": 2})
    assert "<td>crash</td><td>1</td><td>boom</td>" in failed._repr_html_()
    assert "<td>M=2</td><td>no usable config</td>" in Sweep((result, failed))._repr_html_()


def test_the_manuals_examples_run(folder):
    for line in "".join(examples("docs/run/reports.md", "console", folder)).splitlines():
        _, _, verb, *arguments = shlex.split(line)
        if verb == "report":
            assert run(*arguments).startswith("wrote ")
        else:
            assert command.tunefork(verb, *arguments).returncode == 0
    exec("".join(examples("docs/run/reports.md", "python", folder)), {})
    assert {path.name for path in folder.glob("*.html")} == {"tunefork-report.html", "sweep.html", "copy.html"}


def test_a_profile_brings_the_stored_results_of_its_tuned_kernels_and_needs_none(folder):
    def page_for(*lines):
        (folder / "profile.json").write_text(json.dumps(tunefork.Profile.of(lines).to_dict()))
        return run("profile.json")

    assert "a profile of 1 kernel, and 0 results" in page_for(tunefork.KernelTime("gemm", 1, 5.0))
    names = [tunefork.tune(name, shape="M=1").name for name in ("add.csv", "mul.csv")]
    tuned = tunefork.KernelTime("add_1", 1, 5.0, state="tuned", function=names[0], winners=1)
    assert "a profile of 1 kernel, and 1 result" in page_for(tuned)
    with pytest.raises(UsageError, match="kernels: 0: time_us: expected a time, not -1"):
        page_for(tunefork.KernelTime("gemm", 1, -1.0))
