"""Inductor's real lowering, templates and selection, on a scripted H100 with a scripted clock."""

import contextlib
import logging
import math
import types

import pytest
import tunefork_inductor

H100 = types.SimpleNamespace(
    name="Scripted H100",
    gcnArchName="Scripted H100",
    major=9,
    minor=0,
    multi_processor_count=132,
    warp_size=32,
    shared_memory_per_block_optin=232448,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    L2_cache_size=50 << 20,
    total_memory=80 << 30,
)
TUNABLES = ("BLOCK_M", "BLOCK_N", "BLOCK_K", "num_warps", "num_stages")


class Lowering:
    """Lowers one operation as torch.compile does, and notes what Inductor times."""

    def __init__(self):
        self.time_ms = lambda config: 1 + 1 / math.prod(config)
        self.offered, self.settings, self.aten = [], [], []

    def benchmark(self, choices, *args, **kwargs):
        return {c: self.time_ms(_config(c)) if hasattr(c, "bmreq") and _config(c) else 0.5 for c in choices}

    def watch(self, choices):
        self.offered = [_config(choice) for choice in choices if _config(choice)]
        self.settings = [_settings(choice) for choice in choices if _config(choice)]
        self.aten = [choice.name for choice in choices if not _config(choice)]
        return choices

    @contextlib.contextmanager
    def graph(self, **options):
        import torch
        from torch._inductor import config
        from torch._inductor.graph import GraphLowering
        from torch._inductor.virtualized import V

        graph = GraphLowering(torch.fx.symbolic_trace(lambda: None))
        settings = {"max_autotune": True, "autotune_local_cache": False, "precompilation_timeout_seconds": 0}
        with config.patch({**settings, "autotune_num_choices_displayed": 0, **options}), V.set_graph_handler(graph):
            yield graph

    def lower(self, graph, op, *sizes, dtype="bfloat16", transposed=False):
        import torch
        from torch._inductor import ir, lowering

        operands = []
        for size in sizes:
            strides = [1, size[0]] if transposed and size is sizes[-1] else None
            layout = ir.FixedLayout(torch.device("cuda:0"), getattr(torch, dtype), list(size), strides)
            name = f"arg{len(graph.graph_inputs)}"
            operands.append(ir.TensorBox.create(ir.InputBuffer(name=name, layout=layout)))
            graph.graph_inputs[name] = operands[-1]
        return lowering.lowerings[getattr(torch.ops.aten, op).default](*operands).data.data

    def __call__(self, op, *sizes, options=None, **traits):
        with self.graph(**options or {}) as graph:
            node = self.lower(graph, op, *sizes, **traits)
            if hasattr(node, "choice_timings"):
                node.choice_timings()
        return self.offered

    def mm(self, m=4096, n=4096, k=2048, **traits):
        return self("mm", (m, k), (k, n), **traits)


def _settings(choice):
    return choice.annotations["ktc"].params.to_kwargs() if "ktc" in choice.annotations else {}


def _config(choice):
    return tuple(_settings(choice)[name] for name in TUNABLES if name in _settings(choice))


@pytest.fixture(autouse=True)
def _stock_afterwards():
    yield
    tunefork_inductor.disable()


@pytest.fixture(scope="session")
def inductor_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("inductor")


@pytest.fixture
def lowering(monkeypatch, inductor_cache):
    import torch
    import torch._inductor.compile_fx
    from torch._dynamo.device_interface import CudaInterface
    from torch._inductor import select_algorithm
    from torch.utils import _triton

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(inductor_cache))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device=None: H100)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (9, 0))
    monkeypatch.setattr(CudaInterface, "get_device_properties", lambda device=None: H100)
    monkeypatch.setattr(_triton, "triton_hash_with_backend", lambda: "scripted")
    lower, selector = Lowering(), select_algorithm.get_algorithm_selector_cache()
    monkeypatch.setattr(
        type(selector), "autotune", lambda _, name, nodes, layout, makers, choices, **k: lower.benchmark(choices)
    )
    monkeypatch.setattr(type(selector), "log_results", staticmethod(lambda *args, **kwargs: None))
    monkeypatch.setattr(selector, "preprocessing_fns", [*selector.preprocessing_fns, lower.watch])
    return lower


@pytest.fixture
def warned(caplog, monkeypatch):
    """The warnings so far, as if none had been given before."""
    monkeypatch.setattr(tunefork_inductor._internals.hooks, "faults", set())
    return lambda: [r.getMessage() for r in caplog.records if r.name == "tunefork" and r.levelno >= logging.WARNING]
