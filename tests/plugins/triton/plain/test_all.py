"""`--all` and `--widen`, with real checks and made-up times."""

import pytest
import torch
import triton
import triton.language as tl

import tunefork


def double(X, Y, n, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, 2 * tl.load(X + at, at < n), at < n)


def total(X, Y, n, BLOCK: tl.constexpr):
    """It has no mask, so the tile must divide n."""
    sums = tl.full((BLOCK,), 0, tl.float32)
    for start in range(0, n, BLOCK):
        sums += tl.load(X + start + tl.arange(0, BLOCK))
    tl.store(Y, tl.reduce(sums, 0, tl.standard._sum_combine))


def doubled(kernel, device, n=100, seed=2, **options):
    x, y = torch.randn(n, device=device), torch.empty(n, device=device)
    kernel[(triton.cdiv(n, 64),)](x, y, n, seed, 64, **options)
    assert y.equal(2 * x)


def totalled(kernel, device, n):
    x, y = torch.rand(1024, device=device), torch.empty(1, device=device)
    kernel[(1,)](x, y, n, 32)
    torch.testing.assert_close(y[0], x[:n].sum())


def install(**settings):
    """On a busy host, the usual budget would end a search before it has tried every config."""
    tunefork.install(all=True, summary=False, **{"budget": 600, **settings})


def test_a_faster_config_is_launched_and_stored_and_lengths_in_its_bucket_do_not_retune(device, timed, launched):
    provider, launches = timed(), launched(kernel := triton.jit(double))
    install()
    for n, seed in ((100, 2), (101, 2 << 20), (127, 3)):
        doubled(kernel, device, n, seed)
    assert (launches, provider.count()) == ([{"num_warps": 16}] * 3, 1)
    (record,) = tunefork.stored()
    assert (record.result.checked, record.result.baseline.config) == ("reference", {"num_warps": 4})
    assert (record.key["n"], record.key["BLOCK"], "seed" in record.key) == (128, 64, False)

    launches = launched(again := triton.jit(double))
    doubled(again, device)
    doubled(again, device, 300)
    doubled(again, device, 300, num_warps=2)
    assert ([each["num_warps"] for each in launches], provider.count()) == ([16, 16, 8], 3)


@pytest.mark.parametrize(("written_us", "other_us"), [(100, 98.5), (3, 2.85)])
def test_the_launch_stays_as_written_unless_it_is_beaten_beyond_noise(device, timed, launched, written_us, other_us):
    timed(cost=lambda num_warps: written_us if num_warps == 4 else other_us)
    launches = launched(kernel := triton.jit(double))
    install()
    doubled(kernel, device)
    assert (launches, tunefork.stored()[0].result.speedup) == ([{}], 1)


def test_a_launch_that_changes_nothing_stays_as_written(device, timed, launched):
    timed()
    launches = launched(kernel := triton.jit(double))
    install()
    kernel[(1,)](x := torch.ones(8, device=device), x.clone(), 0, 2, 64)
    assert launches == [{}]


@pytest.mark.parametrize("check", [True, "bits"])
def test_an_answer_of_zeros_proves_nothing(device, timed, launched, check):
    timed()
    launches = launched(kernel := triton.jit(double))
    install(check=check)
    zeros = torch.zeros(64, dtype=torch.int32, device=device)
    kernel[(1,)](zeros, torch.ones_like(zeros), 64, 2, 64)
    kernel[(1,)](zeros[:32] + 1, zeros, 32, 2, 64)
    assert launches == [{}, {"num_warps": 16}]


def test_a_launch_in_place_has_a_key_of_its_own(device, timed, launched):
    timed()
    launches = launched(kernel := triton.jit(double))
    install()
    doubled(kernel, device)
    kernel[(2,)](x := torch.ones(100, device=device), x, 100, 2, 64)
    assert (launches, set(x.tolist())) == ([{"num_warps": 16}, {}], {2})


