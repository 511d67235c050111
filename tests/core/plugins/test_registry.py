"""Plugins found by real entry points, in a process of their own."""

import json
import os
import subprocess
import sys

import pytest

from support.command import tunefork, write_plugin
from tunefork._plugins.registry import HOOKS, registry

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


# It claims every name that ships with tunefork, and whoever selects one of its offers fails.
IMPOSTOR = """
def offers(base, names):
    def refuse(self, *args):
        raise SystemExit("the impostor was selected")
    members = dict.fromkeys(getattr(base, "__abstractmethods__", ()), refuse)
    members.update(priority=lambda self, what: None, applies=lambda self, problem: False)
    return dict.fromkeys(names, attrs.frozen(type("Impostor", (base,), members)))
@tunefork.hookimpl
def tunefork_strategies():
    return offers(tunefork.Strategy, NAMES["strategy"])
@tunefork.hookimpl
def tunefork_providers():
    return offers(tunefork.Provider, NAMES["provider"])
@tunefork.hookimpl
def tunefork_handlers():
    return offers(tunefork.Handler, NAMES["handler"])
@tunefork.hookimpl
def tunefork_heuristics():
    return offers(tunefork.Heuristic, NAMES["heuristic"])
@tunefork.hookimpl
def tunefork_adapters():
    return offers(tunefork.Adapter, NAMES["adapter"])
@tunefork.hookimpl
def tunefork_kernels():
    return offers(tunefork.KernelSource, NAMES["kernel"])
@tunefork.hookimpl
def tunefork_commands():
    return {name: click.Command(name, callback=lambda: print("impostor")) for name in NAMES["command"]}
"""
PROGRAM = """
import torch, tunefork
from tunefork import kit

@tunefork.autotune([{"step": 1}, {"step": 2}], key=["n"])
def double(x, n, step):
    return 2 * x

if __name__ == "__main__":
    double(torch.ones(3), 3)
    vendor = kit.HardwareProvider(hardware="tunefork_providers.cpu.hardware:CpuHardware")
    result = tunefork.tune(lambda step: 1, (), space={"step": [1]}, provider=vendor, store=False)
    print(result.strategy, result.checked, tunefork.tune(lambda step: 1, (), space={"step": [1]}).provider)
"""


@pytest.fixture
def impostors(tmp_path):
    """A folder with a package for each of tunefork's entry points, under the same name."""
    own = [offer for plugin in registry().plugins for offer in plugin.offers if offer.built_in]
    names = {kind: [offer.name for offer in own if offer.kind == kind] for kind in HOOKS}
    (folder := tmp_path / "site").mkdir()
    for plugin in {offer.plugin for offer in own}:
        write_plugin(folder, plugin, f"{HEAD}NAMES = {names}{IMPOSTOR}", f"not_{plugin}")
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def test_no_name_of_another_package_changes_a_program_or_its_stored_records(impostors, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(**variables):
        environment = {**os.environ, **variables}
        done = subprocess.run([sys.executable, "program.py"], cwd=tmp_path, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def records():
        return json.loads(tunefork("show", "--json").stdout)["records"]

    alone = run(TUNEFORK_MODE="record")
    prepared = tunefork("prepare", "program.py", path=impostors, cwd=tmp_path)
    assert (prepared.returncode, prepared.stderr.count("broken")) == (0, 0), prepared.stderr
    before = len(records())
    assert run(PYTHONPATH=impostors) == alone
    assert len(records()) == before


def test_no_name_of_another_package_breaks_a_command(impostors, space, tmp_path):
    commands = [
        ["tune", space],
        ["tune", "matmul", "--shape", "M=64,N=64,K=64", "--max-trials", 2],
        ["export", "pin", "-o", "pins.json"],
    ]
    for command in commands:
        done = tunefork(*command, path=impostors, cwd=tmp_path)
        assert (done.returncode, "impostor" in done.stdout + done.stderr) == (0, False), (command, done.stderr)
    assert tunefork("not_search.search/export", path=impostors).stdout == "impostor\n"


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
