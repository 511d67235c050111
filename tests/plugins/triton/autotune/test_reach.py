"""Whatever memory a kernel reaches, the caller sees one launch."""

import ctypes
import gc

import pytest
import torch
import triton
import triton.language as tl

import tunefork
from support.kernels.small_kernels import N, Unknown, adder, blocks, grid, statuses, tensors, timer
from tunefork_kit.arguments import addresses, arena, backup


def stepper(depth):
    """Subtracts one from the floats behind a number, a table of addresses, or a table of such tables."""

    @triton.jit
    def step(Start, n, DEPTH: tl.constexpr, BLOCK: tl.constexpr, BUG: tl.constexpr = 0):
        address = Start
        if DEPTH > 0:
            address = tl.load(address + 1)
        if DEPTH > 1:
            address = tl.load(address.to(tl.pointer_type(tl.int64)) + 1)
        at = address.to(tl.pointer_type(tl.float32)) + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(at, tl.load(at) - 1 - BUG)

    configs = [*blocks(32, 64), triton.Config({"BLOCK": 128, "BUG": 1})]
    kernel = tunefork.autotune(configs, ["n"])(step)
    return kernel, lambda start: kernel[grid](start, N, depth)


@pytest.mark.parametrize("depth", [0, 1, 2], ids=["number", "table", "table of tables"])
def test_a_kernel_that_follows_addresses_is_tuned_and_checked(device, depth):
    kernel, launch = stepper(depth)
    storage = torch.zeros(3 * N, device=device)
    start, tables = storage[N:].data_ptr(), []
    for _ in range(depth):
        tables.append(torch.tensor([0, start], device=device))
        start = tables[-1].data_ptr()
    launch(tables[-1] if tables else start)
    assert storage.tolist() == [0] * N + [-1] * N + [0] * N
    assert statuses(kernel) == ["ok", "ok", "wrong"]


