"""The public parts for writing providers, adapters and handlers. Importing them loads neither torch nor numpy.

Most come from `tunefork_kit`, whose `__init__` is the map. docs/reference/stability.md says what each name is for.
"""

from tunefork_kit.arguments.addresses import find_addresses
from tunefork_kit.arguments.backup import Backup, tensors_in
from tunefork_kit.arguments.randomness import Randomness
from tunefork_kit.arguments.snapshot import Snapshot
from tunefork_kit.bench import Bench
from tunefork_kit.checks.voting.vote import Vote
from tunefork_kit.failure import Abandoned, Failure
from tunefork_kit.host_bench import HostBench
from tunefork_kit.lending import LendingHardware
from tunefork_kit.measure.timers import UserTimer
from tunefork_kit.output import csv_text, write_file
from tunefork_kit.pickling.packer import Packer, pack_reply
from tunefork_kit.pickling.stand_ins import Unpacker, forbid_users_modules
from tunefork_kit.processes.cores import usable_cores
from tunefork_kit.processes.pool import CompilePool
from tunefork_kit.processes.worker import Worker, WorkerUnavailable
from tunefork_kit.providers import BenchProvider, HardwareProvider
from tunefork_kit.recordings import Recording, RecordingProvider, RecordingSource, read_recording, recorded_kernel
from tunefork_kit.resolve import resolve
from tunefork_kit.tiles import tile_names, warps_of, with_warps
from tunefork_kit.watcher import LaunchWatcher, Sighting
from tunefork_kit.wrapped import WrappedBench, WrappedProvider

from ._boot._tunefork_imports import after_import
from ._errors import Unrepeatable, warn_once
from ._languages.choices import Choices
from ._languages.compiled_tuner import CompiledTuner
from ._model.adapter_jobs import Binaries, BundledEntry
from ._model.arrays import find_arrays, is_array
from ._model.hardware import Hardware
from ._online.call import Attempt, Call, Choice, strays
from ._online.deploying.bundling import BundleConnection, connect_bundle
from ._online.monitoring.monitor import Monitor
from ._online.plain.overrides import Override, override_of
from ._online.plain.selection import is_selected
from ._online.run_session import budget_of
from ._online.tuner import Tuner
from ._plugins.selection import why_untunable
from ._spelling import read_value, select
from ._store.sizes import sizes_of
from ._system.boundary import boundary, in_boundary
from ._system.captures import is_capturing
from ._system.decoding import decode_text, read_text
from ._system.files import editing, refuse_overwriting
from ._system.locks import locked
from ._system.slices import slices
from ._system.stopwatch import Stopwatch
from ._system.workers import in_worker
from ._text import columns, duration, is_terminal, printable, progress_line, render_lines, table_lines
from ._tools.why import side_by_side
from ._tools.winners import winners

__all__ = [
    "Abandoned",
    "Attempt",
    "Backup",
    "Bench",
    "BenchProvider",
    "Binaries",
    "BundleConnection",
    "BundledEntry",
    "Call",
    "Choice",
    "Choices",
    "CompilePool",
    "CompiledTuner",
    "Failure",
    "Hardware",
    "HardwareProvider",
    "HostBench",
    "LaunchWatcher",
    "LendingHardware",
    "Monitor",
    "Override",
    "Packer",
    "Randomness",
    "Recording",
    "RecordingProvider",
    "RecordingSource",
    "Sighting",
    "Snapshot",
    "Stopwatch",
    "Tuner",
    "Unpacker",
    "Unrepeatable",
    "UserTimer",
    "Vote",
    "Worker",
    "WorkerUnavailable",
    "WrappedBench",
    "WrappedProvider",
    "after_import",
    "boundary",
    "budget_of",
    "columns",
    "connect_bundle",
    "csv_text",
    "decode_text",
    "duration",
    "editing",
    "find_addresses",
    "find_arrays",
    "forbid_users_modules",
    "in_boundary",
    "in_worker",
    "is_array",
    "is_capturing",
    "is_selected",
    "is_terminal",
    "locked",
    "override_of",
    "pack_reply",
    "printable",
    "progress_line",
    "read_recording",
    "read_text",
    "read_value",
    "recorded_kernel",
    "refuse_overwriting",
    "render_lines",
    "resolve",
    "select",
    "side_by_side",
    "sizes_of",
    "slices",
    "strays",
    "table_lines",
    "tensors_in",
    "tile_names",
    "usable_cores",
    "warn_once",
    "warps_of",
    "why_untunable",
    "winners",
    "with_warps",
    "write_file",
]
