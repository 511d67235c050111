"""Run with a scripted libcuda: holds quick launches to Triton's own, call for call. Tensors are on the CPU."""

import os
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

import tunefork
from support.scripted_card import use_scripted_driver

STEP = tl.constexpr(1)


@triton.jit
def bump(X, n, scale, BLOCK: tl.constexpr, EVEN: tl.constexpr = False):
    tl.static_assert(BLOCK > 8)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(X + at, tl.load(X + at, (at < n) | (EVEN == 1)) * scale + STEP, at < n)


@triton.jit
def shift(X, n, by, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 8)
    tl.store(X, n)


@triton.jit
def fill(X, n, VALUE: tl.constexpr, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 8)
    tl.store(X, VALUE)


def grid(meta):
    return (-(-meta["n"] // meta["BLOCK"]),)


def gather(X, *rest, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 8)
    tl.store(X, tl.load(rest[0]))


def logged(launch):
    log = Path(os.environ["DRIVER_LOG"])
    log.write_text("")
    return launch(), log.read_text()


def compare(kernel, *args, **kwargs):
    """The second call must not reach the JIT function, and must do just what that does."""
    expected = logged(lambda: kernel.fn[grid](*args, **kwargs, BLOCK=64, num_warps=2, num_ctas=1, num_stages=3))
    assert "launch" in expected[1]
    assert logged(lambda: kernel[grid](*args, **kwargs)) == expected
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel.fn, "run", None)
        assert logged(lambda: kernel[grid](*args, **kwargs)) == expected
        assert logged(lambda: kernel.run(*args, grid=grid, warmup=False, **kwargs)) == expected
    return expected[0]


def main():
    driver = use_scripted_driver()
    # The first config does not compile, so frozen mode must pass over it.
    configs = [triton.Config({"BLOCK": block}, num_warps=2) for block in (8, 64, 128)]
    frozen = tunefork.autotune(configs, [], mode="frozen")
    kernel, x = frozen(bump), torch.ones(1024)
    binaries = [
        compare(kernel, x, 512, 2.0),
        compare(kernel, x.half(), 512, 2.0),
        compare(kernel, x[1:], 512, 2.0),
        compare(kernel, x, 500, 2.0),
        compare(kernel, x, 1, 2.0),
        compare(kernel, x, 1 << 31, 2.0),
        compare(kernel, x, True, 2.0),
        compare(kernel, x, 512, 2),
        compare(kernel, x, 512, 2.0, EVEN=True),
        compare(kernel, x, 512, 2.0, maxnreg=64),
    ]
    driver.device = 1
    binaries.append(compare(kernel, x, 512, 2.0))
    assert len(set(map(id, binaries))) == len(binaries)
    driver.device, driver.stream = 0, 9
    assert compare(kernel, scale=3.0, n=1024, X=x) is binaries[0]

    compare(kernel, x, 512, 2.0, EVEN=1)  # Whether it shares a binary with True depends on Triton's version.
    ruled = frozen(triton.heuristics({"EVEN": lambda named: named["n"] % named["BLOCK"] == 0})(bump))
    assert compare(ruled, x, 512, 2.0) is not compare(ruled, x, 528, 2.0)

    for wrong in ({"BLOCK": 64}, {"num_warps": 2}):
        with pytest.raises(TypeError, match="multiple values"):
            kernel[grid](x, 512, 2.0, **wrong)
    with pytest.raises(TypeError, match="multiple values"):
        kernel[grid](x, 512, 2.0, False)  # It would be EVEN, were BLOCK not before that.

    shifted = frozen(shift)
    assert compare(shifted, x, 512, 5) is not compare(shifted, x, 512, torch.zeros(4))

    filled = frozen(fill)
    for zero in (0.0, -0.0, 0.0):  # Whether they share a binary depends on Triton's version.
        compare(filled, x, 512, zero)

    if tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 9):
        starred = frozen(triton.jit(gather))
        for rest in [(x,), (x, x), (x,)]:
            own = logged(lambda rest=rest: starred.fn[(1,)](x, *rest, BLOCK=64, num_warps=2, num_ctas=1, num_stages=3))
            assert logged(lambda rest=rest: starred[(1,)](x, *rest)) == own

    chosen = kernel.best_config
    for owner, name, value in [(chosen, "num_warps", 4), (bump, "debug", True)]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, name, value)
            assert kernel[grid](x, 512, 2.0) is not binaries[0]
        assert kernel[grid](x, 512, 2.0) is binaries[0]

    heard = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(triton.knobs.runtime, "launch_enter_hook", heard.append)
        kernel[grid](x, 512, 2.0)
    bump.add_pre_run_hook(lambda *args, **kwargs: heard.append(kwargs["BLOCK"]))
    kernel[grid](x, 512, 2.0)
    assert (heard[0].get()["name"], heard[1]) == ("bump", 64)
    bump.pre_run_hooks.clear()

    bump.device_caches[0][0].clear()
    kernel[grid](x.half(), 512, 2.0)
    assert (again := kernel[grid](x, 512, 2.0)) is not binaries[0]
    bump.device_caches.clear()
    assert kernel[grid](x, 512, 2.0) is not again
    globals()["STEP"] = tl.constexpr(2)
    with pytest.raises(RuntimeError, match="STEP has changed"):
        kernel[grid](x, 512, 2.0)


if __name__ == "__main__":
    main()
