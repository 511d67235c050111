import os
import subprocess
import sys
import types

import pytest

from tunefork._identity import digest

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
    program = f"{SOURCE}\nfrom tunefork._identity import digest\nprint(digest(fn))"
    printed = {
        subprocess.check_output([sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(printed) == 1
