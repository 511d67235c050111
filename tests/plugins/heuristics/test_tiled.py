import attrs
import pytest

from support.problems import H100, make_problem
from tunefork import Config, Heuristic, KernelSource, Space, lookup, pow2

TILED = lookup(Heuristic, "tiled")
SPACE = Space(BM=pow2(16, 256), BN=pow2(32, 256), BK=pow2(32, 256), num_warps=[2, 4, 8], num_stages=range(2, 6))


def matmul(M=4096, N=4096, K=4096, dtype="bfloat16", space=SPACE, fn=lambda M, N, K, EVEN_K: None):
    shape = {"M": M, "N": N, "K": K}
    return make_problem(space, fn=fn, shape=shape, kwargs=shape, dtype=dtype, parameters=("M", "N", "K", "EVEN_K"))


@pytest.mark.parametrize(
    ("tunables", "applies"),
    [
        ({"BLOCK_SIZE_M": [16], "BLOCK_SIZE_N": [16]}, True),
        ({"block_m": [16], "block_n": [16]}, True),
        ({"BLOCK": [16]}, False),
        ({"BM": ["big"], "BN": [16]}, False),
    ],
)
def test_it_applies_to_kernels_tiled_in_two_dimensions(tunables, applies):
    assert TILED.applies(matmul(space=Space(**tunables))) == applies


def test_tiles_are_scaled_to_the_shape_and_stay_inside_the_space():
    large, thin = list(TILED.suggest(matmul())), list(TILED.suggest(matmul(M=20)))
    assert all(config in SPACE for config in large + thin)
    assert (large[1]["BM"], large[1]["BN"]) == (128, 256)
    assert {config["BM"] for config in thin[1:]} == {32}


@pytest.mark.parametrize("rows", [20, 300, 4096])
def test_the_first_suggestion_has_the_lowest_estimate_of_the_space(rows):
    problem = matmul(M=rows)
    assert TILED.estimate(problem, next(TILED.suggest(problem))) == min(TILED.estimate(problem, each) for each in SPACE)


def test_a_tunable_that_no_estimate_knows_gets_the_defaults_value_or_its_middle_one():
    space = Space(BM=[64], BN=[64], BK=[64], unroll=[4, 1, 2], hint=[True, False])
    problem = matmul(space=space)
    assert {"unroll": 2, "hint": True}.items() <= next(TILED.suggest(problem)).items()
    default = Config(BM=64, BN=64, BK=64, unroll=1, hint=False)
    assert next(TILED.suggest(attrs.evolve(problem, default=default))) == default


def test_tiles_that_leave_processors_idle_come_later():
    first = next(TILED.suggest(matmul(M=512, N=1024)))
    assert (512 // first["BM"]) * (1024 // first["BN"]) >= 99


@pytest.mark.parametrize(
    ("problem", "values", "deferred"),
    [
        (matmul(), (128, 256, 64, 8, 4), False),
        (matmul(), (128, 256, 64, 8, 5), True),
        (matmul(dtype="float32"), (128, 256, 64, 8, 3), True),
        (matmul(), (128, 256, 32, 4, 2), True),
        (matmul(M=16), (64, 64, 64, 4, 3), False),
        (matmul(M=16), (128, 64, 64, 4, 3), True),
    ],
    ids=["fits", "shared memory", "wider dtype", "registers", "small overhang", "large overhang"],
)
def test_what_is_unlikely_to_fit_is_deferred_and_never_rejected(problem, values, deferred):
    config = Config(dict(zip(SPACE.tunables, values, strict=True)))
    assert (TILED.defer(problem, config), TILED.reject(problem, config)) == (deferred, None)


def test_even_k_is_derived_for_each_config():
    assert [TILED.derive(matmul(K=96), Config(BK=size)) for size in (32, 64)] == [{"EVEN_K": True}, {"EVEN_K": False}]


def test_an_even_k_with_a_default_is_left_to_the_kernel():
    assert TILED.derive(matmul(fn=lambda M, N, K, EVEN_K=False: None), Config(BK=32)) == {}


def test_the_ready_splitk_matmul_gets_even_k():
    kernel = lookup(KernelSource, "splitk_matmul").build(H100)
    fields = {"fn": kernel.fn, "op": kernel.op, "parameters": tuple(kernel.fn.arg_names), "kwargs": {"K": 96}}
    problem = make_problem(kernel.space, "triton", **fields)
    assert [TILED.derive(problem, Config(BK=size)) for size in (32, 64)] == [{"EVEN_K": True}, {"EVEN_K": False}]


def test_threads_count_as_warps():
    tile = {"BM": 128, "BN": 256, "BK": 64, "num_stages": 3}
    problem = matmul(space=Space(**{name: [value] for name, value in tile.items()}, threads=[128, 256, 512]))
    assert [TILED.defer(problem, Config(tile, threads=threads)) for threads in (128, 256)] == [True, False]
    assert TILED.estimate(problem, Config(tile, threads=256)) == TILED.estimate(problem, Config(tile, num_warps=8))
    assert Config(tile, threads=128) not in TILED.suggest(problem)
