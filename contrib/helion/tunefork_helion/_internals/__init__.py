"""Every use of Helion's private names, as they are in 1.5, and of PyTorch's."""

from helion.autotuner.benchmark_provider import BenchmarkProvider, BenchmarkResult, IsolatedBenchmarkFailure
from torch.utils._python_dispatch import TorchDispatchMode

from .autotuning import count, helions_autotuner, intercept_tuning
from .binding import Binding, from_helion, to_helion
from .kernels import code_settings, has_own_autotuner, is_constant, listed_configs, other_specialisation
from .launching import launch_options, run_host

__all__ = [
    "BenchmarkProvider",
    "BenchmarkResult",
    "Binding",
    "IsolatedBenchmarkFailure",
    "TorchDispatchMode",
    "code_settings",
    "count",
    "from_helion",
    "has_own_autotuner",
    "helions_autotuner",
    "intercept_tuning",
    "is_constant",
    "launch_options",
    "listed_configs",
    "other_specialisation",
    "run_host",
    "to_helion",
]
