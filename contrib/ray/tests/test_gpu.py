import pytest
import ray

import tunefork


@pytest.mark.gpu
def test_a_triton_matmul_is_tuned_on_the_gpu_of_a_local_ray():
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def matmul(a, b, c, stride_b, SIZE: tl.constexpr, BLOCK: tl.constexpr, SKIP: tl.constexpr):
        rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
        columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
        steps = tl.arange(0, 32)
        total = tl.zeros((BLOCK, BLOCK), tl.float32)
        for k in range(SKIP * 32, SIZE, 32):
            left = tl.load(a + rows * SIZE + k + steps[None, :])
            total += tl.dot(left, tl.load(b + columns * stride_b + k + steps[:, None]))
        tl.store(c + rows * SIZE + columns, total.to(tl.float16))

    ray.shutdown()  # The other tests' cluster has no real GPU.
    a, b = torch.randn(2, 512, 512, device="cuda", dtype=torch.float16)
    b, c = b.T, torch.zeros_like(a)
    result = tunefork.tune(
        matmul,
        (a, b, c, b.stride(1)),
        {"SIZE": 512},
        space=tunefork.Space(BLOCK=[32, 64, 48], SKIP=[0, 1], num_warps=4),
        grid=lambda meta: (512 // meta["BLOCK"],) * 2,
        reference=lambda a, b, c, stride_b, SIZE: a @ b,
        heuristics=[],
        strategy="exhaustive",
        provider="ray:inner=cuda",
    )
    print(f"{result.elapsed_s:.1f} s", *result.notes, *result.trials, sep="\n")
    statuses = {(trial.config["BLOCK"], trial.config["SKIP"]): trial.status for trial in result.trials}
    assert statuses == {
        **{(block, 0): "ok" for block in (32, 64)},
        **{(block, 1): "wrong" for block in (32, 64)},
        **{(48, skip): "compile_error" for skip in (0, 1)},
    }
    assert (result.checked, result.best.final_rank, result.stopped) == ("reference", 1, "done")
    assert 1 < result.best.time_us < 500
    assert {run.device for run in result.baseline_runs} >= {result.best.device}
    assert "/cuda:" in result.best.device
    assert not [note for note in result.notes if note.startswith(("left out", "lost", "stopped compiling"))]
    assert not c.any()
    assert not ray.is_initialized()
