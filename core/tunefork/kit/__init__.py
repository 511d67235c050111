"""Parts for providers, adapters and handlers, free of torch: workers, sampling rules, the vote, the final, modes."""

from .._boot._tunefork_imports import after_import
from .._boundary import boundary
from .._errors import Unrepeatable, warn_once
from .._locks import locked
from .._options import read_value, select
from .._text import columns, duration, printable
from .._tuner import Call, Choice, Tuner
from ._addresses import find_addresses
from ._bench import Bench
from ._cores import usable_cores
from ._failure import Abandoned, Failure
from ._hardware import Hardware
from ._host_bench import HostBench
from ._imports import resolve
from ._pool import CompilePool
from ._providers import BenchProvider, HardwareProvider, WrappedBench
from ._saving import csv_text, write_file
from ._tiles import tile_names
from ._vote import Vote
from ._workers import Worker, WorkerUnavailable

__all__ = [
    "Abandoned",
    "Bench",
    "BenchProvider",
    "Call",
    "Choice",
    "CompilePool",
    "Failure",
    "Hardware",
    "HardwareProvider",
    "HostBench",
    "Tuner",
    "Unrepeatable",
    "Vote",
    "Worker",
    "WorkerUnavailable",
    "WrappedBench",
    "after_import",
    "boundary",
    "columns",
    "csv_text",
    "duration",
    "find_addresses",
    "locked",
    "printable",
    "read_value",
    "resolve",
    "select",
    "tile_names",
    "usable_cores",
    "warn_once",
    "write_file",
]
