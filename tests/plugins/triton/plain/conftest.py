import os

import pytest
import triton
from triton.runtime.autotuner import Autotuner, Heuristics

import tunefork
from support.timed import Timed
from tunefork._online.plain import overrides
from tunefork_triton.autotune.driver import DRIVERS
from tunefork_triton.internals import jit
from tunefork_triton.plain import interception


@pytest.fixture(autouse=True)
def stock_afterwards(monkeypatch):
    for kind in (*jit.launched_classes(), Heuristics, Autotuner):
        monkeypatch.setattr(kind, "__getitem__", kind.__getitem__)
    if Autotuner.__getitem__ is triton.KernelInterface.__getitem__:
        del Autotuner.__getitem__
    for name in ("run", "_bench"):
        monkeypatch.setattr(Autotuner, name, getattr(Autotuner, name))
    for name in ("PYTHONPATH", "TUNEFORK_RUN"):
        monkeypatch.setenv(name, os.environ.get(name, ""))
    monkeypatch.setattr(interception, "_STOCK", {})
    monkeypatch.setattr(overrides, "_GIVEN", {})
    yield
    tunefork.wait()
    # A later test's override of the same name would reach this one's kernels, until they are collected.
    interception.KERNELS.clear()
    DRIVERS.clear()
    Autotuner.__getitem__ = None  # Undoing the patch needs something to remove.


@pytest.fixture
def timed(device, monkeypatch):
    """Gives every search a provider with these made-up times."""

    def use(**fields):
        provider = Timed("cpu:isolate=false" if device == "cpu" else "cuda", **fields)
        monkeypatch.setattr("tunefork._run.plan.pick_provider", lambda device: ("timed", provider))
        return provider

    return use


@pytest.fixture
def launched(monkeypatch):
    """Makes a kernel list the options and keywords of each launch that the program makes."""

    def watch(kernel):
        launches, stock = [], kernel.run

        def run(*args, grid, warmup, **kwargs):
            if not (warmup or tunefork.kit.in_boundary()):
                launches.append(kwargs)
            return stock(*args, grid=grid, warmup=warmup, **kwargs)

        kernel.run = run
        return launches

    return watch
