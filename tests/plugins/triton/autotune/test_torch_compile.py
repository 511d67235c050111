"""What torch.compile and wrap_triton put in a graph. test_production.py launches such graphs on a GPU."""

import os
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor

import tunefork
from support.scripted import Meter
from tunefork import Adapter, Space

SPACE = Space(BLOCK=[16, 32, 64, 128, 256, 512, 1024], num_warps=[2, 4])


@triton.jit
def double(X, n, BLOCK: tl.constexpr, EVEN: tl.constexpr = False):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(X + at, 2 * tl.load(X + at, at < n), at < n)


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


@pytest.fixture(autouse=True)
def kernels_are_recognised(monkeypatch):
    """Dynamo looks for kernels only where there is a GPU."""
    monkeypatch.setattr("torch.utils._triton.has_triton", lambda: True)
    torch._dynamo.reset()


def store_winner(n, block, fn=double):
    kernel = tunefork.autotune(SPACE, ["n"], provider=Meter(lambda BLOCK, num_warps: abs(BLOCK - block) + num_warps))(
        fn
    )
    tuner = tunefork.lookup(Adapter, "triton").tuner(kernel)
    tuner.pick(tuner.describe((torch.ones(n), n), {}, grid))


def configs_in(graph):
    (node,) = (node for node in graph.graph.nodes if "kernel_idx" in node.kwargs)
    return [config.kwargs for config in kernel_side_table.get_kernel(node.kwargs["kernel_idx"]).configs]


def compiled(kernel, *sizes, dynamic=False, grid=grid):
    """The configs of each graph that was made."""
    graphs = []

    def fn(x):
        kernel[grid](x, x.numel())
        return x

    def backend(graph, inputs):
        graphs.append(configs_in(graph))
        return lambda *inputs: [None] * len(graph.graph.output_node().args[0])

    for size in sizes:
        torch.compile(fn, backend=backend, fullgraph=True, dynamic=dynamic)(torch.ones(size))
    return graphs


def test_each_graph_gets_the_stored_winner_of_its_shape():
    store_winner(1000, 64)
    store_winner(4000, 512)
    assert compiled(tunefork.autotune(SPACE, ["n"])(double), 1000, 4000) == [[{"BLOCK": 64}], [{"BLOCK": 512}]]


def test_with_no_winner_a_graph_gets_a_short_list_and_when_frozen_the_nearest(caplog):
    store_winner(1000, 64)
    (configs,) = compiled(tunefork.autotune(SPACE, ["n"])(double), 3000)
    assert (len(configs), configs[0]) == (4, {"BLOCK": 64})
    assert "has no winner for a compiled graph" in caplog.text
    assert compiled(tunefork.autotune(SPACE, ["n"], mode="frozen")(double), 3000) == [[{"BLOCK": 64}]]


def test_a_dynamic_graph_is_kept_for_as_long_as_the_pruner_decides_alike():
    store_winner(1000, 512)
    fits = {"early_config_prune": lambda configs, named, **_: [c for c in configs if c.kwargs["BLOCK"] <= named["n"]]}
    kernel = tunefork.autotune(SPACE, ["n"], fits, mode="frozen")(double)
    assert compiled(kernel, 1000, 900, 20, dynamic=True) == [[{"BLOCK": 512}], [{"BLOCK": 16}]]


def test_heuristics_inside_and_outside_are_no_graph_break():
    rule, tune = triton.heuristics({"EVEN": lambda named: named["n"] % 64 == 0}), tunefork.autotune(SPACE, ["n"])
    store_winner(1024, 64)
    store_winner(1024, 64, rule(double))
    assert compiled(tune(rule(double)), 1024) == [[{"BLOCK": 64, "EVEN": True}]]
    assert compiled(rule(tune(double)), 1024) == [[{"BLOCK": 64}]]


def test_wrap_triton_gets_the_stored_winner():
    store_winner(1000, 128)
    kernel = tunefork.autotune(SPACE, ["n"])(double)

    def fn(x):
        torch.library.wrap_triton(kernel)[grid](x, x.numel())

    assert configs_in(make_fx(fn, tracing_mode="symbolic")(torch.ones(1000))) == [{"BLOCK": 128}]


def test_a_tuned_function_is_decided_outside_of_the_graph():
    scale = tunefork.autotune(Space(x=[3, 2]), provider=Meter())(lambda data, x: data * x)
    assert torch.compile(lambda data: scale(data) + 1, backend="eager")(torch.ones(2)).tolist() == [3, 3]


@pytest.mark.parametrize("own", [False, True], ids=["derived", "by the kernel's heuristics"])
def test_a_dynamic_graph_is_guarded_only_on_what_its_derived_arguments_need(own):
    @triton.jit
    def tiled(X, N, BM: tl.constexpr, BN: tl.constexpr, EVEN_N: tl.constexpr):
        tl.store(X, 1.0)

    inner = triton.heuristics({"EVEN_N": lambda named: False})(tiled) if own else tiled
    kernel = tunefork.autotune(Space(BM=[16, 32], BN=[16]), [], mode="frozen")(inner)
    graphs = compiled(kernel, 32, 48, 64, 33, 35, dynamic=True, grid=(1,))
    assert [configs[0]["EVEN_N"] for configs in graphs] == ([False] if own else [True, False])


def operators(name, forward=None, backward=None):
    """A `triton_op` that may launch one kernel, and whose backward pass may launch another."""

    def define(suffix, kernel):
        def launch(x: torch.Tensor) -> torch.Tensor:
            y = x.clone()
            if kernel is not None:
                torch.library.wrap_triton(kernel)[grid](y, y.numel())
            return y

        return torch.library.triton_op(f"tunefork_tests::{name}_{suffix}", launch, mutates_args=())

    operator, gradient = define("forward", forward), define("backward", backward)
    operator.register_autograd(lambda context, outer: gradient(outer))
    return operator


