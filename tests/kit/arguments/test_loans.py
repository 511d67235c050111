"""Arguments that are too large to copy are read where they lie, and never written."""

import ctypes
import importlib
import time

import pytest
import torch
import triton
import triton.language as tl

import tunefork
from support.lending import PROVIDER, lendable
from support.pages import examples
from tunefork import Space, TuneforkError
from tunefork_kit.arguments import loans

SIZE = 1 << 20


@pytest.fixture
def cache(monkeypatch):
    monkeypatch.setattr(loans, "MIN_LENT_BYTES", SIZE)
    values = torch.randn(SIZE, generator=torch.Generator().manual_seed(0))
    yield (lent := lendable(values))
    assert lent.equal(values)


WRITES = {
    "by index": lambda cache: cache.__setitem__(5, 1),
    "for some values": lambda cache: cache.max() > 4 and cache.clamp_(max=4),
    "through data": lambda cache: cache.data.__setitem__(cache > 4, 0),
    "through a view": lambda cache: cache.view(-1, 2).unbind(1)[1].t().zero_(),
    "as an output": lambda cache: torch.neg(cache[:2], out=cache[2:4]),
    "in a list": lambda cache: torch._foreach_add_([torch.ones(2), cache], 1),
    "through another tensor": lambda cache: torch.empty(0).set_(cache).zero_(),
    "through its storage": lambda cache: torch.empty(0).set_(cache.untyped_storage(), 0, [8]).zero_(),
    "through NumPy": lambda cache: cache.numpy().fill(0),
    "by address": lambda cache: ctypes.memset(cache.data_ptr(), 1, 4),
    "in later runs": lambda cache: RUNS.append(0) or (len(RUNS) > 2 and cache.zero_()),
}
RUNS, VIEWS = [], {}


def gather(cache, at, out, how):
    out.copy_(VIEWS.setdefault(len(cache), cache.view(-1))[at + (how == "off by one")])
    WRITES.get(how, id)(cache)


def right(cache, at, out):
    out.copy_(cache[at])


