"""Real installs into fresh environments, which borrow this one's dependencies so that nothing is downloaded."""

import json
import shlex
import shutil
import site
import subprocess
import sysconfig
import venv

import pytest

from support.pages import ROOT, examples


class Environment:
    def __init__(self, folder, sees_the_checkout=False):
        self.folder = folder
        venv.create(folder / "env", symlinks=True)
        own = sysconfig.get_path("purelib", vars={"base": folder / "env"})
        with open(f"{own}/borrowed.pth", "w") as paths:
            line = "import site; site.addsitedir({!r})" if sees_the_checkout else "{}"
            paths.write("\n".join(map(line.format, site.getsitepackages())))

    def run(self, program, *arguments):
        command = [self.folder / "env" / "bin" / program, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def pip(self, verb, *arguments):
        offline = ["--no-deps", "--no-index", "--no-build-isolation"] if verb != "uninstall" else ["--yes"]
        return self.run(
            "python", "-m", "pip", verb, *offline, *["--ignore-installed"] * (verb == "install"), *arguments
        )


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree, without any stale build."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("core", "plugins"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m source"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_it_installs_and_tunes_outside_the_checkout(source, tmp_path, route):
    environment = Environment(tmp_path)
    if route == "wheel":
        environment.pip("wheel", "--wheel-dir", tmp_path, source)
    environment.pip("install", *tmp_path.glob("*.whl") if route == "wheel" else [f"git+{source.as_uri()}"])
    origins = environment.run(
        "python", "-c", "import tunefork as a, tunefork_kernels as b; print(a.__file__, b.__file__)"
    )
    assert all(origin.startswith(str(tmp_path)) for origin in origins.split())
    environment.run("tunefork", "new-plugin", "from-templates")
    assert (tmp_path / "tunefork-from-templates/tunefork_from_templates/__init__.py").exists()
    listing = "import importlib.metadata as m; print(*m.requires('tunefork'), sep='\\n')"
    tritons = [line for line in environment.run("python", "-c", listing).splitlines() if line.startswith("triton")]
    assert sorted(line.rpartition("extra == ")[2] for line in tritons) == ['"test"', '"triton"']
    printed = environment.run("tunefork", "tune", "matmul", "--shape", "M=64,N=64,K=64", "--max-trials", 2, "--json")
    assert json.loads(printed)["checked"] == "reference"
    assert "in the caller's process" not in printed


def test_the_tutorials_package_adds_all_four_kinds_of_plugin(source, tmp_path):
    (commands,) = examples("docs/extend/plugins.md", "sh", tmp_path)
    install, listing, tuning = map(shlex.split, commands.splitlines())
    environment = Environment(tmp_path)
    environment.pip("install", source)
    environment.pip(*install[1:])
    assert "the memory bandwidth" in environment.run(*listing)
    assert environment.run(*tuning).startswith("Hooray: BM=")
    result = json.loads(environment.run(*tuning, "--json"))
    assert (result["heuristics"], result["strategy"]) == (["square"], "stride:step=3")
    assert all((t["status"] == "ok") == (t["config"]["BM"] == t["config"]["BN"]) for t in result["trials"])
    assert len(result["trials"]) <= result["space_size"] / 3
    best, shape = result["best"], result["shape"]
    read = shape["M"] * shape["N"] * shape["K"] * 2 / best["config"]["BM"] * int(result["dtype"][-2:]) / 8
    assert best["time_us"] == pytest.approx(read / 500e3)
    environment.pip("uninstall", "tunefork-demo")
    assert "demo" not in environment.run("tunefork", "plugins")


def test_a_new_plugin_installs_and_passes_its_tests_unedited(tmp_path):
    environment = Environment(tmp_path, sees_the_checkout=True)
    environment.run("python", "-m", "tunefork", "new-plugin", "my-chip")
    environment.pip("install", "./tunefork-my-chip")
    only_pytest = ["-p", "no:hypothesispytest", "-p", "no:xdist"]
    assert " passed" in environment.run("python", "-m", "pytest", *only_pytest, "tunefork-my-chip")
    last_line = (tmp_path / "tunefork-my-chip" / "README.md").read_text().split("\n```\n")[0].splitlines()[-1]
    printed = environment.run("python", "-m", *shlex.split(last_line), "--shape", "M=64,N=64,K=64")
    assert printed.startswith("matmul: BM=")
