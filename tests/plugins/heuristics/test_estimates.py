import pytest

from support.problems import make_problem
from tunefork import Config, Heuristic, Space, Trial, lookup, pow2

MATMUL = Space(BM=pow2(16, 256), BN=pow2(32, 256), BK=pow2(32, 256), num_warps=[2, 4, 8], num_stages=range(2, 6))
ATTENTION = Space(BLOCK_M=pow2(16, 256), BLOCK_N=pow2(16, 256), num_warps=[2, 4, 8], num_stages=range(1, 5))
ROWS = Space(ROWS=pow2(1, 32), BLOCK_SIZE=pow2(64, 8192), num_warps=pow2(1, 16))


def favourite(name, space, **shape):
    heuristic, problem = lookup(Heuristic, name), make_problem(space, shape=shape, dtype="float16")
    assert heuristic.applies(problem)
    return min(space, key=lambda config: heuristic.estimate(problem, config))


def test_a_matmuls_tiles_grow_until_they_would_leave_processors_idle():
    tiles = [favourite("tiled", MATMUL, M=rows, N=4096, K=4096) for rows in (16, 256, 8192)]
    blocks = [-(-rows // tile["BM"]) * (4096 // tile["BN"]) for rows, tile in zip((16, 256), tiles, strict=False)]
    assert all(64 <= count <= 4 * 132 for count in blocks)
    assert tiles[0]["BM"] == 16
    assert tiles[2]["BM"] * tiles[2]["BN"] >= 128 * 128


def test_a_deep_pipeline_beats_a_long_step_and_grouping_pays_only_with_several_rows_of_tiles():
    def estimate(rows, **changes):
        problem = make_problem(MATMUL, shape={"M": rows, "N": 4096, "K": 4096}, dtype="float16")
        config = Config({"BM": 64, "BN": 128, "BK": 128, "num_warps": 4, "num_stages": 4, **changes})
        return lookup(Heuristic, "tiled").estimate(problem, config)

    assert estimate(256, BK=256, num_stages=2) > 1.3 * estimate(256)
    assert estimate(64, GROUP_M=1) == estimate(64, GROUP_M=8)
    assert estimate(256, GROUP_M=1) > estimate(256, GROUP_M=8)


def test_with_no_tunable_for_its_width_a_block_holds_whole_rows():
    space = Space(ROWS=pow2(1, 32), num_warps=pow2(1, 16))
    assert favourite("rows", space, M=65536, N=64)["ROWS"] > favourite("rows", space, M=65536, N=8192)["ROWS"]


def test_attention_is_known_by_its_sizes_and_gets_tiles_that_fit():
    tile = favourite("tiled", ATTENTION, Z=4, H=32, N_CTX=4096, HEAD_DIM=128)
    assert tile["BLOCK_M"] >= 64
    assert 2 * 128 * (tile["BLOCK_M"] + 2 * tile["BLOCK_N"] * tile["num_stages"]) <= 232448


def test_short_rows_share_a_block_and_few_long_ones_do_not():
    short, long = favourite("rows", ROWS, n_rows=65536, n_cols=128), favourite("rows", ROWS, n_rows=64, n_cols=8192)
    assert (short["BLOCK_SIZE"] <= 128, short["ROWS"] > 1) == (True, True)
    assert (long["BLOCK_SIZE"] >= 4096, long["ROWS"]) == (True, 1)


@pytest.mark.parametrize("shape", [{}, {"M": 0, "N": 8, "K": 8}, {"M": -1, "N": 8}])
def test_without_sizes_there_is_no_estimate(shape):
    assert lookup(Heuristic, "tiled").estimate(make_problem(MATMUL, shape=shape), next(iter(MATMUL))) is None
    assert not lookup(Heuristic, "rows").applies(make_problem(ROWS, shape=shape))


@pytest.mark.parametrize(
    "figures",
    [
        lambda size: {"metrics": {"shared": 1000 * size}},
        lambda size: {"metrics": {"regs": min(255, 1.5 * size), "spills": max(0, 1.5 * size - 255)}},
        lambda size: {"compile_s": size / 100},
    ],
    ids=["shared memory", "registers", "compile time"],
)
def test_resources_are_learned_whatever_the_tunables_are_called(figures):
    space = Space(p=pow2(1, 64), q=pow2(1, 64), style=["a", "b"])
    heuristic, problem = lookup(Heuristic, "resources"), make_problem(space)
    huge, modest = Config(p=64, q=32, style="a"), Config(p=16, q=8, style="b")
    assert not heuristic.defer(problem, huge)
    for config in space.where(lambda p, q: max(p, q) <= 4):
        heuristic.observe(problem, Trial(config, "ok", 1.0, **figures(config["p"] * config["q"])))
    assert (heuristic.defer(problem, huge), heuristic.defer(problem, modest)) == (True, False)
    assert heuristic.reject(problem, huge) is None
