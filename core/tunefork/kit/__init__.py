"""Parts for providers, adapters and handlers, free of torch: workers, sampling rules, the vote, the final, modes."""

from tunefork_kit.arguments.backup import Backup, tensors_in
from tunefork_kit.arguments.randomness import Randomness

from .._boot._tunefork_imports import after_import
from .._boundary import boundary
from .._errors import Unrepeatable, warn_once
from .._inputs import refuse_overwriting
from .._locks import locked
from .._options import read_value, select
from .._replacing import editing
from .._text import columns, duration, printable
from .._tuner import Call, Choice, Tuner
from .._untunable import why_untunable
from ._addresses import find_addresses
from ._bench import Bench
from ._cores import usable_cores
from ._failure import Abandoned, Failure
from ._hardware import Hardware
from ._host_bench import HostBench
from ._imports import resolve
from ._packer import Packer, pack_reply
from ._pool import CompilePool
from ._providers import BenchProvider, HardwareProvider, WrappedBench
from ._saving import csv_text, write_file
from ._stand_ins import Unpacker, forbid_users_modules
from ._tiles import tile_names
from ._vote import Vote
from ._workers import Worker, WorkerUnavailable

__all__ = [
    "Abandoned",
    "Backup",
    "Bench",
    "BenchProvider",
    "Call",
    "Choice",
    "CompilePool",
    "Failure",
    "Hardware",
    "HardwareProvider",
    "HostBench",
    "Packer",
    "Randomness",
    "Tuner",
    "Unpacker",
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
    "editing",
    "find_addresses",
    "forbid_users_modules",
    "locked",
    "pack_reply",
    "printable",
    "read_value",
    "refuse_overwriting",
    "resolve",
    "select",
    "tensors_in",
    "tile_names",
    "usable_cores",
    "warn_once",
    "why_untunable",
    "write_file",
]
