"""An autotuner for Triton and PyTorch kernels. Only these names, `kit` and `testing` are public."""

from ._adapters import Adapter, Binary, Launch, Program, Runtime
from ._ahead import compile_ahead
from ._autotune import autotune, install
from ._choose import choose
from ._config import Config
from ._contracts import Handler, Heuristic, KernelSource, Provider, Strategy
from ._diagnosis import Diagnosis
from ._errors import Interrupted, TuneforkError, TuningError, UsageError
from ._exchange import import_configs, merge_store, write_pins
from ._feed import Feed
from ._hookspecs import hookimpl
from ._problem import Device, Kernel, Problem
from ._registry import installed, lookup
from ._result import BaselineRun, Findings, Result, Status, Trial
from ._search import Related, Search
from ._space import Space, pow2
from ._stored import Stored, stored
from ._sweep import Cover, Sweep, sweep
from ._tune import tune

__all__ = [
    "Adapter",
    "BaselineRun",
    "Binary",
    "Config",
    "Cover",
    "Device",
    "Diagnosis",
    "Feed",
    "Findings",
    "Handler",
    "Heuristic",
    "Interrupted",
    "Kernel",
    "KernelSource",
    "Launch",
    "Problem",
    "Program",
    "Provider",
    "Related",
    "Result",
    "Runtime",
    "Search",
    "Space",
    "Status",
    "Stored",
    "Strategy",
    "Sweep",
    "Trial",
    "TuneforkError",
    "TuningError",
    "UsageError",
    "autotune",
    "choose",
    "compile_ahead",
    "hookimpl",
    "import_configs",
    "install",
    "installed",
    "lookup",
    "merge_store",
    "pow2",
    "stored",
    "sweep",
    "tune",
    "write_pins",
]
