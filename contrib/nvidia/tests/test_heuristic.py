"""The limits, held to real compiles, which need no card."""

import attrs
import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from tunefork_nvidia.heuristic import Architecture
from tunefork_nvidia.limits import limits_of, staged_bytes

import tunefork
from tunefork import Config, Device, Problem, Space, pow2, testing

SPACE = Space(BM=pow2(16, 256), BN=pow2(32, 256), BK=pow2(32, 128), num_warps=[2, 4, 8], num_stages=range(2, 6))


@triton.jit
def matmul(A, B, C, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, columns, inner = tl.arange(0, BM)[:, None], tl.arange(0, BN)[None, :], tl.arange(0, BK)
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        total = tl.dot(
            tl.load(A + rows * K + start + inner), tl.load(B + (start + inner)[:, None] * BN + columns), total
        )
    tl.store(C + rows * BN + columns, total.to(tl.float16))


def compiled(arch, BM=32, BN=32, BK=32, **options):
    signature = {"A": "*fp16", "B": "*fp16", "C": "*fp16", "K": "i32", **dict.fromkeys(["BM", "BN", "BK"], "constexpr")}
    aligned = {(at,): [["tt.divisibility", 16]] for at in range(4)}
    source = triton.compiler.ASTSource(matmul, signature, {"BM": BM, "BN": BN, "BK": BK}, aligned)
    return triton.compile(source, GPUTarget("cuda", int(arch[3:]), 32), options)


def problem(arch, size=4096, adapter="triton"):
    return Problem(
        name="matmul",
        fn=matmul if adapter == "triton" else print,
        adapter=tunefork.lookup(tunefork.Adapter, adapter),
        space=SPACE,
        device=Device("cuda", vendor="nvidia", arch=arch, processors=128),
        shape=dict.fromkeys("MNK", size),
        dtype="float16",
    )


def config(BM, BN, BK, warps, stages):
    return Config(BM=BM, BN=BN, BK=BK, num_warps=warps, num_stages=stages)


@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_90", "sm_100", "sm_120"])
@pytest.mark.parametrize(("rows", "warps"), [(64, 4), (32, 2)])
def test_the_shared_memory_of_a_pipeline_is_the_compilers(arch, rows, warps):
    actual = compiled(arch, rows, 64, 64, num_warps=warps, num_stages=4).metadata.shared
    assert staged_bytes(limits_of(arch), (rows, 64, 64), warps, 4, 2) == pytest.approx(actual, abs=64)


@pytest.mark.parametrize(("arch", "options"), [("sm_89", {"num_ctas": 2}), ("sm_90", {"num_warps": 6})])
def test_what_it_rejects_does_not_compile(arch, options):
    assert Architecture().reject(problem(arch), Config(options))
    assert Architecture().reject(problem(arch, adapter="python"), Config(options)) is None
    with pytest.raises((ValueError, AssertionError), match=next(iter(options))):
        compiled(arch, **options)


def test_a_listed_config_is_left_to_the_compiler():
    listed = attrs.evolve(problem("sm_90"), space=Space.of([{"num_warps": 64}]))
    assert Architecture().reject(listed, Config(num_warps=64)) is None


def test_hopper_has_clusters_but_no_block_of_64_warps():
    reasons = [Architecture().reject(problem("sm_90"), each) for each in (Config(num_ctas=2), Config(num_warps=64))]
    assert reasons == [None, "num_warps must be a power of two up to 32"]


@pytest.mark.parametrize(
    ("values", "deferred_on"),
    [
        ((128, 256, 64, 8, 4), ["sm_89", "sm_120"]),
        ((128, 256, 64, 8, 5), ["sm_80", "sm_89", "sm_90", "sm_100", "sm_120"]),
        ((256, 256, 32, 8, 2), ["sm_80", "sm_89", "sm_90", "sm_120"]),
        ((32, 128, 32, 4, 3), ["sm_90", "sm_100"]),
    ],
    ids=["shared memory of some", "shared memory of all", "registers or tensor memory", "too short for a warp group"],
)
def test_each_architecture_defers_what_does_not_suit_it(values, deferred_on):
    archs = ["sm_80", "sm_89", "sm_90", "sm_100", "sm_120"]
    assert [arch for arch in archs if Architecture().defer(problem(arch), config(*values))] == deferred_on


def test_it_suggests_the_largest_tile_that_fills_the_card_with_the_stages_that_fit():
    problems = [problem("sm_90"), problem("sm_89"), problem("sm_90", 1024)]
    assert [next(Architecture().suggest(each)) for each in problems] == [
        config(128, 256, 64, 8, 4),
        config(128, 256, 64, 8, 3),
        config(64, 128, 64, 4, 5),
    ]


def test_a_count_of_threads_stands_for_the_warps():
    counted = attrs.evolve(problem("sm_90"), space=Space(BM=[128], BN=[256], BK=[64], threads=[64, 128, 256]))
    assert [Architecture().defer(counted, each) for each in counted.space] == [True, True, False]
    assert next(Architecture().suggest(counted))["threads"] == 256


class TestArchitecture(testing.HeuristicContract):
    @pytest.fixture
    def heuristic(self):
        return "nvidia"

    @pytest.fixture(params=["sm_86", "sm_90", "sm_100"])
    def device(self, request):
        return attrs.evolve(testing.SCRIPTED_DEVICE, vendor="nvidia", arch=request.param)
