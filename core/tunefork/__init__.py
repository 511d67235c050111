"""An autotuner for Triton and PyTorch kernels. Only these names, `kit` and `testing` are public."""

from ._errors import TuneforkError, UsageError
from ._model.config import Config
from ._model.contracts import Feed, Handler, Heuristic, KernelSource, Provider, Strategy
from ._model.device import Device
from ._model.diagnosis import Diagnosis
from ._model.hardware import Timer
from ._model.kernel import Kernel
from ._model.problem import Adapter, Problem
from ._model.program import Binary, Launch, Program, Runtime
from ._model.result import BaselineRun, Findings, Interrupted, Result, Status, Trial, TuningError
from ._model.search import Related, Search
from ._model.space import Space, pow2
from ._model.stored import Exporter, Stored
from ._online.decorators import autotune, choose
from ._online.takeover import install
from ._plugins.hookspecs import hookimpl
from ._plugins.registry import installed, lookup
from ._run.dry_pass import compile_ahead
from ._run.tune import tune
from ._tools.exchange import import_configs, merge_store, write_pins
from ._tools.stored import stored
from ._tools.sweep.results import Cover, Sweep
from ._tools.sweep.run import sweep

__all__ = [
    "Adapter",
    "BaselineRun",
    "Binary",
    "Config",
    "Cover",
    "Device",
    "Diagnosis",
    "Exporter",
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
    "Timer",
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