def cache_key(fn, x, dynamic=False):
    """The key under which AOTAutograd looks for the compiled graph. Nothing is compiled."""
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache

    keys = []

    def look_up(key, *args, **kwargs):
        keys.append(key)
        raise KeyboardInterrupt  # PyTorch would take any other exception for a miss.

    torch._dynamo.reset()
    with mock.patch.object(AOTAutogradCache, "_lookup", look_up), pytest.raises(KeyboardInterrupt):
        torch.compile(fn, fullgraph=True, dynamic=dynamic)(x)
    return keys[0]


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("tuned", ["forward", "backward"])
def test_the_cache_key_of_a_graph_changes_with_the_configs_inside_its_operators_and_only_then(tuned, dynamic):
    kernel = tunefork.autotune(SPACE, ["n"], mode="frozen")(double)
    operator = operators(f"{tuned}_{dynamic}", **{tuned: kernel})

    def key():
        return cache_key(lambda x: operator(x + 1), torch.ones(1000, requires_grad=True), dynamic)

    guessed = key()
    assert key() == guessed
    store_winner(1000, 128)
    stored = key()
    assert stored != guessed
    store_winner(4000, 512)
    assert key() == stored


class Doubling(TwoTensor):
    """Its sine is the operator that a test defines."""

    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs):
        if func is torch.ops.aten.sin.default:
            return torch.ops.tunefork_tests.subclass_forward(args[0].a)
        return cls(*(func(getattr(args[0], part), *args[1:], **kwargs) for part in "ab"))

    @staticmethod
    def __tensor_unflatten__(inner, meta, size, stride):
        return Doubling(inner["a"], inner["b"], size, stride)

    def _stable_hash_for_caching(self):
        return "doubling"


def test_the_cache_key_covers_an_operator_that_a_tensor_subclass_calls():
    operators("subclass", tunefork.autotune(SPACE, ["n"], mode="frozen")(double))

    def key():
        return cache_key(lambda x: x.sin(), Doubling(torch.ones(1000), torch.ones(1000)))

    guessed = key()
    assert key() == guessed
    store_winner(1000, 128)
    assert key() != guessed


def test_a_graph_with_no_tuned_kernel_keeps_pytorchs_own_cache_key():
    tunefork.autotune(SPACE, ["n"])(double)
    operator, x = operators("untuned", triton.autotune([triton.Config({"BLOCK": 16})], [])(double)), torch.ones(1000)
    assert len(cache_key(lambda x: operator(x), x)) == len(cache_key(lambda x: x + 1, x))


@pytest.mark.parametrize("context", [FakeTensorMode, lambda: torch.device("meta")], ids=["fake", "meta"])
def test_a_launch_on_tensors_with_no_data_settles_nothing(context, store):
    meter = Meter(lambda BLOCK, num_warps: abs(BLOCK - 128) + num_warps)
    kernel = tunefork.autotune(SPACE, ["n"], provider=meter)(double)
    with mock.patch.object(double, "run") as run:
        with context():
            kernel[grid](torch.ones(1000), 1000)
        assert (run.call_args.kwargs["BLOCK"], meter.measured, kernel.cache, [*store.rglob("*.json")]) == (
            16,
            [],
            {},
            [],
        )
        kernel[grid](torch.ones(1000), 1000)
        assert run.call_args.kwargs["BLOCK"] == 128


@pytest.mark.gpu
def test_a_cached_graph_of_an_operator_gives_way_to_the_winner_and_is_then_cached_again(tmp_path, monkeypatch):
    from torch._dynamo.utils import counters
    from torch._inductor.utils import run_and_get_code

    @triton.jit
    def double(X, n, BLOCK: tl.constexpr):  # wrap_triton of PyTorch 2.11 does not fill in a parameter's default.
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(X + at, 2 * tl.load(X + at, at < n), at < n)

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    space, x = Space(BLOCK=[1, 1024]), torch.randn(1 << 22, device="cuda")
    operator = operators("cached", tunefork.autotune(space, ["n"], mode="frozen")(double))

    def compile_anew():
        """The block size in the graph, and whether the graph came from the cache."""
        torch._dynamo.reset()
        counters.clear()
        y, (code,) = run_and_get_code(torch.compile(lambda x: operator(x), fullgraph=True), x)
        assert y.equal(2 * x)
        return 1024 if "'BLOCK': 1024" in code else 1, bool(counters["aot_autograd"]["autograd_cache_hit"])

    # Inductor points Triton at tools of its own, for the whole process.
    with mock.patch.dict(os.environ), triton.knobs.nvidia.scope():
        assert [compile_anew(), compile_anew()] == [(1, False), (1, True)]
        tunefork.autotune(space, ["n"])(double)[grid](x.clone(), x.numel())
        assert [compile_anew(), compile_anew()] == [(1024, False), (1024, True)]


def test_a_launch_that_a_search_makes_of_its_own_kernel_settles_nothing():
    def cost(BLOCK, num_warps):
        kernel[grid](torch.ones(7), 7)  # As a reference may.
        return abs(BLOCK - 128) + num_warps

    kernel = tunefork.autotune(SPACE, ["n"], provider=Meter(cost), store=False)(double)
    with mock.patch.object(double, "run"):
        kernel[grid](torch.ones(1000), 1000)
    assert [key[0] for key in kernel.cache] == [1000]
