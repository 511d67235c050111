"""Programs made at random end as they would after one plain launch of the winner."""

import contextlib
import functools
import random
import threading
import typing

import attrs
import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from hypothesis import HealthCheck, assume, example, given, settings
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from triton.runtime.autotuner import Autotuner

import tunefork
from support.kernels.small_kernels import blocks, grid

N = 64
KINDS = ["tensor", "view", "strided", "aliased", "tuple", "named tuple", "table", "address"]
HOOKS = ["config", "around", "late", "pre_run", "grid"]
TUNERS = ["decorator", "reference", "stock", "bench", "prune", "run"]
MODES = ["autocast", "saved", "checkpoint", "selective", "device"]
THREADS = ["alone", "in a thread", "beside a thread"]


@attrs.frozen
class Recipe:
    kind: str
    hooks: frozenset
    tuner: str
    modes: frozenset
    thread: str


class Pair(typing.NamedTuple):
    data: torch.Tensor
    unused: int


class OwnBench(Autotuner):
    def _bench(self, *args, config, **meta):
        return [time + config.kwargs["BLOCK"] for time in super()._bench(*args, config=config, **meta)]


class OwnPruning(Autotuner):
    def prune_configs(self, kwargs):
        draw(), self.nargs["X"].abs()
        return super().prune_configs(kwargs)[1:]


class OwnRun(Autotuner):
    def run(self, *args, **kwargs):
        return super().run(*args, **kwargs)


