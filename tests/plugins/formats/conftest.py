import json

import pytest

import tunefork
from support.scripted import Formula
from tunefork import Device, Kernel, Space
from tunefork.cli._main import _group

H100 = Device("scripted", "NVIDIA H100 80GB HBM3", arch="sm_90")
TILES = Space(BLOCK_SIZE_M=[16, 64], BLOCK_SIZE_N=32, BLOCK_SIZE_K=[64, 256], GROUP_SIZE_M=1, num_warps=4, num_stages=3)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    """A command, in this process. It gives what was printed."""

    def run(*arguments):
        capsys.readouterr()
        _group.main(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr().out

    return run


@pytest.fixture
def imported(run, tmp_path_factory):
    """What a store of its own holds after the import of one file."""

    def imported(*arguments):
        store = tmp_path_factory.mktemp("imported")
        run("import", *arguments, "--store", store)
        (found,) = json.loads(run("show", "--json", "--store", store))["imports"]
        return found["kernel"], found["device"], [(entry["key"], entry["configs"]) for entry in found["entries"]]

    return imported


class Experts(Formula):
    """The best tile is as tall as the token count, and long along K."""

    def run(self, problem, feed):
        tokens = problem.shape["M"]
        self.cost = lambda BLOCK_SIZE_M, BLOCK_SIZE_K, **_: abs(BLOCK_SIZE_M - tokens) + 256 / BLOCK_SIZE_K
        return super().run(problem, feed)


@pytest.fixture
def sweep_moe():
    def sweep(shapes, *handlers, device=H100, dtype="bfloat16", space=TILES):
        sizes = {"M": 1, "E": 8, "N": 14336, "K": 4096, "TOPK": 2}
        kernel = Kernel(fn=dict, name="fused_moe", space=space, shape=sizes, device=device)
        return tunefork.sweep(kernel, shapes, dtype=dtype, provider=Experts(), heuristics=[], handlers=handlers)

    return sweep
