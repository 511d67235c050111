import ast
import enum
import os
import subprocess
import sys
import types
from pathlib import Path

import attrs
import pytest
import torch

from tunefork import (
    Config,
    Device,
    Kernel,
    KernelSource,
    Provider,
    Space,
    Strategy,
    TuningError,
    choose,
    kit,
    lookup,
    pow2,
)
from tunefork._store.digest import digest

SOURCE = """
import functools, logging, threading, attrs, torch
LIMIT, UNUSED, NAMES = 4, 1, {"a", "b", "c"}
log, lock, layer = logging.getLogger("mine"), threading.Lock(), torch.nn.Linear(4, 4)

@attrs.frozen
class Scale:
    factor: float
    def __call__(self, x):
        return x * self.factor

@functools.cache
def helper(n):
    return helper(n - 1) if n > LIMIT else 0

def make(offset):
    @torch.no_grad()
    def fn(x, power=2):
        return [log, lock, layer, NAMES, helper, SCALE, STEP, offset, torch.ops.aten.mm, OP, lambda: library.rate]
    return fn

SCALE, STEP, OP = Scale(2.0), functools.partial(torch.add, alpha=1), torch.ops.aten.add
fn = make(7)
"""


def digest_of(source, rate=1, other=1):
    library = types.ModuleType("library")
    vars(library).update(rate=rate, other=other)
    scope = {"__name__": "__main__", "library": library}
    exec(source, scope)
    return digest(scope["fn"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 4, 1", "= 5, 1"),
        ("x * self", "x + self"),
        ("Scale(2.0)", "Scale(3.0)"),
        ("n - 1", "n - 2"),
        ("power=2", "power=3"),
        ("make(7)", "make(8)"),
        ("alpha=1", "alpha=2"),
        ("torch.add", "torch.sub"),
        ("aten.add", "aten.sub"),
        ("Linear(4, 4)", "Linear(4, 5)"),
    ],
)
def test_a_change_in_anything_that_a_function_reaches_shows(old, new):
    assert digest_of(SOURCE.replace(old, new)) != digest_of(SOURCE)


def test_comments_lines_and_unused_names_do_not_count():
    assert digest_of("# a comment\n\n" + SOURCE.replace("= 4, 1", "= 4, 2"), other=2) == digest_of(SOURCE)
    assert digest_of(SOURCE, rate=2) != digest_of(SOURCE)


