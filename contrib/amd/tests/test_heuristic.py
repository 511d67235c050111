import re
from pathlib import Path

import attrs
import pytest
from agreement import compile_config, outcome, problem_for, verdict
from tunefork_amd.tiles import Tiling

import tunefork
from tunefork import Config, Device, Space
from tunefork.testing import HeuristicContract

HEURISTIC = tunefork.lookup(tunefork.Heuristic, "amd")
TILE = {"BM": 64, "BN": 64, "BK": 32}
DEEP = {"BM": 64, "BN": 64, "BK": 128, "num_stages": 4}


class TestContract(HeuristicContract):
    @pytest.fixture
    def heuristic(self):
        return "amd"

    @pytest.fixture
    def device(self):
        return problem_for("matmul").device


@pytest.mark.parametrize(
    ("arch", "config", "expected"),
    [
        ("gfx942", {**TILE, "num_warps": 32}, ("rejected", "too many threads")),
        ("gfx942", {**TILE, "num_warps": 6}, ("rejected", "does not compile")),
        ("gfx942", {**TILE, "num_warps": 16, "kpack": 2}, ("kept", "fits")),
        ("gfx942", {**DEEP, "num_stages": 3}, ("kept", "fits")),
        ("gfx942", DEEP, ("deferred", "too much LDS")),
        ("gfx950", DEEP, ("kept", "fits")),
        ("gfx942", {"BM": 128, "BN": 128, "BK": 64, "waves_per_eu": 4}, ("deferred", "fits, but spills")),
    ],
)
def test_verdicts_agree_with_real_compiles(arch, config, expected):
    problem, config = problem_for("matmul", arch), Config(config)
    assert (verdict(problem, config), outcome(problem, compile_config(problem, config))) == expected


@pytest.mark.filterwarnings("ignore:kpack is deprecated")
@pytest.mark.parametrize("options", [{"kpack": 2}, {"num_ctas": 2}])
def test_what_depends_on_tritons_version_is_rejected_only_if_this_one_refuses_it(options):
    problem, config = problem_for("matmul", "gfx950"), Config(TILE, **options)
    refused = compile_config(problem, config) is None
    assert verdict(problem, config) in (("rejected", "deferred") if refused else ("deferred",))


def test_an_unknown_instruction_size_compiles_without_matrix_cores_and_is_deferred():
    problem, config = problem_for("matmul"), Config(BM=32, BN=32, BK=16, matrix_instr_nonkdim=8)
    assert verdict(problem, config) == "deferred"
    assert not compile_config(problem, config).matrix_cores


@pytest.mark.parametrize(
    "options", [{"waves_per_eu": 9}, {"kpack": 3}, {"BM": 16, "matrix_instr_nonkdim": 32}, {"BM": 16, "num_warps": 8}]
)
def test_doubtful_options_are_deferred(options):
    assert verdict(problem_for("matmul"), Config(TILE, **options)) == "deferred"


def test_wider_elements_take_more_lds():
    config = Config(DEEP, num_stages=3)
    assert [verdict(problem_for("matmul", dtype=each), config) for each in ("float16", "float32")] == [
        "kept",
        "deferred",
    ]


def test_an_option_of_the_call_counts_as_one_of_the_config_does():
    assert verdict(attrs.evolve(problem_for("matmul"), kwargs={"num_warps": 32}), Config(TILE)) == "rejected"


def test_nothing_is_rejected_for_a_function_that_is_no_triton_kernel():
    problem = attrs.evolve(problem_for("matmul"), fn=print, adapter=tunefork.lookup(tunefork.Adapter, "python"))
    assert verdict(problem, Config(TILE, num_warps=32)) == "deferred"


def test_values_of_other_types_and_missing_tiles_are_no_fault():
    problem = problem_for("matmul", space=Space.of([TILE, {"BM": 64, "num_warps": None}, {**TILE, "num_stages": 0}]))
    assert [verdict(problem, config) for config in problem.space] == ["kept"] * 3
    assert Tiling.of(problem_for("matmul", space=Space(BM=["a"], BN=[None], BK=[1]))) is None


def test_it_is_for_cdna_only():
    devices = [("amd", "gfx90a"), ("amd", "gfx1100"), ("nvidia", "sm_90")]
    assert [HEURISTIC.priority(Device("cuda", vendor=v, arch=arch)) for v, arch in devices] == [100, None, None]


def test_suggested_tiles_shrink_until_the_compute_units_have_work():
    def first(**shape):
        config = next(HEURISTIC.suggest(attrs.evolve(problem_for("matmul"), shape=shape)))
        return config["BM"], config["BN"]

    assert first(M=8192, N=8192, K=8192) == (256, 256)
    assert first(M=1024, N=1024, K=8192) == (64, 64)
    assert first(M=1, N=4096, K=4096) == (16, 32)


@pytest.mark.parametrize(("arch", "kpack"), [("gfx942", 2), ("gfx950", 1)])
def test_suggestions_set_amds_options(arch, kpack):
    config = next(HEURISTIC.suggest(problem_for("matmul", arch)))
    assert (config["kpack"], config["matrix_instr_nonkdim"], config["num_stages"]) == (kpack, 16, 2)


@pytest.mark.parametrize("name", ["matmul", "attention"])
def test_the_first_suggestion_fits(name):
    problem = problem_for(name)
    assert outcome(problem, compile_config(problem, next(HEURISTIC.suggest(problem)))) == "fits"


def test_suggestions_come_from_lists_and_from_vast_ranges():
    listed = Space.of([{"BM": 16, "BN": 16, "BK": 16}, {"BM": 128, "BN": 128, "BK": 64}])
    vast = Space(BM=range(16, 1 << 60, 16), BN=[128], BK=[64], num_warps=[8])
    firsts = [next(HEURISTIC.suggest(problem_for("matmul", space=space))) for space in (listed, vast)]
    assert [config["BM"] for config in firsts] == [128, 256]


def test_the_readmes_space_gets_suggestions():
    (example,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.DOTALL)
    exec(example, names := {})
    assert next(HEURISTIC.suggest(problem_for("matmul", space=names["space"])))["kpack"] == 2