def arguments(cache):
    return cache, torch.arange(0, SIZE, SIZE // 64), torch.zeros(64)


def tune(cache, ways, fn=gather, **settings):
    space = Space(how=ways)
    result = tunefork.tune(fn, arguments(cache), space=space, provider=PROVIDER, strategy="exhaustive", **settings)
    return result, {trial.config["how"]: trial for trial in result.trials}


def test_configs_are_checked_on_the_real_values_and_each_that_writes_them_costs_a_trial(cache):
    result, trials = tune(cache, ["right", "off by one", *WRITES], reference=right)
    assert (result.checked, trials["off by one"].status) == ("reference", "wrong")
    assert [trial.config["how"] for trial in result.ranked] == ["right"]
    assert "it may write to cache, which is too large to copy" in trials["for some values"].error


def test_it_is_the_same_in_inference_mode_and_for_a_variable_that_holds_it_too(cache):
    with torch.inference_mode():
        result, _ = tune(cache, ["right", "by index"], lambda _, at, out, how: gather(cache, at, out, how))
    assert [trial.config["how"] for trial in result.ranked] == ["right"]


def test_a_function_that_is_meant_to_write_it_lacks_memory_and_no_config_is_to_blame(cache):
    with pytest.raises(TuneforkError, match=r"^no memory for a copy of cache, .* may write to cache"):
        tune(cache, ["by index", "as an output"])


def test_a_reference_cannot_write_it_either(cache):
    with pytest.raises(TuneforkError, match=r"the reference failed: .* write to cache"):
        tune(cache, ["right"], reference=lambda cache, at, out: gather(cache, at, out, "by index"))


def test_it_is_not_lent_where_the_check_needs_other_values_in_it(cache):
    with pytest.raises(TuneforkError, match="no memory for copies"):
        tune(lendable(torch.zeros(SIZE)), ["off by one", "right"], reference=right)
    other = lendable(torch.randn(SIZE))
    tuned = tunefork.autotune(
        Space(how=["right", "off by one"]), reference=right, provider=PROVIDER, tune_on=lambda cache: {"cache": other}
    )(gather)
    with pytest.raises(TuneforkError, match="no memory for copies"):
        tuned(*arguments(cache))


def returning(cache, at, out, how):
    gather(cache, at, out, how)
    return out + (how == "adds one")


def unused_cache():
    return lendable(torch.zeros(SIZE).index_fill_(0, torch.tensor(SIZE - 1), 1))


@pytest.mark.parametrize("reference", [right, None])
@pytest.mark.parametrize("fn", [gather, returning])
def test_a_cache_of_which_only_zeros_are_read_gives_no_winner(cache, fn, reference):
    with pytest.raises(TuneforkError, match=r"^no memory for a copy of cache, .* all zeros or no change"):
        tune(unused_cache(), ["right", "off by one"], fn, reference=reference)


def test_a_warm_up_on_such_a_cache_does_not_pick_the_config_for_real_data(cache):
    def slow_if_right(cache, at, out, how):
        time.sleep(0.01 * (how == "right"))
        gather(cache, at, out, how)

    tuned = tunefork.autotune(Space(how=["right", "off by one"]), provider=PROVIDER)(slow_if_right)
    tuned(*arguments(unused_cache()))
    VIEWS.clear()
    tuned(*(real := arguments(cache)))
    VIEWS.clear()
    assert real[2].equal(cache[real[1]])


def test_a_majority_that_reads_only_zeros_checks_nothing(cache):
    result, _ = tune(unused_cache(), ["adds one", "off by one", "right"], returning)
    assert result.checked is None
    assert any("cache is too large to be given other values" in note for note in result.notes)


def test_nor_does_it_pick_the_config_for_real_data(cache):
    """Here the first config is right, and on this cache two others miss the one element that is not zero."""

    def slow_if_right(cache, at, out, how, twin):
        time.sleep(0.01 * (how == "right"))
        return cache[at - int(how != "right")]

    configs = [{"how": how, "twin": twin} for twin, how in enumerate(["right", "off by one", "off by one"])]
    tuned = tunefork.autotune(configs, provider=PROVIDER)(slow_if_right)
    tuned(*arguments(lendable(torch.zeros(SIZE).index_fill_(0, torch.tensor(0), 1).index_fill_(0, torch.tensor(9), 2))))
    VIEWS.clear()
    answer = tuned(*(real := arguments(cache)))
    VIEWS.clear()
    assert answer.equal(cache[real[1]])


@triton.jit
def scribble(K, Out, reach, WHERE: tl.constexpr):
    at = tl.arange(0, 128)
    if WHERE == "if positive":
        tl.store(K + at, 0, mask=tl.load(K + at) > 0)
    else:
        tl.store(Out + tl.program_id(0).to(tl.int64) * reach + at, 0)


@pytest.mark.gpu
def test_decode_is_checked_and_isolated_on_a_cache_that_fills_the_card(tmp_path, monkeypatch):
    examples("docs/write/ops.md", "python", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    decode = importlib.import_module("decode")
    torch.cuda.empty_cache()
    q, k, v, lengths = decode.arguments(T=int(0.7 * torch.cuda.mem_get_info()[1]) // (2 * 32 * 128 * 2) + 1)
    lengths = lengths % 8192 + 1

    def op(q, k, v, lengths, fault, PARTS):
        out = decode.decode(q, k, k if fault == "wrong" else v, lengths, PARTS, 128, 4)
        if fault == "torch":
            k.data[0, 0] = 0
        elif fault is not None and fault != "wrong":
            scribble[(64,)](k, out, {"up": 1 << 23, "down": -(1 << 23)}.get(fault, 0), fault)
        return out

    def reference(q, k, v, lengths):
        return decode.reference(q, k[:, :8192], v[:, :8192], lengths)

    faults = ["wrong", "torch", "if positive", "up", "down"]
    space = [{"fault": None, "PARTS": parts} for parts in (1, 32)] + [{"fault": each, "PARTS": 4} for each in faults]
    sums = [each.view(torch.int64).sum().item() for each in (k, v)]
    try:
        result = tunefork.tune(op, (q, k, v, lengths), space=space, reference=reference, store=False)
        assert [each.view(torch.int64).sum().item() for each in (k, v)] == sums
    finally:
        del k, v
        torch.cuda.empty_cache()
    statuses = {trial.config["fault"]: trial.status for trial in result.trials}
    assert [statuses[each] for each in faults] == ["wrong", "launch_error", "launch_error", "crash", "crash"]
    assert (result.best.config["PARTS"], result.checked) == (32, "reference"), [t.samples_us for t in result.trials]
