"""Arguments that are too large to copy are read where they lie, and never written."""

import ctypes
import importlib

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


def gather(cache, at, out, how):
    out.copy_(cache[at + (how == "off by one")])
    if how == "writes":
        cache[5] = 1
    elif how == "writes by address":
        ctypes.memset(cache.data_ptr(), 1, 4)
    elif how == "writes if positive":
        cache.index_fill_(0, (cache > 0).nonzero()[:, 0], 0)


def right(cache, at, out):
    out.copy_(cache[at])


def tune(cache, ways, fn=gather, **settings):
    args = (cache, torch.arange(0, SIZE, SIZE // 64), torch.zeros(64))
    result = tunefork.tune(fn, args, space=Space(how=ways), provider=PROVIDER, strategy="exhaustive", **settings)
    return result, {trial.config["how"]: trial for trial in result.trials}


def test_configs_are_checked_on_the_real_values_and_each_that_writes_them_costs_a_trial(cache):
    writers = ["writes", "writes by address", "writes if positive"]
    result, trials = tune(cache, ["right", "off by one", *writers], reference=right)
    assert (result.best.config["how"], result.checked, trials["off by one"].status) == ("right", "reference", "wrong")
    assert all("cache, which is too large to copy" in trials[how].error for how in writers)


def test_a_function_that_is_meant_to_write_it_is_given_up_on(cache):
    with pytest.raises(TuneforkError, match=r"no memory for copies .* to cache"):
        tune(cache, list(range(40)), lambda cache, at, out, how: gather(cache, at, out, "writes if positive"))


def test_a_reference_cannot_write_it_either(cache):
    with pytest.raises(TuneforkError, match=r"the reference failed: .* writes to cache"):
        tune(cache, ["right"], reference=lambda cache, at, out: gather(cache, at, out, "writes"))


def test_a_function_that_also_holds_it_in_a_variable_is_refused(cache):
    with pytest.raises(TuneforkError, match="in a variable of its own"):
        tune(cache, ["writes"], lambda _, at, out, how: gather(cache, at, out, how))


def test_a_cache_of_one_value_checks_nothing(cache):
    result, _ = tune(lendable(torch.ones(SIZE)), ["right", "off by one"], reference=right)
    assert result.checked is None
    assert "the winner is unchecked: cache held nothing to check it on" in result.notes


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
            torch.as_tensor(k.data)[0, 0] = 0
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
    assert statuses == {None: "ok", "wrong": "wrong", "if positive": "launch_error"} | dict.fromkeys(
        ["torch", "up", "down"], "crash"
    )
    assert (result.best.config["PARTS"], result.checked) == (32, "reference")
