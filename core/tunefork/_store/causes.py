"""What the store keeps of errors and notes: what went wrong, and not the data that it went wrong on.

An exception, a failed check or a worker's output can quote any tensor or text of the program's, in any form. So nothing
is searched for. Messages are written as "what happened: details", and the details are left out.
"""

from __future__ import annotations

import re

from .._errors import first_line
from .._model.result import FAULTY, Trial

# A bracket that the colon stands in goes too, as in "unusable (wrong: ...)".
_DETAILS = re.compile(r"( \(\w+)?:\s.*", re.DOTALL)
# A place within an output, which has a dict's keys, or a comparison such as "is 3, not 4".
_VALUES = re.compile(r" [\[.].*| is (?!of type ).*, not .*", re.DOTALL)
# The first line of these errors is written by the device or the compiler, so it quotes none of the program's data.
_OF_DEVICE = re.compile(
    r"OutOfResources: out of resource|\w+: (CUDA|HIP) (error|out of memory)|[^:]*\(CUDA_ERROR_\w+\)$"
)


def storable_error(trial: Trial, *, has_arguments: bool) -> str | None:
    """The trial's error message, without any part that could quote the program's data."""
    error = trial.error
    if error is None or trial.status == "compile_error":  # A compiler sees only code, types and constants.
        return error
    if _OF_DEVICE.match(first_line(error)):
        return first_line(error)
    if trial.status in FAULTY:
        error = _VALUES.sub(" differs", error)
    if has_arguments or error.startswith("the worker "):  # Further lines are what the candidate printed.
        error = first_line(error)
    return without_details(error)


def without_details(message: str) -> str:
    """The part of a message before its first colon, which says what happened."""
    return _DETAILS.sub("", message)
