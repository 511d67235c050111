"""What may be varied in a launch, as read from the kernel's source. Nothing is compiled."""

import linecache
import textwrap

import pytest
import torch
import triton
import triton.language as tl

from tunefork_triton.plain.written import Reader

SOURCE = """
@triton.jit
def wait(Flag):
    while tl.atomic_cas(Flag, 0, 1) == 1:
        pass

@triton.jit
def bounds(n, step):
    return 0, (n + step - 1) // step

@triton.jit
def kernel(X, Y, Table, n, stride, seed, FLAG: tl.constexpr, BLOCK: tl.constexpr):
    pid, at = tl.program_id(0), tl.arange(0, BLOCK)
{}
"""
COPY = "tl.store(Y + at, tl.load(X + at))"
FINISHED, FOLLOWING = (4,), lambda meta: (256 // meta["BLOCK"],)


def leeway(body, grid=FINISHED, in_place=False, block=64, **options):
    text, scope = SOURCE.format(textwrap.indent(body, "    ")), {"triton": triton, "tl": tl, "foreign": object()}
    name = f"<kernel {hash(text)}>"
    linecache.cache[name] = (0, None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), scope := {**scope, "__name__": "subject"})
    x = torch.ones(256)
    arguments = (x, x[:] if in_place else x.clone(), x.clone(), 256, 16, 5, False, block)
    return Reader(scope["kernel"], None).read(arguments, options, grid, widen=True).leeway


@pytest.fixture(autouse=True)
def interpreter(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("wait(Table)", "waits on or signals"),
        ("last = tl.atomic_add(Table, 1)", "waits on or signals"),
        ("tl.atomic_add(Table, 1, sem='release')", "waits on or signals"),
        ("tl.atomic_add(Table, 1, scope='sys')", "waits on or signals"),
        ("tl.atomic_add(Table, 1, None, 'release')", "waits on or signals"),
        ("while tl.load(Table) == 0:\n    pass", "waits on or signals"),
        ("flag = tl.load(Table, cache_modifier='.cv')", "waits on or signals"),
        ("for i in range(n):\n    tl.store(Y + i * 64 + at, tl.load(Y + i * 64 - 1 - at))", "could race"),
        ("flag = tl.load(Table, volatile=True)", "waits on or signals"),
        ("tl.store(tl.load(Table).to(tl.pointer_type(tl.int8)), 1)", "may lead to other ranks"),
        ("foreign(Table)", "calls foreign, which cannot be read"),
        ("at.putmem(Table)", "calls at.putmem, which cannot be read"),
        ("tl.store(Y, tl.extra.cuda.num_warps())", "number of warps"),
        ("for i in tl.range(0, n, warp_specialize=True):\n    pass", "number of warps"),
        ("i = tl.inline_asm_elementwise('mov.u32 $0, %tid.x;', '=r', [], tl.int32, True, 1)", "inline assembly"),
        ("tl.device_print('n', n)", "it prints"),
        (f"{COPY}\ntl.store(X, tl.sum(tl.load(Y + at)))", "could race"),
    ],
)
def test_a_kernel_is_left_alone(body, why):
    assert why in leeway(body).obstacle


@pytest.mark.parametrize(
    "body",
    [
        "if FLAG and n > 0:\n    wait(Table)",
        "tl.atomic_add(Y + at, tl.load(X + at))",
        "low = 0\nwhile tl.load(Table + low) < n:\n    low += 1",
        "for i in tl.range(0, n, warp_specialize=FLAG):\n    pass",
        "y = tl.inline_asm_elementwise('tanh.approx.f32 $0, $1;', '=f,f', [at], tl.float32, is_pure=True, pack=1)",
    ],
)
def test_what_only_looks_so_is_tuned(body):
    found = leeway(body)
    assert (found.obstacle, found.space.tunables["num_warps"]) == (None, (4, 1, 2, 8, 16))


def test_a_cooperative_launch_is_left_alone():
    assert "all run at once" in leeway(COPY, launch_cooperative_grid=True).obstacle


@pytest.mark.parametrize(
    "body",
    [
        "tl.store(X + at, tl.load(X + at) + 1)",
        "for i in range(n):\n    tl.store(X + i * 64 + at, tl.load(X + i * 64 + at) + 1)",
        "tl.store(X + at, 1)\ntl.debug_barrier()\ntl.store(Y, tl.load(X))",
        "if n == 0:\n    tl.store(X + at, 1)\n    return\ntl.store(Y, tl.load(X))",
    ],
)
def test_a_kernel_that_works_in_place_gets_no_more_warps(body):
    assert leeway(body).space.tunables["num_warps"] == (4, 1, 2)


