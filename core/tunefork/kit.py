"""Parts for providers, adapters and handlers, free of torch: workers, sampling rules, the vote, the final, modes."""

from tunefork_kit.arguments.addresses import find_addresses
from tunefork_kit.arguments.backup import Backup, tensors_in
from tunefork_kit.arguments.randomness import Randomness
from tunefork_kit.bench import Bench
from tunefork_kit.checks.vote import Vote
from tunefork_kit.failure import Abandoned, Failure
from tunefork_kit.host_bench import HostBench
from tunefork_kit.output import csv_text, write_file
from tunefork_kit.pickling.packer import Packer, pack_reply
from tunefork_kit.pickling.stand_ins import Unpacker, forbid_users_modules
from tunefork_kit.processes.cores import usable_cores
from tunefork_kit.processes.pool import CompilePool
from tunefork_kit.processes.worker import Worker, WorkerUnavailable
from tunefork_kit.providers import BenchProvider, HardwareProvider, WrappedBench
from tunefork_kit.resolve import resolve
from tunefork_kit.tiles import tile_names

from ._boot._tunefork_imports import after_import
from ._errors import Unrepeatable, warn_once
from ._model.hardware import Hardware
from ._online.call import Attempt, Call, Choice
from ._online.tuner import Tuner
from ._plugins.selection import why_untunable
from ._run.inputs import refuse_overwriting
from ._spelling import read_value, select
from ._system.boundary import boundary
from ._system.files import editing
from ._system.locks import locked
from ._text import columns, duration, printable

__all__ = [
    "Abandoned",
    "Attempt",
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
