"""A hook may keep notes from call to call. What it believes written must be in the caller's tensor."""

import itertools

import pytest
import torch
import triton
import triton.language as tl

import tunefork
from support.kernels.small_kernels import N, Unknown, blocks, grid, statuses, timer

pytestmark = pytest.mark.usefixtures("device")


def doubler():
    @triton.jit
    def double(X, Y, Order, n, BLOCK: tl.constexpr):
        at = tl.load(Order + tl.program_id(0)).to(tl.int32) * BLOCK + tl.arange(0, BLOCK)
        tl.store(Y + at, 2 * tl.load(X + at))

    return double


def configs(hook=None):
    return blocks(16, 32, 64, pre_hook=hook)


def arguments(device):
    x = torch.randn(N, device=device)
    return x, torch.zeros_like(x), torch.zeros(16, dtype=torch.int32, device=device), N


def fill(order, count=16):
    order.copy_(torch.arange(16) % count)


def when_new(note_of, write):
    def hook(named, reset_only=False):
        if notes[-1] != (note := note_of(named)):
            notes.append(note)
            write(named)

    notes = [None]
    return hook


def once(write=lambda named: fill(named["Order"])):
    return when_new(lambda named: "done", write)


def by_block(note_of):
    return when_new(note_of, lambda named: fill(named["Order"], N // named["BLOCK"]))


def with_a_list_of_strings():
    def hook(named):
        if notes[0] != "filled":
            notes[0] = "filled"
            fill(named["Order"])

    notes = ["empty"]
    return with_hook(hook)


def with_pre_run_hook():
    kernel, hook = doubler(), once(fill)
    kernel.add_pre_run_hook(lambda x, y, order, n, **kwargs: hook(order))
    return tunefork.autotune(configs(), ["n"])(kernel)


def with_hook(hook):
    return tunefork.autotune(configs(hook), ["n"])(doubler())


REMEMBERING = {
    "once": lambda: with_hook(once()),
    "for each block": lambda: with_hook(by_block(lambda named: named["BLOCK"])),
    "for each address": lambda: with_hook(by_block(lambda named: (named["Order"].data_ptr(), named["BLOCK"]))),
    "in a list of strings": with_a_list_of_strings,
    "the autotuner's": lambda: tunefork.autotune(configs(), ["n"], pre_hook=once())(doubler()),
    "the kernel's": with_pre_run_hook,
}


@pytest.mark.parametrize("make", REMEMBERING.values(), ids=REMEMBERING)
def test_a_hook_that_skips_a_write_has_filled_the_callers_table(device, make, caplog):
    kernel, (x, y, order, _) = make(), arguments(device)
    for n in (N, N // 2):
        kernel[grid](x, y.zero_(), order, n)
        assert y[:n].equal(2 * x[:n])
    assert "a hook wrote Order once and then skipped it" in caplog.text


def test_tune_refuses_such_a_hook_and_keeps_only_what_it_would_not_write_again(device):
    def hook(named):
        named["X"].mul_(2)
        filling(named)

    filling, args = once(), arguments(device)
    x = args[0].clone()
    with pytest.raises(tunefork.UsageError, match="a hook wrote Order once"):
        tunefork.tune(doubler(), args, space=configs(hook), grid=grid)
    assert (args[0].equal(x), args[2].tolist()) == (True, list(range(16)))


@pytest.mark.parametrize("value", [lambda: 0, itertools.count().__next__], ids=["the same", "another each time"])
def test_a_hook_that_keeps_notes_and_always_writes_is_tuned_and_undone(device, value):
    def hook(named):
        seen.append(named["BLOCK"])
        fill(named["Order"], N // named["BLOCK"])
        named["Y"].unsqueeze_(0).data.fill_(value())

    seen, (x, _, order, n) = [], arguments(device)
    with torch.inference_mode():
        y = torch.full_like(x, -1)
    result = tunefork.tune(doubler(), (x, y, order, n), space=configs(hook), grid=grid)
    assert [trial.status for trial in result.trials] == ["ok"] * 3
    assert (y.tolist(), order.tolist(), order._version) == ([-1] * N, [0] * 16, 0)


def test_a_hook_that_scales_each_tensor_once_does_not_scale_the_callers_twice(device):
    def hook(named):
        if (address := named["X"].data_ptr()) not in scaled:
            scaled.add(address)
            named["X"].mul_(4)

    scaled, (x, y, order, n) = set(), arguments(device)
    expected = 8 * x
    fill(order)
    with_hook(hook)[grid](x, y, order, n)
    assert y.equal(expected)


@pytest.mark.parametrize("values", [[1, 0, 0, 0], [1, *[2] * 99]], ids=["the old value at times", "one, then another"])
def test_a_hook_that_always_writes_runs_only_on_copies(device, values):
    def hook(named):
        seen.add(named["Y"].data_ptr())
        fill(named["Order"], N // named["BLOCK"])
        named["Y"].fill_(next(coming))

    seen, coming, args = set(), itertools.cycle(values), arguments(device)
    result = tunefork.tune(doubler(), args, space=configs(hook), grid=grid)
    assert (result.checked, args[1].data_ptr() in seen) == ("vote", False)


def test_a_hook_may_keep_its_note_on_the_tensor(device):
    def hook(named):
        if getattr(order := named["Order"], "filled_for", None) != named["BLOCK"]:
            fill(order, N // named["BLOCK"])
            order.filled_for = filled[0] = named["BLOCK"]

    filled, args = [None], arguments(device)
    (kernel := with_hook(hook))[grid](*args)
    assert (statuses(kernel), args[1].equal(2 * args[0])) == (["ok"] * 3, True)


@pytest.mark.parametrize(
    "writes",
    [lambda call: call % 2 == 0, lambda call: call % 7 == 0, lambda call: call < 10],
    ids=["2nd", "7th", "first"],
)
def test_a_hook_that_writes_only_on_some_calls_has_filled_the_callers_table(device, writes, caplog):
    def hook(named):
        if writes(next(calls)):
            fill(named["Order"])

    calls, (x, y, order, n) = itertools.count(), arguments(device)
    with_hook(hook)[grid](x, y, order, n)
    assert (y.equal(2 * x), "a hook wrote Order once" in caplog.text) == (True, True)


def test_a_launch_raises_if_the_callers_table_cannot_take_the_write(device):
    @triton.jit
    def double(X, Y, Table, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(Y + at, 2 * tl.load(tl.load(Table).to(tl.pointer_type(tl.float32)) + at))

    x, y, _, n = arguments(device)
    stale = torch.ones_like(x)
    table = torch.tensor([stale.data_ptr()], device=device)
    hook = once(lambda named: named["Table"].fill_(named["X"].data_ptr()))
    with pytest.raises(tunefork.UsageError, match="a hook wrote Table once, in a copy"):
        tunefork.autotune(configs(hook), ["n"])(double)[grid](x, y, table, n)
    assert (y.any().item(), table.item()) == (False, stale.data_ptr())


def full(*args, **kwargs):
    raise torch.OutOfMemoryError("scripted")


@pytest.mark.parametrize(("host_bytes", "warning"), [(1 << 20, "a hook wrote Order once"), (0, "no memory to see")])
def test_a_full_card_has_a_hook_repeated_on_the_host_or_not_at_all(device, monkeypatch, caplog, host_bytes, warning):
    def new_empty(tensor, size, **kwargs):
        return full() if size else stock(tensor, size, **kwargs)

    stock = torch.Tensor.new_empty
    monkeypatch.setattr(torch.Tensor, "new_empty", new_empty)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr("tunefork_triton.hooks.skipped_writes._MAX_HOST_BYTES", host_bytes)
    x, y, order, n = arguments(device)
    with_hook(once())[grid](x, y, order, n)
    assert (y.equal(2 * x), warning in caplog.text) == (True, True)


def test_a_launch_raises_if_memory_runs_out_once_a_hook_has_run(device, monkeypatch):
    def fill_table_and_memory(named):
        fill(named["Order"])
        monkeypatch.setattr(torch.Tensor, "equal", full)

    with pytest.raises(tunefork.UsageError, match="no memory is left"):
        with_hook(once(fill_table_and_memory))[grid](*arguments(device))


def timed_on_own_tensors(hook, in_place, do_bench=timer):
    if in_place:
        return tunefork.autotune(configs(hook), ["n"], do_bench=do_bench, timer="user:copies=false")(doubler())
    return tunefork.autotune(configs(hook), ["n"], do_bench=do_bench)(Unknown(doubler()))


def replace_data(named):
    named["X"].data = 4 * named["X"].data


def on_the_tensor(named):
    if getattr(order := named["Order"], "filled_for", None) != named["BLOCK"]:
        fill(order, N // named["BLOCK"])
        order.filled_for = named["BLOCK"]


@pytest.mark.parametrize("in_place", [True, False], ids=["in place", "left to Triton"])
@pytest.mark.parametrize("place", ["hook", "grid"])
@pytest.mark.parametrize(
    "make",
    [once, lambda: by_block(lambda named: named["BLOCK"]), lambda: on_the_tensor],
    ids=["once", "for each block", "on the tensor"],
)
def test_a_skipped_write_outlasts_timing_on_the_callers_own_tensors(device, in_place, place, make):
    def filling_grid(meta):
        write({**meta, "Order": order})
        return grid(meta)

    def each_sooner(call, quantiles):
        call()
        return [1 / next(turns)] * 3

    write, turns, (x, y, order, n) = make(), itertools.count(1), arguments(device)
    kernel = timed_on_own_tensors(write if place == "hook" else None, in_place, each_sooner)
    kernel[grid if place == "hook" else filling_grid](x, y, order, n)
    assert y.equal(2 * x)


@pytest.mark.parametrize("in_place", [True, False], ids=["in place", "left to Triton"])
def test_a_hook_that_replaces_a_tensors_data_once_does_that_to_the_callers(device, in_place):
    x, y, order, n = arguments(device)
    expected = 8 * x
    fill(order)
    timed_on_own_tensors(once(replace_data), in_place)[grid](x, y, order, n)
    assert y.equal(expected)


def test_a_compiled_function_that_a_hook_or_grid_calls_stays_compiled(device):
    def counting(graph, inputs):
        graphs.append(graph)
        return graph.forward

    graphs, args, length = [], arguments(device), torch.tensor([N])
    filling = torch.compile(lambda order: order.copy_(torch.arange(16)), backend=counting, fullgraph=True)
    longest = torch.compile(lambda lengths: lengths.max(), backend=counting, fullgraph=True)
    with_hook(lambda named: filling(named["Order"]))[lambda meta: (int(longest(length)) // meta["BLOCK"],)](*args)
    assert (args[1].equal(2 * args[0]), len(graphs) >= 2) == (True, True)


def test_on_copies_such_a_hook_raises_unless_it_does_that_for_each_address(device):
    def for_each_address(named):
        if (address := named["X"].data_ptr()) not in seen:
            replace_data(named)
            seen.update({address, named["X"].data_ptr()})

    seen, (x, y, order, n) = set(), arguments(device)
    expected = 8 * x
    fill(order)
    with pytest.raises(tunefork.UsageError, match="a hook changed a tensor's layout"):
        with_hook(once(replace_data))[grid](x, y, order, n)
    with_hook(for_each_address)[grid](x, y, order, n)
    assert y.equal(expected)