def test_it_is_the_same_in_every_process():
    program = f"{SOURCE}\nfrom tunefork._store.digest import digest\nprint(digest(fn))"
    printed = {
        subprocess.check_output([sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(printed) == 1


class Layout(enum.Enum):
    ROWS = "rows"


KERNEL = """
def kernel(X, N: "tl.constexpr" = 4, *, scale=None):
    row, column = divmod(tl.program_id(0), N)
    for at, _ in enumerate(X[row, :]):
        tl.static_print(f"{at:>{N}} of {X['name']!r}", lambda: -1.5)
"""


class Board(kit.BenchProvider):
    open = staticmethod(print)


# These name the files of users' stores. They are the same under every version of Python, PyTorch and tunefork.
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([None, True, 3, 0.5, "é", b"x", range(4), (1,), {"b", "a"}, {"k": 1}], "d5446b33e797e336"),
        (Config(BM=64, order="rows"), "9d863def7507b906"),
        (Space(BM=pow2(16, 64), stages=range(2, 10**6)), "3b098b88d8164ef3"),
        (Space(BM=pow2(16, 64), BN=[16, 32]).where(lambda BM, BN: BM > BN), "c74b4cdf06749054"),
        (Space.of([{"x": 1}, {"x": 2, "y": None}]), "cc8f3101ed23486a"),
        (Device("cuda", "H100", arch="sm_90"), "cb8cb01bcf3ea1ed"),
        (Layout.ROWS, "13dae647b4182bed"),
        (Path("a/b.csv"), "a6d4843d03bd7695"),
        (torch.bfloat16, "495eec1d034c952c"),
        (torch.zeros(2, 3), "80249b1adf696376"),
        (Kernel(fn=None, space=None).make_args, "8882c8b1a35860b2"),
        (pow2, "a6d76ea1e9af6e05"),
        (lookup(Provider, "cuda"), "b369c4b085ca651b"),
        (lookup(Provider, "cpu:isolate=false"), "ba45318390ba6a91"),
        (lookup(Provider, "cuda:workers=4"), "7e249be515b9088e"),
        (lookup(Provider, "isolated:hardware=a:B"), "893573a2467bd38a"),
        (Board(), "bd09c85d7a2126d2"),
        (kit.HostBench, "aa20663c9fcfcc94"),
        (kit.usable_cores, "6247a88b3dfb5fb5"),
        (TuningError, "07976aad3def6e1f"),
        (choose({"sum": sum, "max": max}), "cbbb26ca4afd9f3b"),
        (lookup(Strategy, "local:starts=3"), "72e0dd1f512ed0f9"),
        (ast.parse(KERNEL).body[0], "be9479be9b9841bb"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_digests_of_data_and_of_tuneforks_own_objects_never_change(value, expected):
    assert digest(value) == expected


@pytest.mark.parametrize(
    ("source", "name", "content", "of_provider", "of_kernel"),
    [
        ("recorded", "space.csv", "x,status,time_us\n1,ok,2\n2,ok,1\n", "5256aceb5b023aa5", "ce5d7c554888f7e4"),
        (
            "recorded_json",
            "space.json",
            '{"tune_params_keys": ["x"], "cache": {"1": {"x": 1, "time": 2.0}}}',
            "ce8f6ae94d9215dd",
            "5f35409cefea804d",
        ),
    ],
    ids=["csv", "json"],
)
def test_digests_of_recordings_never_change(tmp_path, source, name, content, of_provider, of_kernel):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("the digests are noted for Python 3.11")
    (path := tmp_path / name).write_text(content)
    kernel = lookup(KernelSource, f"{source}:path={path}").build(Device("cpu"))
    assert digest(lookup(Provider, f"replay:path={path}")) == of_provider
    assert digest([kernel.fn, kernel.make_args]) == of_kernel


BY_PYTHON = {
    (3, 10): "68f3afa215488bd3",
    (3, 11): "1eccb1e544f234d1",
    (3, 12): "3e748b74de4e7e7a",
    (3, 13): "f9ab37db9bf5e79b",
}


@pytest.mark.skipif(sys.version_info[:2] not in BY_PYTHON, reason="no digest is noted for this version of Python")
def test_the_digest_of_a_function_changes_only_with_the_version_of_python():
    scope = {"__name__": "__main__"}
    exec("class Unit:\n    size = 4\nUNIT = Unit()\ndef fn(x, power=2):\n    return x**power * UNIT.size", scope)
    assert digest(scope["fn"]) == BY_PYTHON[sys.version_info[:2]]


def test_a_small_space_is_known_by_what_its_constraints_allow():
    small, large = Space(x=range(100)), Space(x=range(100_000))
    assert digest(small.where(lambda x: x < 9)) == digest(small.where(lambda x: x <= 8))
    for space in (small, large):
        assert digest(space.where(lambda x: x < 9)) != digest(space.where(lambda x: x < 8))


def test_an_installed_plugin_is_known_by_its_name_and_options_and_any_other_by_its_code(monkeypatch):
    @attrs.frozen
    class Mine(Strategy):
        def propose(self, search):
            return iter(search.space)

    local, mine = lookup(Strategy, "local"), Mine()
    before = digest(local), digest(mine)
    assert digest(lookup(Strategy, "local:starts=3")) != before[0]
    for each in (local, mine):
        monkeypatch.setattr(type(each), "propose", lambda self, search: iter(()))
    assert (digest(local) == before[0], digest(mine) == before[1]) == (True, False)


def test_a_change_in_an_enums_method_shows():
    source = "import enum\nclass Op(enum.Enum):\n A = 1\n def run(self): return 1\nop = Op.A\nfn = lambda: op.run()"
    assert digest_of(source) != digest_of(source.replace("return 1", "return 2"))


@pytest.mark.parametrize(
    ("old", "new"), [("= 4", "= 0"), ("=None", "=False"), ("-1.5", "1.5"), ("!r", ""), (":]", "]")]
)
def test_any_change_in_a_syntax_tree_shows(old, new):
    assert digest(ast.parse(KERNEL.replace(old, new))) != digest(ast.parse(KERNEL))


def test_a_function_that_holds_one_of_cythons_is_identified():
    source = "from numpy.random import rand as draw\nfn = lambda: draw()"
    assert digest_of(source) == digest_of(source) != digest_of(source.replace("rand ", "randn "))
