import re
import subprocess
import sys
from pathlib import Path

import pytest
import tunefork_inductor
from tunefork_inductor._gemm import Template
from tunefork_inductor._internals import listed_tiles

import tunefork
from tunefork import Space, pow2, testing

README = Path(__file__).parents[1] / "README.md"


class TestHeuristic(testing.HeuristicContract):
    @pytest.fixture
    def heuristic(self):
        return "inductor"


class TestAdapter(testing.AdapterContract):
    @pytest.fixture
    def adapter(self):
        return "inductor"

    @pytest.fixture
    def kernel(self):
        return tunefork.Kernel(fn=Template("inductor_mm", "source"), space={"BLOCK_M": [16, 32]})


class Suggested(tunefork.Strategy):
    def propose(self, search):
        return search.suggestions


@pytest.mark.parametrize(
    ("op", "dtype", "sizes"),
    [("mm", "bfloat16", (4096, 4096, 4096)), ("mm", "bfloat16", (20, 100, 40)), ("_int_mm", "int8", (32, 64, 16))],
)
def test_the_heuristic_suggests_what_inductor_would_time(lowering, op, dtype, sizes):
    m, n, k = sizes
    space = Space(BM=pow2(16, 256), BN=pow2(16, 256), BK=pow2(16, 256), num_warps=pow2(1, 8), num_stages=range(1, 7))
    provider = testing.ScriptedProvider(lambda **_: 1.0)
    settings = {"heuristics": "inductor", "strategy": Suggested(), "provider": provider, "store": False}
    result = tunefork.tune(lambda **config: None, space=space, shape={"M": m, "N": n, "K": k}, dtype=dtype, **settings)
    suggested = [tuple(trial.config[name] for name in space.tunables) for trial in result.trials]
    assert set(suggested) == set(lowering(op, (m, k), (k, n), dtype=dtype))
    assert m < 4096 or suggested[0][0] * suggested[0][1] >= 128 * 128


def test_the_lists_for_amd_and_float8_are_inductors(monkeypatch):
    from torch._inductor.template_heuristics import triton as stock

    monkeypatch.setattr(stock, "get_backend_num_stages", lambda: 2)

    def tiles(configs):
        return [(each["block_m"], each["block_n"], each["block_k"], each["num_warps"]) for each in configs]

    assert tiles(listed_tiles("float16", amd=True)) == tiles(map(vars, stock.ROCmConfigHeuristic().mm_configs))
    scaled = stock.BaseConfigHeuristic().scaled_mm_configs
    assert tiles(listed_tiles("float8_e4m3fn", amd=False)) == tiles(map(vars, scaled))


def test_a_tuning_does_not_import_torch():
    script = """
import sys, tunefork, tunefork.testing
space = tunefork.Space(BLOCK_M=[64, 128], BLOCK_N=[64, 128], BLOCK_K=[64])
provider = tunefork.testing.ScriptedProvider(lambda **_: 1.0)
result = tunefork.tune(lambda **config: None, space=space, provider=provider, heuristics="inductor", max_trials=1)
print(result.heuristics, result.best.config, "torch" in sys.modules)
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert ran.stdout == "('inductor',) BLOCK_M=128 BLOCK_N=128 BLOCK_K=64 False\n"


def test_tunefork_run_reaches_inductor_without_an_edit(tmp_path):
    script = "import torch._inductor.compile_fx, tunefork_inductor._internals as own; print(own.hooks._advisor.mode)"
    command = [sys.executable, "-m", "tunefork", "run", "--mode", "frozen", "--", sys.executable, "-c", script]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert ran.stdout == "frozen\n"
    assert "stays in place" not in ran.stderr
    assert "tunefork-inductor" not in ran.stderr


def test_tunefork_run_does_not_undo_disable(lowering):
    tunefork_inductor.disable()
    tunefork.lookup(tunefork.Adapter, "inductor").install()
    assert len(lowering.mm(64, 64, 64)) > 3


@pytest.mark.parametrize(
    "settings",
    [{"candidates": 0}, {"candidates": True}, {"compile_ahead": "no"}, {"mode": "fast"}, {"store": 3}],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(tunefork.UsageError, match=next(iter(settings))):
        tunefork_inductor.enable(**settings)


def test_the_readme_example_runs(lowering):
    import torch

    names = {"model": torch.nn.Linear(4, 4)}
    exec(re.search(r"```python\n(.*?)```", README.read_text(), re.DOTALL)[1], names)
    assert len(lowering.mm()) == 3


@pytest.mark.parametrize("place", ["heuristics/template", "template_heuristics", "elsewhere"])
def test_the_lists_are_found_where_each_version_of_torch_keeps_them(tmp_path, place):
    (folder := tmp_path / "torch" / "_inductor" / place).mkdir(parents=True)
    (tmp_path / "torch" / "__init__.py").touch()
    source = "\nclass BaseConfigHeuristic(object):\n    self.mm_configs = [\n        Tile(48, 64, 32, 2, 4),\n    ]\n"
    (folder / "triton.py").write_text(source)
    program = "from tunefork_inductor._internals import listed_tiles; print(listed_tiles('float16', amd=False))"
    ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert ("a place that is not known" in ran.stderr) if place == "elsewhere" else ("'block_m': 48" in ran.stdout)
