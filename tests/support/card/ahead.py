"""Run with a scripted libcuda: `compile_ahead`, from the pass to the tuning that finds its binaries."""

import os
import tempfile
import time
from concurrent.futures import Future
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

import tunefork
from support.card.scripted_card import plug_in
from tunefork_kit.isolated.backlog import backlog


@triton.jit
def fill(X, n, VALUE: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(X + at, VALUE, at < n)


def configs(*blocks):
    return [triton.Config({"BLOCK": block}) for block in blocks]


def compiled(folder):
    """How many binaries there are, once the background has nothing left to do."""
    until = time.monotonic() + 300
    while backlog()._unfinished and time.monotonic() < until:
        time.sleep(0.02)
    return len(list(Path(folder).rglob("*.cubin")))


def main(cache, store):
    plug_in()
    os.environ["TRITON_CACHE_DIR"] = cache
    tunefork.install(summary=False, store=store)
    log, x = Path(os.environ["DRIVER_LOG"]), torch.zeros(256)
    ours, lone = tunefork.autotune(configs(32, 64), ["n"])(fill), triton.autotune(configs(16), [])(fill)
    broken = tunefork.autotune(configs(3, 128), ["n"])(fill)
    early = ours[(1,)]
    lone[(1,)](x, 256, 0)  # It has a shortcut from now on.

    log.write_text("")
    with tunefork.compile_ahead():

        class OwnRun(triton.runtime.Autotuner):
            def run(self, *args, **kwargs):
                self.cache["key"] = "picked from launches that did nothing"

        own, kept = OwnRun(fill, fill.arg_names, configs(32, 64), [], None, None), fill.run
        tunefork.install()
        assert ours[(1,)](x, 256, 1) is early(x, 256, 1) is None
        for _ in range(2):
            launches = [ours[(1,)](x, 256, 1), lone[(1,)](x, 256, 0), fill[(1,)](x, 256, 2, 8), own[(1,)](x, 256, 3)]
            assert launches == [None] * 4
        broken[(1,)](x, 256, 1)
        fill[(1,)](x)  # The real call will report this.
        with pytest.raises(tunefork.UsageError, match="inside compile_ahead"):
            tunefork.tune(fill, (x, 256, 1), space=configs(32), grid=(1,))
    assert "launch" not in log.read_text()
    assert (ours.cache, own.cache, tunefork.stored(store=store)) == ({}, {}, [])

    # Other sizes that specialise alike, while the compiles are still under way.
    ours[(1,)](torch.zeros(512), 512, 1)
    assert [(trial.status, trial.compile_s) for trial in ours.results[512, "torch.float32"].trials] == [
        ("ok", None)
    ] * 2
    broken[(1,)](x, 256, 1)
    assert [trial.status for trial in broken.results[256, "torch.float32"].trials] == ["compile_error", "ok"]
    assert compiled(cache) == 1 + 2 + 1 + 2 + 1
    log.write_text("")
    assert kept(x, 256, 2, 8, grid=(1,), warmup=False) is fill[(1,)](x, 256, 2, 8)
    assert log.read_text().count("launch") == 2
    own[(1,)](x, 256, 3)
    assert own.cache
    assert compiled(cache) == 7

    # A budget is not spent on waiting for what is queued behind other kernels.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backlog(), "pending", lambda *_: [Future()])
        result = tunefork.tune(fill, (x, 256, 4), space=configs(32, 64), grid=(1,), budget=60, store=False)
    assert ([trial.status for trial in result.trials], result.stopped) == (["ok", "ok"], "done")

    # With a stored winner, only that is compiled.
    os.environ["TRITON_CACHE_DIR"] = f"{cache}/second"
    with tunefork.compile_ahead():
        tunefork.autotune(configs(32, 64), ["n"])(fill)[(1,)](torch.zeros(512), 512, 1)
    assert compiled(f"{cache}/second") == 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as store:
        main(cache, store)
