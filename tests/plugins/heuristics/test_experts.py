import pytest

from support.problems import H100, make_problem
from tunefork import Config, Heuristic, KernelSource, lookup
from tunefork_heuristics import models
from tunefork_kernels.moe_routing import route

KERNEL = lookup(KernelSource, "fused_moe").build(H100)
TILED = lookup(Heuristic, "tiled")


def layer(**sizes):
    return make_problem(KERNEL.space, shape={**KERNEL.shape, **sizes}, dtype="bfloat16", op=KERNEL.op)


def tile(height, group=16):
    return Config(dict(zip(KERNEL.space.tunables, (height, 128, 64, group, 8, 3), strict=True)))


@pytest.mark.parametrize(
    ("tokens", "experts", "topk"), [(1, 8, 2), (64, 256, 8), (512, 64, 8), (4096, 8, 2), (9, 4, 4)]
)
@pytest.mark.parametrize("height", [16, 64])
def test_the_expected_blocks_are_those_of_a_real_routing(tokens, experts, topk, height):
    rows = route(tokens, experts, topk)[1].flatten().bincount()
    real = (int(rows.count_nonzero()), int((rows / height).ceil().sum()))
    assert models._expert_blocks(tokens, experts, topk, height) == pytest.approx(real, rel=0.1)


def test_tiles_follow_the_rows_of_an_expert_and_not_the_tokens():
    few, many = layer(M=1024, E=256, TOPK=2, N=2048), layer(M=1024)
    assert next(TILED.suggest(few))["BLOCK_SIZE_M"] <= 32
    assert next(TILED.suggest(many))["BLOCK_SIZE_M"] >= 128
    assert (TILED.defer(few, tile(128)), TILED.defer(many, tile(128))) == (True, False)


def test_grouping_pays_only_where_an_expert_has_several_blocks():
    gains = [TILED.estimate(layer(M=m), tile(64, 1)) / TILED.estimate(layer(M=m), tile(64)) for m in (8, 4096)]
    assert gains[0] == pytest.approx(1)
    assert gains[1] > 1.15


def test_with_a_size_missing_it_gives_no_estimate_and_defers_no_tile_for_its_height():
    problem = make_problem(KERNEL.space, shape={"M": 8, "N": 64, "K": 64}, dtype="bfloat16", op=KERNEL.op)
    assert (TILED.estimate(problem, tile(128)), TILED.defer(problem, tile(128))) == (None, False)
