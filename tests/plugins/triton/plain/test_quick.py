"""Holds cached plain launches to Triton's own, on the scripted driver. Kernels are compiled, and write nothing."""

import tempfile
from functools import partial
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl

import tunefork
from support.card.launches import in_child, logged, scripted_child
from support.card.scripted_card import ScriptedCard, plug_in
from support.timed import Timed
from tunefork_triton.plain import spaces

ONES = torch.ones(1024)


@pytest.fixture(scope="module")
def child(library, tmp_path_factory):
    with scripted_child(tmp_path_factory.mktemp("launches") / "log") as child:
        yield child


@triton.jit
def fill(X, n, value, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(X + at, value, at < n)


def grid(meta):
    return (-(-meta["n"] // meta["BLOCK"]),)


def install(cost, warps=(2, 8), **settings):
    spaces._WARPS = warps  # It spares compiles, in this file's own process.
    plug_in()
    provider = Timed(ScriptedCard(), cost)
    tunefork._run.plan.pick_provider = lambda device: ("timed", provider)
    tunefork.install(all=True, summary=False, **{"store": tempfile.mkdtemp(), "check": False, **settings})
    return provider


def outcome(launch):
    binary, calls = logged(launch)
    return binary, [line for line in calls.splitlines() if line.startswith("launch")][-1]


def again(launch):
    """The outcome of a second launch, which must not reach Triton's `run`."""
    launch()
    with mock.patch("triton.runtime.jit.compute_cache_key", side_effect=AssertionError, create=True):
        return outcome(launch)


@in_child
def test_a_launch_is_tritons_own_with_the_winners_options_however_it_specialises():
    provider = install(lambda num_warps: 10 + abs(num_warps - 2), widen=False)
    for args in ((ONES, 512, 1.0), (ONES[1:], 512, 1.0), (ONES, 500, 1.0)):
        for given in (grid, (8,), [4, 2]):
            expected = outcome(lambda: fill.run(*args, grid=given, warmup=False, num_warps=2))  # noqa: B023
            assert again(lambda: fill[given](*args)) == expected  # noqa: B023
    assert provider.count() == 1

    tunefork.install(mode="frozen")
    for given, args in (((8,), (ONES, 1024, 1.0)), ((16,), (ONES, 512, 1.0)), ((8,), (ONES.half(), 512, 1.0))):
        assert "threads 128" in again(lambda: fill[given](*args))[1]  # noqa: B023
    tunefork.install(mode="tune")

    seen = []
    fill.add_pre_run_hook(lambda *args, **kwargs: seen.append(args[1]))
    fill[grid](ONES, 512, 1.0)
    assert seen == [512]


@in_child
def test_another_tile_gets_its_own_grid_and_never_a_finished_one():
    install(lambda num_warps, BLOCK=64: 10 if (num_warps, BLOCK) == (2, 128) else 100, warps=(2,), widen=True)
    assert again(lambda: fill[grid](ONES, 512, 1.0))[1].startswith("launch grid 4 threads 64")
    assert again(lambda: fill[(8,)](ONES, 512, 1.0))[1].startswith("launch grid 8 threads 128")
    assert again(lambda: fill[grid](ONES, 512, 1.0))[1].startswith("launch grid 4 threads 64")

    # A program may launch what it gets back with the written grid.
    written = fill.run(ONES, 512, 1.0, grid=None, warmup=True)
    assert fill[grid](ONES, 512, 1.0) is fill[grid](ONES[:512], 512, 1.0) is written

    def either(follows, meta):
        return grid(meta) if follows else (8,)

    # The same kind of grid function, of which only one follows the tile. The tile shows in the warps here.
    assert again(lambda: fill[partial(either, True)](ONES, 512, 1.0))[1].startswith("launch grid 4 threads 64")
    assert outcome(lambda: fill[partial(either, False)](ONES, 512, 1.0))[1].startswith("launch grid 8 threads 128")


@in_child
def test_a_config_whose_answer_cannot_be_seen_never_wins():
    install(lambda num_warps: num_warps, widen=False, check=True)
    assert "threads 128" in again(lambda: fill[(8,)](ONES, 512, 1.0))[1]