def test_the_launch_as_written_outweighs_any_majority(device, timed, launched):
    def tile_sized(X, Y, n, BLOCK: tl.constexpr):
        for start in range(0, n, BLOCK):
            at = start + tl.arange(0, BLOCK)
            tl.store(Y + at, tl.load(X + at) + (BLOCK == 32))

    timed(cost=lambda BLOCK, num_warps: 100 if BLOCK == 32 else 10)
    launches = launched(kernel := triton.jit(tile_sized))
    install(widen=True, fail_on="wrong")
    kernel[(1,)](x := torch.rand(128, device=device), y := torch.empty_like(x), 128, 32)
    assert (launches, y.equal(x + 1)) == ([{}], True)
    assert {trial.config["BLOCK"] for trial in tunefork.stored()[0].result.trials if trial.status == "wrong"} == {
        16,
        64,
    }


@pytest.mark.parametrize("mode", ["tune", "frozen", "background"])
def test_another_tile_runs_only_at_sizes_like_those_that_it_was_checked_at(device, timed, launched, mode):
    timed(cost=lambda BLOCK, num_warps: 6400 / BLOCK + (num_warps != 4))
    install(widen=True)
    totalled(triton.jit(total), device, 256)
    install(mode=mode)
    launches = launched(kernel := triton.jit(total))
    for n in (256, 224, 256, 224):
        totalled(kernel, device, n)
        tunefork.wait()
    assert [each.get("BLOCK") for each in launches[2:]] == [64, None]


def test_bits_admits_only_configs_that_keep_every_bit(device, timed, launched):
    timed(cost=lambda BLOCK, num_warps: 6400 / BLOCK + (num_warps != 4))
    launches = launched(kernel := triton.jit(total))
    install(widen=True, check="bits")
    totalled(kernel, device, 1024)
    assert (launches, tunefork.stored()[0].result.checked) == ([{}], "bits")


def test_under_bits_a_new_size_is_checked_and_a_new_seed_is_not(device, timed):
    provider, kernel = timed(), triton.jit(double)
    install(check="bits")
    for n, seed in ((100, 2), (100, 3), (100, 5), (101, 5)):
        doubled(kernel, device, n, seed)
    assert (provider.count(), provider.count("check")) == (1, 1)


def test_a_later_mode_off_ends_it(device, timed, launched):
    timed()
    launches = launched(kernel := triton.jit(double))
    for mode in ("off", "tune", "off"):
        install(mode=mode)
        doubled(kernel, device)
    assert [each.get("num_warps") for each in launches[-2:]] == [16, None]


def test_frozen_mode_takes_no_other_keys_winner_and_can_fail_on_a_miss(device, timed, launched):
    provider = timed()
    install()
    doubled(triton.jit(double), device)
    install(mode="frozen")
    launches = launched(kernel := triton.jit(double))
    doubled(kernel, device)
    doubled(kernel, device, 200)
    assert (launches, provider.count()) == ([{"num_warps": 16}, {}], 1)
    install(on_miss="error")
    with pytest.raises(tunefork.Miss, match="double has no winner"):
        doubled(kernel, device, 400)


def test_in_the_background_the_launch_as_written_runs_until_the_winner_is_known(device, timed, launched):
    provider, launches = timed(), launched(kernel := triton.jit(double))
    install(mode="background")
    doubled(kernel, device)
    tunefork.wait()
    doubled(kernel, device)
    assert (launches, provider.count()) == ([{}, {"num_warps": 16}], 1)


def test_in_a_capture_a_new_key_runs_as_written_and_is_tuned_later(device, timed, launched, monkeypatch, caplog):
    provider, launches = timed(), launched(kernel := triton.jit(double))
    install()
    for n in (100, 128):  # Triton compiles anew for the second, so its winner needs a check.
        with monkeypatch.context() as patch:
            patch.setattr(type(provider), "capturing", lambda self, device: True)
            doubled(kernel, device, n)
        doubled(kernel, device, n)
    assert (launches, provider.count(), caplog.text) == ([{}, {"num_warps": 16}] * 2, 1, "")


