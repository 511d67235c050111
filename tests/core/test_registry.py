"""Plugins found by real entry points, in a process of their own."""

import json

import pytest

from support.command import tunefork, write_plugin

HEAD = "import attrs, click, tunefork\n"
STRATEGY = """
@attrs.frozen
class Last(tunefork.Strategy):
    def propose(self, search):
        yield list(search.space)[-1]
@tunefork.hookimpl
def tunefork_strategies():
    return {"%s": Last}
"""
BROKEN = {
    "missing": ("import no_such_module", "No module named 'no_such_module'"),
    "exits": ("import sys; print('bye'); sys.exit(3)", "SystemExit: 3"),
    "signature": (STRATEGY % "half" + "@tunefork.hookimpl\ndef tunefork_providers(surprise): ...", "surprise"),
    "misspelt": ("@tunefork.hookimpl\ndef tunefork_strategys(): ...", "tunefork_strategys"),
    "unmarked": ("def tunefork_handlers(): ...", "implements no hook"),
    "listed": ("@tunefork.hookimpl\ndef tunefork_handlers(): return []", "must return a dict"),
    "plain": ("@tunefork.hookimpl\ndef tunefork_handlers(): return {'x': dict}", "must be an attrs class"),
    "abstract": (STRATEGY.replace("propose", "suggest") % "x", "must define propose"),
}


@pytest.fixture
def space(tmp_path):
    (tmp_path / "space.csv").write_text("x,status,time_us\n1,ok,5\n2,ok,7\n")
    return tmp_path / "space.csv"


@pytest.fixture
def broken(tmp_path):
    for name, (source, _) in BROKEN.items():
        write_plugin(tmp_path, name, HEAD + source)
    write_plugin(tmp_path, "working", HEAD + STRATEGY % "last")
    return tmp_path


def test_each_broken_plugin_costs_one_warning_line_and_the_rest_work(broken, space):
    done = tunefork("tune", space, "--strategy", "last", "--json", path=broken)
    warnings = [line for line in done.stderr.splitlines() if line.startswith("warning: ")]
    assert (done.returncode, json.loads(done.stdout)["best"]["config"]) == (0, {"x": 2})
    assert [line.split()[2] for line in warnings] == sorted(BROKEN)
    assert "Traceback" not in done.stderr


def test_plugins_shows_each_broken_one_with_its_cause_and_nothing_that_it_half_registered(broken):
    lines = tunefork("plugins", path=broken).stdout.splitlines()
    for name, (_, cause) in BROKEN.items():
        assert any(line.split()[:2] == ["broken", name] and cause in line for line in lines), name
    assert not any("half" in line.split() for line in lines)


@pytest.mark.parametrize("name", ["missing", "missing/anything", "half"])
def test_a_broken_plugin_is_an_error_only_when_selected(broken, space, name):
    done = tunefork("tune", space, "--strategy", name, path=broken)
    assert done.returncode == 2
    assert "No module named 'no_such_module'" in done.stderr.splitlines()[-1]


def test_a_name_claimed_twice_needs_its_plugin(tmp_path, space):
    write_plugin(tmp_path, "rival", HEAD + STRATEGY % "random")
    done = tunefork("tune", space, "--strategy", "random", path=tmp_path)
    assert (done.returncode, done.stderr.partition(": write ")[2]) == (2, "rival/random or search/random\n")
    assert (
        len(json.loads(tunefork("tune", space, "--strategy", "rival/random", "--json", path=tmp_path).stdout)["trials"])
        == 1
    )


def test_two_packages_with_one_entry_point_name_both_load(tmp_path):
    for package in ("one", "two"):
        write_plugin(tmp_path, "same", HEAD + STRATEGY % package, package)
    offers = json.loads(tunefork("plugins", "--json", path=tmp_path).stdout)["offers"]
    assert {"one.same", "two.same"} <= {offer["plugin"] for offer in offers}


VENDOR = """
@attrs.frozen
class Vendor(tunefork.Provider):
    def priority(self, device):
        return 100 if device.kind == "recorded" else None
    def run(self, problem, feed):
        return (tunefork.Trial(config, "ok", 42) for config in feed)
@tunefork.hookimpl
def tunefork_providers():
    return {"vendor": Vendor}
@tunefork.hookimpl
def tunefork_commands():
    return {"hello": click.Command("hello", callback=lambda: print("hi"))}
"""


def test_installing_a_vendor_is_enough_and_a_name_beats_priority(tmp_path, space):
    write_plugin(tmp_path, "vendor", HEAD + VENDOR)
    picked, named = (
        json.loads(tunefork("tune", space, "--json", *flags, path=tmp_path).stdout)
        for flags in ([], ["--provider", "replay"])
    )
    assert (picked["provider"], picked["best"]["time_us"]) == ("vendor", 42)
    assert (named["provider"], named["best"]["time_us"]) == ("replay", 5)


def test_a_plugin_adds_a_command(tmp_path):
    write_plugin(tmp_path, "vendor", HEAD + VENDOR)
    assert tunefork("hello", path=tmp_path).stdout == "hi\n"
    assert "hello" in tunefork("--help", path=tmp_path).stdout
