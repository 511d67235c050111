"""Mode `background` tunes a kernel again on real data. With no GPU, `support.card.retuning` does the same."""

import pytest
import torch
import triton
import triton.language as tl

import tunefork
from support.processes import wait_until
from tunefork import kit


@pytest.mark.gpu
def test_a_kernel_that_was_tuned_on_dummy_lengths_is_tuned_again_on_real_ones(monkeypatch):
    """One program for each row takes microseconds on dummy lengths, and milliseconds on real ones."""
    for name in ("GAP_S", "MAX_GAP_S", "PACE_S"):
        monkeypatch.setattr(f"tunefork._online.monitoring.monitor.{name}", 0.0)
    rows, width, many = 16, 1 << 20, 4096

    @triton.jit
    def row_sums(X, Lengths, Sums, width, SPLITS: tl.constexpr):
        row, split = tl.program_id(1), tl.program_id(0)
        length, total = tl.load(Lengths + row), tl.zeros([128], tl.int32)
        for start in range(split * 128, length, SPLITS * 128):
            at = start + tl.arange(0, 128)
            total += tl.load(X + row * width + at, at < length, 0)
        tl.atomic_add(Sums + row, tl.sum(total))

    def tuned():
        configs = [triton.Config({"SPLITS": splits}) for splits in (1, many)]
        return tunefork.autotune(configs, key=["width"], mode="background")(row_sums)

    def launch(kernel, lengths):
        sums = torch.zeros_like(lengths)
        kernel[lambda meta: (meta["SPLITS"], rows)](x, lengths, sums, width)
        return sums

    def splits_on(kernel, lengths):
        assert launch(kernel, lengths).equal(lengths)
        return kernel.best_config.kwargs["SPLITS"]

    x = torch.ones(rows, width, dtype=torch.int32, device="cuda")
    dummy, real = (torch.full((rows,), length, dtype=torch.int32, device="cuda") for length in (1, width))
    launch(tuned(), dummy)
    tunefork.wait()
    kernel = tuned()  # Its winner comes from the store.
    assert [splits_on(kernel, dummy) for _ in range(3)] == [1, 1, 1]

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # Every call is due for a sample.
        captured = [launch(kernel, real) for _ in range(10)]
    graph.replay()
    assert (captured[-1].equal(real), kit.slices.is_busy) == (True, False)

    assert wait_until(lambda: splits_on(kernel, real) == many or kit.slices.is_busy, 120)
    tunefork.wait()
    (record,) = tunefork.stored()
    assert (splits_on(kernel, real), record.result.best.config["SPLITS"], record.result.checked) == (many, many, "vote")