@pytest.mark.parametrize(
    ("body", "written", "most"),
    [
        ("tl.store(X + pid * stride + at, 2 * tl.load(X + pid * stride + at))", 4, 8),
        ("tl.store(X + at, 2 * tl.load(X + at))", 1, 1),
        ("tl.store(X + at, tl.load(X + at + 1))", 4, 4),
        ("tl.store(X + at // 2, 2 * tl.load(X + at // 2))", 4, 4),
        ("tl.store(X + tl.max(at), 2 * tl.load(X + tl.max(at)))", 4, 4),
        ("tl.store(X + at, tl.load(X + at) * tl.load(X))", 4, 4),
        ("at = tl.arange(0, BLOCK // 32)\ntl.store(X + at, 2 * tl.load(X + at))", 4, 4),
    ],
)
def test_it_gets_more_where_each_thread_still_updates_elements_of_its_own(body, written, most):
    tunables = leeway(body, block=1024, num_warps=written).space.tunables
    assert max(tunables["num_warps"]) == most


def test_one_tensor_under_two_names_is_in_place_too():
    assert leeway(COPY, in_place=True).space.tunables["num_warps"] == (4, 1, 2)


def test_stages_are_varied_only_round_a_product_and_are_never_raised_in_place():
    product = "for i in range(n):\n    tl.store({}, tl.dot(tl.load(X), tl.load(X)))"
    assert "num_stages" not in leeway(f"for i in range(n):\n    {COPY}").space.tunables
    assert leeway(product.format("Y")).space.tunables["num_stages"] == (3, 1, 2, 4, 5)
    assert leeway(product.format("X"), num_stages=2).space.tunables["num_stages"] == (2, 1)


@pytest.mark.parametrize(
    ("body", "grid", "is_free"),
    [
        ("for i in range(0, n, BLOCK):\n    tl.store(Y + pid * stride + i + at, 1)", FINISHED, True),
        (
            "a, b = bounds(tl.load(X), BLOCK)\nfor i in range(a, b):\n    tl.store(Y + i * BLOCK + at, 1, at < n)",
            FINISHED,
            True,
        ),
        ("tl.store(Y + pid * BLOCK + at, 1)", FOLLOWING, True),
        ("tl.store(Y + pid * BLOCK + at, 1)", FINISHED, False),
        ("tl.store(Y + pid.to(tl.int64) * (2 * BLOCK) + at, 1)", lambda meta: (4,), False),
        ("tl.store(Y + pid * stride + at, 1, at < n)", FINISHED, False),
        ("tl.store(Y + pid * BLOCK + at, tl.load(Table + pid))", FOLLOWING, False),
        ("for i in range(tl.cdiv(n, BLOCK)):\n    tl.store(Y + i * BLOCK + at, tl.load(Table + i))", FINISHED, False),
        ("for i in range(0, n, BLOCK):\n    tl.store(Y + tl.load(Table) * BLOCK + at, 1)", FINISHED, False),
        (
            "part = tl.cdiv(n, 4 * BLOCK)\nfor i in range(part):\n    tl.store(Y + (pid * part + i) * BLOCK + at, 1)",
            FINISHED,
            False,
        ),
        ("for i in range(0, n, BLOCK):\n    tl.store(Y + i + at, tl.load(Table + i // 128))", FINISHED, False),
        ("for i in range(0, n, BLOCK):\n    tl.store(Y + i % 544 + at, 1)", FINISHED, False),
        ("for i in range(0, n, BLOCK):\n    tl.store(Y + i + at, tl.load(Table))\n    Table += 1", FINISHED, False),
    ],
    ids=[
        "a step",
        "a count in a helper",
        "a grid that follows",
        "a finished grid",
        "a grid that does not read it",
        "a whole row",
        "a table by program",
        "a table by tile",
        "a page",
        "a split",
        "a scale by the tile's start",
        "a place in a page",
        "a pointer that steps by tile",
    ],
)
def test_a_tile_is_varied_only_if_it_just_cuts_up_the_work(body, grid, is_free):
    assert leeway(body, grid).space.tunables.get("BLOCK") == ((64, 32, 128) if is_free else None)


def test_a_tile_with_no_mask_does_not_grow_if_its_lengths_come_from_memory():
    body = "for i in range(0, tl.load(Table), BLOCK):\n    tl.store(Y + i + at, 1)"
    assert leeway(body).space.tunables["BLOCK"] == (64, 32)


def test_only_integers_that_bound_work_count_in_the_key():
    body = "tl.store(Y + pid * stride + at, tl.rand(seed, at) > 0.5, at < n)"
    assert leeway(body).sizes == ("n",)
