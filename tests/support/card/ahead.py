"""Run with a scripted libcuda: `compile_ahead` and mode `background`, from the first launch to the winner."""

import os
import tempfile
import threading
import traceback
from concurrent.futures import Future
from pathlib import Path
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl

import tunefork
from support.card.retuning import on_real_data
from support.card.scripted_card import ScriptedCard, plug_in
from support.processes import wait_until
from tunefork import kit
from tunefork_kit.isolated.backlog import backlog


@triton.jit
def same(value):
    return value


@triton.jit
def negated(value):
    return -value


@triton.jit
def fill(X, n, VALUE: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(X + at, same(VALUE), at < n)


def configs(*blocks):
    return [triton.Config({"BLOCK": block}) for block in blocks]


def compiled(folder):
    """How many binaries there are, once the background has nothing left to do."""
    assert wait_until(lambda: not backlog()._unfinished, 300)
    return len(list(Path(folder).rglob("*.cubin")))


def blocks_of(kernel):
    return [config.kwargs["BLOCK"] for config in kernel.cache.values()]


def ahead(cache, log, x):
    ours, broken = (tunefork.autotune(configs(*blocks), ["n"])(fill) for blocks in ((64, 32), (3, 128)))
    with tunefork.compile_ahead():
        for kernel in (ours, ours, broken):
            kernel[(1,)](x, 256, 1)
    assert (log.read_text().count("launch"), blocks_of(ours), blocks_of(broken)) == (3, [32], [128])
    assert tunefork.stored() == []

    # Other sizes that specialise alike, while the compiles may still be under way.
    ours[(1,)](torch.zeros(512), 512, 1)
    trials = ours.results[512, "torch.float32"].trials
    assert [(trial.status, trial.compile_s) for trial in trials] == [("ok", None)] * 2
    broken[(1,)](x, 256, 1)
    assert [trial.status for trial in broken.results[256, "torch.float32"].trials] == ["compile_error", "ok"]
    assert compiled(cache) == 3

    # A config that is still being compiled holds up no other.
    class Release(tunefork.Handler):
        def trial(self, trial):
            if not slow.done():
                slow.set_result(None)

    with pytest.MonkeyPatch.context() as patch:
        slow, space = Future(), configs(16, 64)
        patch.setattr(backlog(), "pending", lambda fn, config: [slow] * (config is not None and config["BLOCK"] == 16))
        (rescue := threading.Timer(60, slow.set_result, ["too late"])).start()
        result = tunefork.tune(fill, (x, 256, 1), space=space, grid=(1,), handlers=[Release()], store=False)
        rescue.cancel()
    assert ([trial.status for trial in result.trials], slow.result()) == (["ok", "ok"], None)

    # A budget is not spent on waiting for what is queued behind other kernels.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backlog(), "pending", lambda *_: [Future()])
        result = tunefork.tune(fill, (x, 256, 1), space=configs(32, 64), grid=(1,), budget=60, store=False)
    assert ([trial.status for trial in result.trials], result.stopped) == (["ok", "ok"], "done")


def background(cache, x):
    """All take the same time on this card, so the first wins."""
    kernel = tunefork.autotune(configs(128, 64, 32), ["n"], mode="background", store=False)(fill)
    before = compiled(cache)
    kernel[(1,)](x, 256, 2)
    assert (blocks_of(kernel), compiled(cache)) == ([32], before + 3)
    # A new key gets the binary that is loaded, and the launch cache lets calls through to give slices.
    kernel[(1,)](x, 128, 2)
    assert wait_until(lambda: kernel[(1,)](x, 256, 2) and len(kernel.results) == 2, 300)
    assert (blocks_of(kernel), compiled(cache), kit.slices.is_busy) == ([128, 128], before + 3, False)


def variants_and_unfit_configs(cache, x):
    """A config with a hook cannot be tried before its launch. VALUE is not in the key."""
    hooked = [triton.Config({"BLOCK": block}, pre_hook=lambda named: None) for block in (128, 32, 3)]
    kernel = tunefork.autotune(hooked, ["n"], mode="background", store=False)(fill)
    for value in (4, 5):
        kernel[(1,)](x, 256, value)
    assert blocks_of(kernel) == [32]
    tunefork.wait()
    before = compiled(cache)
    kernel[(1,)](x, 256, 5)
    assert (blocks_of(kernel), compiled(cache)) == ([128], before)


def waiting_for_a_compile(x):
    """A call lends that time, but not while it holds the lock of a kernel whose search may need it."""
    kernel = tunefork.autotune(configs(128, 32), ["VALUE"], mode="background", store=False)(fill)
    with mock.patch.object(kit.slices, "offer_until", wraps=kit.slices.offer_until) as lent:
        for value in (6, 7):
            kernel[(1,)](x, 256, value)
    assert (lent.call_count, lent.call_args.args[0].done()) == (1, True)
    tunefork.wait()


def a_new_shape(log, x):
    """With every binary at hand, launches are made while others are timed. Each must still get its own."""
    kernel = tunefork.autotune(configs(128, 64, 32), ["n"], provider=ScriptedCard(workers=4), store=False)(fill)
    # The first two need compiles. The last has a grid that reads a tensor, which would disturb a timing.
    for n, value, prepared in ((256, 8, 0), (512, 9, 0), (1024, 8, 2), (768, 8, 0)):
        log.write_text("")
        made = []

        def grid(meta, made=made):
            made.append(any(frame.name == "prepare_next" for frame in traceback.extract_stack()))
            return (meta["n"] // meta["BLOCK"] + (int(x.max()) if meta["n"] == 768 else 0),)

        kernel[grid](x, n, value)
        statuses = [trial.status for trial in kernel.results[n, "torch.float32"].trials]
        grids = {int(line.split()[2]) for line in log.read_text().splitlines() if line.startswith("launch")}
        assert (sum(made), statuses, grids) == (prepared, ["ok"] * 3, {n // 128, n // 64, n // 32})


def changed_code(cache, x):
    """The program swaps a function that the kernel calls, after the launch and before the other configs are lowered."""
    global same
    kernel = tunefork.autotune(configs(128, 32), ["n"], mode="background", store=False)(fill)
    before = compiled(cache)
    with kit.slices.computing(), mock.patch("tunefork._online.background._PATIENCE_S", 0):
        kernel[(1,)](x, 256, 3)
        same = negated
    tunefork.wait()
    assert (blocks_of(kernel), kernel.results, compiled(cache)) == ([32], {}, before + 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        plug_in()
        os.environ["TRITON_CACHE_DIR"] = cache
        (log := Path(os.environ["DRIVER_LOG"])).write_text("")
        ahead(cache, log, torch.zeros(256))
        background(cache, torch.zeros(256))
        variants_and_unfit_configs(cache, torch.zeros(256))
        waiting_for_a_compile(torch.zeros(256))
        a_new_shape(log, torch.zeros(1024))
        changed_code(cache, torch.zeros(256))
        with pytest.MonkeyPatch.context() as patch:
            on_real_data(patch)
