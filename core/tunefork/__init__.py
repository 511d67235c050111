"""An autotuner for Triton and PyTorch kernels. Only these names, `kit` and `testing` are public.

The rooms of the core are layers. Each imports only those below it, and its `__init__.py` says what to read first.

    cli, testing   the command line, and contract tests for plugin authors
    kit            the public names of `tunefork_kit`, the library that providers are made of
    _languages     `autotune` for a compiled language, ready but for its key and its launch
    _tools         what is done with stores and with many runs: sweeps, exports, `tunefork check`, `verify`
    _online        functions that tune themselves as they are called, and the modes
    _run           one search, from `tune` to its result
    _store         the files that keep results
    _plugins       finding plugins, and picking among them
    _model         the records, and the base classes that plugins fill in
    _system        locks, files, and the boundary around tuning

The engine is `_model`, `_plugins` and `_run`. Read it in that order, or start at `_run/tune.py` and follow the call.
"""

from ._errors import Miss, TuneforkError, UsageError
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
from ._online.background import compile_ahead, wait
from ._online.decorators import autotune, choose
from ._online.deploying.bundling import connect_if_named as _connect_if_named
from ._online.plain.overrides import override
from ._online.profiling.recording import profile
from ._online.profiling.results import KernelTime, Profile
from ._online.takeover import install
from ._plugins.hookspecs import hookimpl
from ._plugins.registry import installed, lookup
from ._run.tune import tune
from ._tools.exchange import import_configs, merge_store, write_pins
from ._tools.stored import stored
from ._tools.sweep.results import Cover, Sweep
from ._tools.sweep.run import sweep
from ._tools.verify.results import Counterexample, Verification
from ._tools.verify.run import verify

__all__ = [
    "Adapter",
    "BaselineRun",
    "Binary",
    "Config",
    "Counterexample",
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
    "KernelTime",
    "Launch",
    "Miss",
    "Problem",
    "Profile",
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
    "Verification",
    "autotune",
    "choose",
    "compile_ahead",
    "hookimpl",
    "import_configs",
    "install",
    "installed",
    "lookup",
    "merge_store",
    "override",
    "pow2",
    "profile",
    "stored",
    "sweep",
    "tune",
    "verify",
    "wait",
    "write_pins",
]

_connect_if_named()