def make_kernel(kind):
    """Total += 2 X + Bias. Only a kernel that needs to makes pointers, as tunefork reads that from the source."""

    @triton.jit
    def direct(X, Total, Bias, n, step, PACKED: tl.constexpr, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        where = (Total[0] if PACKED else Total) + at * step
        tl.store(where, tl.load(where) + 2 * tl.load(X + at) + tl.load(Bias))

    @triton.jit
    def indirect(X, Total, Bias, n, step, PACKED: tl.constexpr, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        where = (tl.load(Total) if PACKED else Total).to(tl.pointer_type(tl.float32)) + at * step
        tl.store(where, tl.load(where) + 2 * tl.load(X + at) + tl.load(Bias))

    return indirect if kind in ("table", "address") else direct


def draw():
    return random.random(), np.random.rand(), torch.rand(()).item()


def reference(X, Total, Bias, n, step, PACKED):
    draw()
    total = Total[0] if PACKED else Total
    total += 2 * X + Bias + 0 * (X.view(8, 8) @ X.view(8, 8)).abs().max()


def autotuned(recipe, kernel):
    def set_bias(named):
        named["Bias"].fill_(3)

    def before(named, reset_only=False):
        draw()

    configs = blocks(16, 32, 64, pre_hook=set_bias if "config" in recipe.hooks else None)
    options = {"pre_hook": before, "post_hook": lambda named, exception: draw()}
    given = options if "around" in recipe.hooks else {}
    if recipe.tuner in ("decorator", "reference"):
        # A reference cannot know of a hook, nor follow an address.
        knows_all = recipe.hooks.isdisjoint({"config", "grid", "pre_run"}) and recipe.kind not in ("table", "address")
        judge = {"reference": reference} if recipe.tuner == "reference" and knows_all else {}
        tuner = tunefork.autotune(configs, ["n"], **given, **judge)(kernel)
    else:
        kind = {"stock": Autotuner, "bench": OwnBench, "prune": OwnPruning, "run": OwnRun}[recipe.tuner]
        tuner = kind(kernel, kernel.arg_names, configs, ["n"], None, None, **given)
    if "late" in recipe.hooks:
        vars(tuner).update(options)
    return tuner


def launch_once(kernel, config, grid, *args):
    if config.pre_hook:
        config.pre_hook(dict(zip(kernel.arg_names, args, strict=False)))
    kernel[grid](*args, **config.all_kwargs())


def train(recipe, device, launch):
    """One step. It returns every tensor that the kernel could reach, the gradients, and the next random numbers."""
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(3)
    x, weight = (torch.randn(8, 8, device=device, requires_grad=True) for _ in range(2))
    reached, saved = [], []

    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            storage, bias = torch.ones(3 * N, device=device), torch.zeros(1, device=device)
            own = torch.ones(N, device=device)
            views = {"view": storage[N : 2 * N], "strided": storage[1::3], "address": storage[N : 2 * N]}
            total = views.get(recipe.kind, own)
            source = total.copy_(x) if recipe.kind == "aliased" else x
            passed = {
                "tuple": (total, 5),
                "named tuple": Pair(total, 5),
                "table": torch.tensor([total.data_ptr()], device=device) if recipe.kind == "table" else None,
                "address": total.data_ptr(),
            }.get(recipe.kind, total)

            def filling(meta):
                bias.fill_(5)
                return grid(meta)

            packed = recipe.kind in ("tuple", "named tuple", "table")
            launch(filling if "grid" in recipe.hooks else grid, source, passed, bias, N, total.stride(0), packed)
            reached.extend([storage, bias, own, x.clone()])
            return total.clone()

        @staticmethod
        def backward(ctx, gradient):
            return 2 * gradient

    def block(x):
        y = Doubled.apply(torch.nn.functional.dropout(x @ weight, 0.25).float().view(-1))
        return (y / y.abs().max()).sin().sum()

    def keep(tensor):
        saved.append(tuple(tensor.shape))
        return tensor

    aten = torch.ops.aten
    policy = functools.partial(create_selective_checkpoint_contexts, [aten.mm.default, aten.abs.default])
    step = functools.partial(checkpoint, block, use_reentrant=False) if "checkpoint" in recipe.modes else block
    if "selective" in recipe.modes:
        step = functools.partial(checkpoint, step, use_reentrant=False, context_fn=policy)
    contexts = {
        "autocast": torch.autocast(device, torch.bfloat16),
        "saved": torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor),
        "device": torch.device(device),
    }
    with contextlib.ExitStack() as stack:
        for name in sorted(recipe.modes & contexts.keys()):
            stack.enter_context(contexts[name])
        loss = step(x)
    loss.backward()
    tensors = [each.tolist() for each in (loss, x.grad, weight.grad, *reached)]
    return tensors, saved, draw(), torch.rand((), device=device).item()


def in_its_thread(recipe, program):
    if recipe.thread == "alone":
        return program()
    results, done = [], threading.Event()
    is_beside = recipe.thread == "beside a thread"
    thread = threading.Thread(target=done.wait if is_beside else lambda: results.append(program()))
    thread.start()
    try:
        if is_beside:
            results.append(program())
    finally:
        done.set()
        thread.join()
    return results[0]


recipes = st.builds(
    Recipe,
    st.sampled_from(KINDS),
    st.frozensets(st.sampled_from(HOOKS), max_size=3),
    st.sampled_from(TUNERS),
    st.frozensets(st.sampled_from(MODES), max_size=3),
    st.sampled_from(THREADS),
)


@pytest.mark.usefixtures("installed")
@settings(max_examples=24, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors])
@example(recipe=Recipe("strided", frozenset(), "reference", frozenset({"selective", "saved"}), "beside a thread"))
@example(recipe=Recipe("table", frozenset({"config", "late"}), "bench", frozenset({"checkpoint"}), "in a thread"))
@given(recipe=recipes)
def test_tensors_gradients_and_random_state_are_those_of_one_plain_launch(device, monkeypatch, recipe):
    monkeypatch.setenv("TUNEFORK_STORE", "off")
    kernel = make_kernel(recipe.kind)
    if "pre_run" in recipe.hooks:
        assume(hasattr(kernel, "add_pre_run_hook"))  # Triton 3.4's interpreter has none.
        kernel.add_pre_run_hook(lambda *args, **kwargs: args[2].fill_(7))
    tuner = autotuned(recipe, kernel)
    tuned = in_its_thread(recipe, lambda: train(recipe, device, lambda grid, *args: tuner[grid](*args)))
    assert len(tuner.configs_timings) > 1
    assert all(times[0] < 1e9 for times in tuner.configs_timings.values())
    assert tuned == train(recipe, device, functools.partial(launch_once, kernel, tuner.best_config))
