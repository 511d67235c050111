"""What every provider needs, free of torch: process supervision, sampling rules, the vote and the final."""

from .._options import read_value, select
from ._bench import Bench
from ._cores import usable_cores
from ._failure import Abandoned, Failure
from ._imports import resolve
from ._measure import measure
from ._pool import CompilePool
from ._vote import Vote
from ._workers import Worker, WorkerUnavailable

__all__ = [
    "Abandoned",
    "Bench",
    "CompilePool",
    "Failure",
    "Vote",
    "Worker",
    "WorkerUnavailable",
    "measure",
    "read_value",
    "resolve",
    "select",
    "usable_cores",
]