@pytest.mark.gpu
def test_a_graph_holds_the_winner_of_a_known_key_and_the_launch_as_written_for_a_new_one():
    install()
    kernel, graph, x = triton.jit(double), torch.cuda.CUDAGraph(), torch.randn(1 << 20, device="cuda")
    whole, part = torch.empty_like(x), torch.zeros_like(x)
    kernel[(1024,)](x, whole, len(x), 2, 1024)
    with torch.cuda.graph(graph):
        kernel[(1024,)](x, whole, len(x), 2, 1024)
        kernel[(2,)](x, part, 2048, 2, 1024)
    x.normal_()
    graph.replay()
    assert (whole.equal(2 * x), part[:2048].equal(2 * x[:2048]), len(tunefork.stored())) == (True, True, 1)


@pytest.mark.parametrize(
    ("settings", "is_tuned"),
    [
        ({"only": "*test_all:dou*"}, True),
        ({"only": ["other.*", "double"]}, True),
        ({"only": "other.*"}, False),
        ({"only": "*test_all", "skip": "*:double"}, False),
        ({"mode": "off"}, False),
    ],
)
def test_globs_and_mode_off_narrow_it(device, timed, settings, is_tuned):
    provider = timed()
    install(**settings)
    doubled(triton.jit(double), device)
    assert provider.count() == is_tuned


def test_what_heuristics_fill_in_counts_as_written_and_autotuned_kernels_are_tuned_once(device, timed, launched):
    provider, launches = timed(), launched(inner := triton.jit(double))
    install()
    kernel = triton.heuristics({"BLOCK": lambda named: 128, "num_warps": lambda named: 2})(inner)
    kernel[(1,)](x := torch.randn(100, device=device), y := torch.empty_like(x), 100, 2)
    assert (launches, y.equal(2 * x)) == ([{"BLOCK": 128, "num_warps": 8}], True)
    tuned = triton.autotune([triton.Config({"BLOCK": 128}, warps) for warps in (1, 2)], [])(inner)
    tuned[(1,)](x, y, 100, 2)
    assert (launches[-1]["num_warps"], provider.count()) == (2, 2)


@pytest.mark.parametrize("has_heuristics", [False, True])
def test_a_compiled_graph_gets_the_launch_as_written_with_no_break(monkeypatch, has_heuristics):
    monkeypatch.setattr("torch.utils._triton.has_triton", lambda: True)  # Dynamo looks for kernels only with a GPU.
    torch._dynamo.reset()
    install()
    kernel, launches = triton.jit(double), []
    kernel = triton.heuristics({"BLOCK": lambda named: 64})(kernel) if has_heuristics else kernel

    def step(x, y):
        kernel[(2,)](x, y, 100, 2, **({} if has_heuristics else {"BLOCK": 64}))
        return y

    def backend(graph, inputs):
        launches.extend(node for node in graph.graph.nodes if "kernel_idx" in node.kwargs)
        return lambda *inputs: inputs[:1]

    torch.compile(step, backend=backend, fullgraph=True)(torch.ones(100), torch.ones(100))
    assert (len(launches), tunefork.stored()) == (1, [])


def test_a_launch_that_is_amiss_raises_as_under_triton(device, timed):
    provider, kernel = timed(), triton.jit(double)
    install()
    with pytest.raises(TypeError, match="BLOCK"):
        kernel[(1,)](x := torch.ones(8, device=device), x, 8, 2)
    assert provider.count() == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"only": "x"}, "narrows --all"), ({"all": "x.*"}, "True or False"), ({"all": True, "skip": [3]}, "takes globs")],
)
def test_a_selection_that_makes_no_sense_is_refused(settings, message):
    with pytest.raises(tunefork.UsageError, match=message):
        tunefork.install(**settings)
