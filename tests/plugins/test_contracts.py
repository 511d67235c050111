"""Every plugin that ships with the core, under its contract."""

import attrs
import pytest
import torch
import triton
import triton.language as tl

import tunefork
from support.problems import H100
from tunefork import Device, Kernel, KernelSource, Space, lookup, pow2, testing
from tunefork._plugins.registry import registry
from tunefork_providers.cpu.hardware import CpuHardware
from tunefork_providers.cuda.hardware import CudaHardware


def shipped(kind, *but):
    offers = registry().offers(kind).values()
    return sorted(each.name for each in offers if tunefork_own(each) and each.name not in but)


def tunefork_own(offer):
    return next(plugin for plugin in registry().plugins if plugin.name == offer.plugin).origin.startswith("tunefork ")


def each_of(names):
    return pytest.fixture(params=names)(lambda self, request: request.param)


@pytest.fixture
def recording(tmp_path):
    (tmp_path / "space.csv").write_text("x,status,time_us\n1,ok,3\n2,crash,\n3,ok,2\n4,ok,5\n")
    return f"recorded:path={tmp_path}/space.csv"


@triton.jit
def double(X, Y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, (2 + (BLOCK == 512)) * tl.load(X + at, at < n), at < n)


DOUBLE = Kernel(
    fn=double,
    space=Space(BLOCK=[128, 100, 256, 512]),
    grid=lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),),
    make_args=lambda shape, dtype, place: (torch.rand(999, device=place), torch.zeros(999, device=place), 999),
    reference=lambda x, y, n: 2 * x,
)


class TestStrategies(testing.StrategyContract):
    strategy = each_of(shipped("strategy"))


class TestHeuristics(testing.HeuristicContract):
    heuristic = each_of(shipped("heuristic", "rows"))


class TestRows(testing.HeuristicContract):
    heuristic = each_of(["rows"])
    kernel = each_of(
        [Kernel(fn=lambda **_: None, space=Space(ROWS=[1, 4], BLOCK=pow2(64, 512)), shape={"M": 9, "N": 99})]
    )


class TestHandlers(testing.HandlerContract):
    handler = each_of([*shipped("handler"), "csv:path=a.csv", "json:path=a.json"])


class TestProviders(testing.ProviderContract):
    provider = each_of(["cpu", "cpu:isolate=false", "isolated:hardware=tunefork_providers.cpu.hardware:CpuHardware"])


@pytest.mark.gpu
class TestCuda(testing.ProviderContract):
    provider, kernel = each_of(["cuda"]), each_of([DOUBLE])
    faulty = each_of([{"failing": [{"BLOCK": 100}], "wrong": [{"BLOCK": 512}]}])


class TestReplay(testing.ProviderContract):
    provider, faulty = each_of(["replay", "replay:width=4"]), each_of([{"failing": [{"x": 2}]}])

    @pytest.fixture
    def kernel(self, recording):
        return lookup(KernelSource, recording).build(Device("cpu"))


class TestCpuHardware(testing.HardwareContract):
    hardware = each_of([CpuHardware(Device("cpu"), True)])


@pytest.mark.gpu
class TestCudaHardware(testing.HardwareContract):
    @pytest.fixture
    def hardware(self):
        return CudaHardware(lookup(tunefork.Provider, "cuda").find_device(None), True)


class TestAdapters(testing.AdapterContract):
    adapter, device = each_of(shipped("adapter")), each_of([H100])

    @pytest.fixture
    def kernel(self, adapter):
        return {"triton": DOUBLE, "python": attrs.evolve(DOUBLE, fn=lambda x, y, n, BLOCK: None, grid=None)}[adapter]


class TestKernels(testing.KernelContract):
    name = each_of(shipped("kernel"))

    @pytest.fixture
    def source(self, name, recording, tmp_path):
        if name == "recorded_json":
            (tmp_path / "cache.json").write_text('{"tune_params_keys": ["x"], "cache": {"1": {"x": 1, "time": 2}}}')
            return f"recorded_json:path={tmp_path}/cache.json"
        return recording if name == "recorded" else name


class TestCommands(testing.CommandContract):
    command = each_of(shipped("command"))
