"""Trials and the reference see true copies of the caller's things, and leave the things themselves alone."""

import contextvars
import ctypes
import gc
import multiprocessing.managers
import threading
import weakref
from multiprocessing import shared_memory

import pytest
import torch
import triton
import triton.language as tl
from numpy.random import permutation

import tunefork
from tunefork import UsageError

SPACE = {"c": [1, 2]}
WAY_OUT = 'provider="cpu:isolate=false"'
either_place = pytest.mark.parametrize("provider", ["cpu", "cpu:isolate=false"])
SEEN, MODE = [], contextvars.ContextVar("mode")


def statuses(fn, *args, **settings):
    result = tunefork.tune(fn, args, space=SPACE, strategy="exhaustive", store=False, **settings)
    assert any("caller's process" in note for note in result.notes) == ("isolate" in settings.get("provider", ""))
    return [trial.status for trial in result.trials]


def parameter():
    weight = torch.nn.Parameter(torch.zeros(4))
    weight.grad, weight.scale, weight.moment = torch.ones(4), 3, torch.ones(4)
    weight.links = [weight]
    return weight


@either_place
def test_a_copy_has_the_gradient_and_the_attributes(provider):
    def fn(weight, c):
        return c * weight.grad * weight.scale * weight.moment * (weight.links[0] is weight)

    assert statuses(fn, parameter(), reference=lambda _: torch.full((4,), 3.0), provider=provider) == ["ok", "wrong"]


WRITES = {
    "gradient": lambda weight, c: weight.grad.add_(c),
    "attribute": lambda weight, c: weight.moment.add_(c),
    "new gradient": lambda weight, c: setattr(weight, "grad", weight.grad + c),
    "new attribute": lambda weight, c: setattr(weight, "scale", 10 * c),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=list(WRITES))
def test_the_gradient_and_the_attributes_are_outputs(write):
    def fn(weight, c=1):
        write(weight, c)

    assert statuses(fn, weight := parameter(), reference=fn, outputs=["weight"]) == ["ok", "wrong"]
    assert (weight.grad.tolist(), weight.moment.tolist(), weight.scale) == ([1] * 4, [1] * 4, 3)


def test_a_tensor_in_a_closure_has_its_gradient():
    weight = parameter()
    assert statuses(lambda c: c * weight.grad, reference=lambda: torch.ones(4)) == ["ok", "wrong"]


@either_place
def test_locks_context_variables_and_weak_references_are_copied(provider):
    def fn(reference, c=1):
        with lock:
            return c * reference().add_(1) * MODE.get().clamp_(max=1)

    lock, total, state = threading.Lock(), torch.zeros(1), torch.full((1,), 5.0)
    context = contextvars.Context()
    context.run(MODE.set, state)
    with lock:
        found = context.run(statuses, fn, weakref.ref(total), reference=fn, provider=provider)
    assert (found, total.item(), state.item(), len(context)) == (["ok", "wrong"], 0, 5, 1)


def test_a_foreign_function_keeps_its_signature():
    split = ctypes.CDLL("libm.so.6").frexp
    split.restype, split.argtypes = ctypes.c_double, [ctypes.c_double, ctypes.POINTER(ctypes.c_int)]
    assert statuses(lambda c: c * split(6, ctypes.c_int()), reference=lambda: 0.75) == ["ok", "wrong"]


@torch.library.custom_op("confinement::doubled_op", mutates_args=())
def doubled_op(x: torch.Tensor) -> torch.Tensor:
    SEEN.append(1)
    return 2 * x


doubled_op.register_autograd(lambda context, gradient: 2 * gradient)


@pytest.mark.parametrize(
    "operator", [doubled_op, torch.ops.confinement.doubled_op.default], ids=["definition", "overload"]
)
def test_a_custom_operator_runs_on_a_copy_of_its_state(operator):
    def fn(x, c=1):
        return c * torch.autograd.grad(operator(x).sum(), x)[0]

    assert (statuses(fn, torch.ones(2, requires_grad=True), reference=fn), SEEN) == (["ok", "wrong"], [])


def test_what_only_this_process_can_run_is_run_once(caplog):
    library, calls = torch.library.Library("confinement", "FRAGMENT"), []
    library.define("counted(Tensor x) -> Tensor")
    library.impl("counted", lambda x: calls.append(1) or 2 * x, "CPU")

    def fn(x, c):
        return torch.ops.confinement.counted(x)

    with pytest.raises(UsageError, match=WAY_OUT):
        statuses(fn, torch.ones(1))
    assert (tunefork.autotune(tunefork.Space(**SPACE))(fn)(torch.ones(1)).item(), calls) == (2, [1])
    assert WAY_OUT in caplog.text


class Recorder(torch.nn.Module):
    def forward(self, x):
        SEEN.append(x)
        return x


def test_memory_that_a_trial_in_the_caller_has_kept_stays_valid():
    try:
        statuses(lambda module, x, c: module(x), Recorder(), torch.ones(1 << 18), provider="cpu:isolate=false")
        gc.collect()
        assert SEEN[0].sum() == 1 << 18
    finally:
        SEEN.clear()


def test_a_reference_reaches_no_global_through_a_method():
    found = statuses(lambda module, x, c: module(x), Recorder(), torch.ones(1), reference=lambda module, x: module(x))
    assert (found, SEEN) == (["ok", "ok"], [])


def test_candidates_do_not_find_what_the_reference_left_in_a_global():
    def reference():
        SEEN.append(1)
        return 1

    assert statuses(lambda c: len(SEEN) + c, reference=reference) == ["ok", "wrong"]


def test_a_kernels_reference_fires_no_real_hook(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")

    @triton.jit
    def double(x, c: tl.constexpr):
        tl.store(x, 2 * tl.load(x))

    (layer := torch.nn.Identity()).register_forward_hook(lambda *_: SEEN.append(1))
    assert (statuses(double, torch.ones(1), grid=(1,), reference=lambda x: 2 * layer(x)), SEEN) == (["ok", "ok"], [])


def test_a_draw_that_was_imported_by_name_is_seeded_for_each_run():
    assert statuses(lambda c: permutation(50), reference=lambda: permutation(50)) == ["ok", "ok"]


class Owner:
    def __init__(self, path):
        self.path = path
        path.touch()

    def __del__(self):
        self.path.unlink(missing_ok=True)


def test_an_object_with_a_finalizer_is_never_copied(tmp_path):
    owner = Owner(tmp_path / "file")
    with pytest.raises(UsageError, match=WAY_OUT):
        statuses(lambda owner, c: 0, owner)
    assert statuses(lambda owner, c: 0, owner, reference=lambda owner: 0, provider="cpu:isolate=false") == ["ok"] * 2
    gc.collect()
    assert owner.path.exists()


@either_place
def test_what_pickles_as_a_name_for_shared_state_is_refused(provider):
    numbers = shared_memory.ShareableList([0])
    try:
        with multiprocessing.managers.SyncManager(ctx=multiprocessing.get_context("spawn")) as manager:
            for shared in (numbers, numbers.shm, manager.list(), manager.Value("i", 0)):
                with pytest.raises(UsageError, match="cannot be copied"):
                    statuses(lambda shared, c: 0, shared, provider=provider)
    finally:
        numbers.shm.unlink()
