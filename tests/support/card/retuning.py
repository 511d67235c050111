"""Part of `ahead`: a kernel on its quickest path is sampled, and tuned again on real data."""

import os
from pathlib import Path

import torch
import triton
import triton.language as tl

import tunefork
from support.card.real_times import World, cost_us
from support.card.scripted_card import ScriptedCard
from tunefork import kit
from tunefork._online.monitoring.evidence import NEEDED
from tunefork._online.monitoring.monitor import GAP_S
from tunefork_triton.autotune.driver import driver_of


@tunefork.autotune([triton.Config({"splits": splits}) for splits in (1, 16)], key=[], mode="background")
@triton.jit
def spread(X, length, splits: tl.constexpr):
    tl.store(X + tl.arange(0, splits), tl.load(length))


def launch(world, length):
    """The grid of the one launch that a call makes, and whether the call went the long way."""
    (log := Path(os.environ["DRIVER_LOG"])).write_text("")
    world.sampled_us, ways = cost_us(1, length), len(LONG_WAYS)
    spread[lambda meta: (meta["splits"],)](X, torch.tensor([length], dtype=torch.int32))
    (line,) = (line for line in log.read_text().splitlines() if line.startswith("launch"))
    return int(line.split()[2]), len(LONG_WAYS) > ways


X, LONG_WAYS = torch.zeros(16), []


def on_real_data(patch):
    world = World().plug_in(patch, ScriptedCard())
    cache = driver_of(spread).launch_cache
    long_way, cache._long_way = cache._long_way, lambda *call: LONG_WAYS.append(None) or long_way(*call)
    launch(world, 1)
    tunefork.wait()
    assert [launch(world, 1) for _ in range(2)] == [(1, True), (1, False)]
    for _ in range(NEEDED["slower"]):
        world.now += GAP_S
        assert [launch(world, 1000) for _ in range(2)] == [(1, True), (1, False)]
    world.now += GAP_S
    assert (launch(world, 1000), kit.slices.is_busy) == ((1, True), True)
    tunefork.wait()
    assert [launch(world, 1000) for _ in range(2)] == [(16, True), (16, False)]
    assert [each.result.best.config["splits"] for each in tunefork.stored() if each.result.name == "spread"] == [16]
    world.now += GAP_S
    assert (launch(world, 1000), world.samples) == ((16, True), NEEDED["slower"] + 1)