@pytest.mark.parametrize("value", [0, 3], ids=["zeros", "the answer"])
def test_a_table_of_addresses_is_not_poisoned_when_a_launch_changes_nothing(device, value):
    @tunefork.autotune(blocks(32, 64), ["n"])
    @triton.jit
    def copy(Table, Out, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(Out + at, tl.load(tl.load(Table).to(tl.pointer_type(tl.int32)) + at))

    source, out = (torch.full((N,), value, dtype=torch.int32, device=device) for _ in range(2))
    copy[grid](torch.tensor([source.data_ptr()], device=device), out, N)
    assert (out.tolist(), statuses(copy)) == ([value] * N, ["ok", "ok"])


def test_small_integers_that_spell_a_reserved_address_do_not_stop_the_tuning(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr(addresses._Memory, "has", lambda self, address: address >= 2 << 32)  # As CUDA reserves them.

    @tunefork.autotune(blocks(32, 64), ["n"])
    @triton.jit
    def gather(Table, Rows, Out, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(Out + at, tl.load(tl.load(Table).to(tl.pointer_type(tl.float32)) + tl.load(Rows + at)))

    source, out = torch.randn(N), torch.zeros(N)
    gather[grid](torch.tensor([source.data_ptr()]), torch.arange(N, dtype=torch.int32) % 4, out, N)
    assert (out.equal(source[:4].repeat(N // 4)), statuses(gather)) == (True, ["ok", "ok"])


def test_memory_that_is_no_tensors_is_launched_on_once(monkeypatch, caplog):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    (kernel, launch), memory = stepper(1), (ctypes.c_float * N)()
    launch(torch.tensor([0, ctypes.addressof(memory)]))
    assert (list(memory), kernel.results) == ([-1] * N, {})
    assert "memory that is no tensor's" in caplog.text


@pytest.mark.gpu
def test_the_allocator_finds_a_tensor_that_the_collector_does_not_list():
    (kernel, launch), weights = stepper(1), torch.zeros(N, device="cuda")
    gc.freeze()
    try:
        launch(torch.tensor([0, weights.data_ptr()], device="cuda"))
    finally:
        gc.unfreeze()
    assert (weights.tolist(), statuses(kernel)) == ([-1] * N, ["ok", "ok", "wrong"])


@pytest.mark.gpu
def test_a_pinned_host_tensor_sees_one_launch():
    kernel, counts = tunefork.autotune(blocks(64, 128), ["n"])(adder()), torch.zeros(N, pin_memory=True)
    kernel[grid](torch.ones(N, device="cuda"), counts, N)
    torch.cuda.synchronize()
    assert (counts.tolist(), statuses(kernel)) == ([1] * N, ["ok", "ok"])


def test_a_kernel_may_write_past_a_view_of_a_large_storage(device):
    storage = torch.zeros(1 << 25, device=device)
    kernel = tunefork.autotune(blocks(64, 128), ["n"])(adder())
    kernel[grid](torch.ones(N, device=device), storage[:1], N)
    assert (storage[:N].tolist(), storage.sum().item()) == ([1] * N, N)
    assert statuses(kernel) == ["ok", "ok"]


@pytest.fixture
def no_room(monkeypatch):
    def refuse(*_):
        raise arena.NoMemory("no memory for copies")

    monkeypatch.setattr(arena.Arena, "__init__", refuse)


def test_tuning_in_place_puts_back_the_arguments_and_nothing_else(device, no_room):
    def loading(call, quantiles):
        halves[1].fill_(7)
        return timer(call, quantiles)

    halves = torch.zeros(2, N, device=device)
    kernel = tunefork.autotune(blocks(64, 128), ["n"], do_bench=loading, timer="user")(adder())
    kernel[grid](torch.ones(N, device=device), halves[0], N)
    assert halves.tolist() == [[1] * N, [7] * N]


def test_arguments_too_large_to_back_up_see_one_launch(device, no_room, monkeypatch, caplog):
    monkeypatch.setattr(backup, "MAX_BACKUP_BYTES", N)
    kernel, (x, y) = tunefork.autotune(blocks(64, 128), ["n"], do_bench=timer)(adder()), tensors(device)
    kernel[grid](x, y, N)
    assert (y.tolist(), kernel.results) == ([11] * N, {})
    assert "there is no room for a copy" in caplog.text


@pytest.mark.parametrize("beside", ["a size", "another table"])
def test_a_table_that_mixes_addresses_and_sizes_is_followed_however_the_pointer_is_made(device, beside):
    @tunefork.autotune(blocks(32, 64), [])
    @triton.jit
    def count(Mixed, Plain, Like, BLOCK: tl.constexpr):
        first = tl.load(Mixed).to(Like.dtype)
        tl.store(first, tl.load(first) + tl.load(Mixed + 1))
        if Plain is not None:
            tl.store(tl.load(Plain).to(Like.dtype), 1.0)

    x, y = torch.zeros(2, device=device), torch.zeros(2, device=device)
    plain = torch.tensor([y.data_ptr()], device=device) if beside == "another table" else None
    count[(1,)](torch.tensor([x.data_ptr(), 4], device=device), plain, torch.zeros(1, device=device))
    # No code depends on BLOCK, so the two configs compile to one binary.
    assert (x.tolist(), statuses(count)) == ([4, 0], ["ok", "ok" if device == "cpu" else "duplicate"])


@pytest.mark.parametrize("decorate", [tunefork.autotune, triton.autotune], ids=["decorator", "installed"])
def test_what_is_left_to_tritons_own_timing_is_undone_too(device, installed, decorate):
    kernel, (x, y) = decorate(blocks(64, 128), ["n"], do_bench=timer)(Unknown(adder())), tensors(device)
    kernel[grid](x, y, N)
    assert (y.tolist(), len(kernel.configs_timings)) == ([11] * N, 2)


@pytest.mark.parametrize("filler", ["hook", "grid", "nobody"])
def test_a_table_that_is_filled_again_or_sliced_gives_its_target_one_launch(device, filler):
    @triton.jit
    def count(Table, BLOCK: tl.constexpr):
        tl.atomic_add(tl.load(Table + 1).to(tl.pointer_type(tl.float32)), 1.0)

    def fill(named):
        (named["Table"] if filler == "hook" else table).fill_(target.data_ptr())
        return (1,)

    old, target = torch.zeros(1, device=device), torch.zeros(1, device=device)
    table = torch.tensor([old.data_ptr(), (target if filler == "nobody" else old).data_ptr()], device=device)
    kernel = tunefork.autotune(blocks(32, 64, pre_hook=fill if filler == "hook" else None), [])(count)
    kernel[fill if filler == "grid" else (1,)](table[:1] if filler == "nobody" else table)
    assert (old.item(), target.item()) == (0, 1)


def test_a_kernel_whose_answers_vary_is_timed_on_copies_and_not_in_place(device, caplog):
    def disturb(named):
        named["X"].fill_(len(seen))
        seen.append(named["Y"].data_ptr())

    seen, (x, y) = [], tensors(device)
    kernel = tunefork.autotune(blocks(64, 128, pre_hook=disturb), ["n"])(adder())
    kernel[grid](x, y, N)
    assert (seen.count(y.data_ptr()), statuses(kernel)) == (1, ["ok", "ok"])
    assert "add is unchecked" in caplog.text


@pytest.mark.skipif(not hasattr(triton.knobs.compilation, "instrumentation_mode"), reason="this Triton has none")
def test_under_instrumentation_a_guess_runs_and_the_key_is_tuned_once_that_is_off(device):
    kernel, launch = stepper(0)
    storage = torch.zeros(N, device=device)
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.instrumentation_mode = "a tool"
        launch(storage.data_ptr())
    assert not kernel.results
    launch(storage.data_ptr())
    assert (storage.tolist(), statuses(kernel)) == ([-2] * N, ["ok", "ok", "wrong"])
