import subprocess
import sys

import pytest
import tunefork_inductor

pytestmark = pytest.mark.gpu


def compile_and_check(rows):
    """How many choices Inductor timed for each GEMM, with empty caches of its own."""
    import torch
    from torch._inductor import select_algorithm
    from torch._inductor.utils import fresh_cache

    counts = []
    x, w = (torch.randn(size, device="cuda", dtype=torch.bfloat16) for size in ((rows, 512), (512, 1024)))
    savers = select_algorithm.get_algorithm_selector_cache().feedback_saver_fns
    savers.append(saver := lambda timings, *_: counts.append(len(timings)))
    torch.compiler.reset()
    try:
        with fresh_cache():
            out = torch.compile(lambda x, w: (x @ w).relu(), options={"max_autotune": True})(x, w)
    finally:
        savers.remove(saver)
    torch.testing.assert_close(out.float(), (x.float() @ w.float()).relu(), rtol=2e-2, atol=2e-2)
    return counts


def test_a_compile_times_a_shortlist_and_the_next_only_the_winner(warned):
    tunefork_inductor.enable()
    assert compile_and_check(2048) == [4]
    shown = subprocess.run([sys.executable, "-m", "tunefork", "show"], capture_output=True, text=True, check=True)
    assert "inductor_mm" in shown.stdout
    assert "M=2048,N=1024,K=512" in shown.stdout
    assert compile_and_check(2048) == [2]
    assert not warned()
