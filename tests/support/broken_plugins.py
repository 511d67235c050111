"""Plugins that each break a rule, under their contracts. A test runs this file, and expects it to fail."""

import copy
import random

import attrs
import pytest

import tunefork
from tunefork import Device, Findings, Kernel, Trial, testing
from tunefork_providers.cpu.hardware import CpuHardware
from tunefork_python.adapter import PythonAdapter


def under(contract, fixture, base, **members):
    plugin = attrs.frozen(type("Plugin", (base,), {"__doc__": "A plugin.", **members}))
    return type("Test", (contract,), {fixture: pytest.fixture(lambda self: plugin())})


def strategy(propose, **members):
    return under(testing.StrategyContract, "strategy", tunefork.Strategy, propose=propose, **members)


def heuristic(**members):
    return under(testing.HeuristicContract, "heuristic", tunefork.Heuristic, **members)


def handler(finish):
    return under(testing.HandlerContract, "handler", tunefork.Handler, finish=finish)


def provider(copies=copy.deepcopy, checked=None, derives=True, configs=iter):
    def run(self, problem, feed):
        yield Findings(checked=checked)
        for config in configs(feed):
            try:
                problem.fn(*copies(problem.args), **config, **(feed.derived(config) if derives else {}))
                yield Trial(config, "ok", 1)
            except Exception as error:
                yield Trial(config, "launch_error", error=str(error))

    return under(testing.ProviderContract, "provider", tunefork.Provider, run=run)


TestLeaves = strategy(lambda self, search: iter([next(iter(search.space)), {"nonesuch": 1}]))
TestUnseeded = strategy(lambda self, search: search.space.sample(random.Random()))
TestUndocumented = strategy(lambda self, search: iter(search.space), step=attrs.field(default=1))
TestRejectsAll = heuristic(reject=lambda self, problem, config: "no")
TestAssumes = heuristic(reject=lambda self, problem, config: "too tall" if config["BM"] > 128 else None)
TestInapplicable = heuristic(op="convolution")
TestNeedsAWinner = handler(lambda self, result: result.best)
TestRaw = handler(lambda self, result: print(result.name[:4]))
TestInPlace = provider(copies=tuple)
TestBoasts = provider(checked="reference")
TestForgets = provider(derives=False)
TestHasty = provider(configs=list)
TestMistaken = under(
    testing.KernelContract,
    "source",
    tunefork.KernelSource,
    build=lambda self, device: Kernel(fn=lambda x: x, space={"x": [1]}, reference=lambda: 2, device=Device("cpu")),
)


class TestOverzealous(testing.HardwareContract):
    @pytest.fixture
    def hardware(self):
        hardware = CpuHardware(Device("cpu"), True)
        hardware.zero = lambda address, size: CpuHardware.zero(hardware, address, 4 * size)
        return hardware


class TestGreedy(under(testing.AdapterContract, "adapter", PythonAdapter, priority=lambda self, fn: 0)):
    kernel = pytest.fixture(lambda self: Kernel(fn=abs, space={"x": [1]}))


class TestMute(testing.CommandContract):
    command = pytest.fixture(lambda self: "mute")
