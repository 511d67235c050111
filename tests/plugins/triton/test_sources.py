import runpy

import pytest

from tunefork._store.digest import digest

SOURCE = """
import types, triton, triton.language as tl
from triton.language.extra import libdevice
SHIFT, UNUSED, exp = tl.constexpr(1), 1, libdevice.exp
sizes = types.ModuleType("sizes")
sizes.WIDTH, sizes.OTHER = tl.constexpr(16), 1

class Settings:
    GAIN = tl.constexpr(5)

@triton.jit
def helper(x):
    return exp(x) + SHIFT

@triton.autotune([triton.Config({"BLOCK": 64})], key=[])
@triton.jit
def kernel(X, BLOCK: tl.constexpr):
    tl.store(X + tl.arange(0, sizes.WIDTH), helper(tl.load(X)) * Settings.GAIN)
"""


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("import types", "\n\n\nimport types", True),
        ("helper(tl.load(X))", "helper(\n  tl.load(X),  # a comment\n)", True),
        ('"BLOCK": 64', '"BLOCK": 32', True),
        ("(1), 1,", "(1), 2,", True),
        ("(16), 1", "(16), 2", True),
        ("+ SHIFT", "- SHIFT", False),
        ("constexpr(1),", "constexpr(2),", False),
        ("constexpr(5)", "constexpr(6)", False),
        ("constexpr(16)", "constexpr(32)", False),
        ("libdevice.exp", "libdevice.exp2", False),
    ],
)
def test_a_kernels_identity_is_its_code_its_helpers_and_its_constants(old, new, same, tmp_path):
    digests = []
    for name, text in (("first.py", SOURCE), ("second.py", SOURCE.replace(old, new))):
        (tmp_path / name).write_text(text)
        digests.append(digest(runpy.run_path(tmp_path / name)["kernel"]))
    assert (digests[0] == digests[1]) == same


def test_a_kernels_digest_is_the_one_that_stores_hold(tmp_path):
    (tmp_path / "kernel.py").write_text(SOURCE)
    assert digest(runpy.run_path(tmp_path / "kernel.py")["kernel"]) == "27ceafa6ad9ac4cc"
