"""A compiled kernel, and its form in a file."""

from __future__ import annotations

import hashlib
import json

import attrs

from .precision import Precision
from .probe import ParameterType

# It counts in a file's checksum, so that another release takes the file for a damaged one, and compiles anew.
_FORMAT = b"tunefork-cuda 1\n"


@attrs.frozen(kw_only=True)
class Cubin:
    """One unit's machine code, with what the compiler said of it."""

    key: str
    code: bytes = attrs.field(repr=False)
    symbol: str
    types: tuple[ParameterType, ...]
    registers: int
    """For each thread."""
    local_bytes: int
    """Each thread's stack frame: spilled registers, and arrays that could not stay in registers."""
    shared_bytes: int
    """The shared memory that is declared with a size."""
    precision: Precision

    def pack(self) -> bytes:
        """A line with a checksum, a line of JSON, and the code."""
        about = attrs.asdict(self, filter=lambda field, value: field.name != "code")
        body = json.dumps(about).encode() + b"\n" + self.code
        return _checksum(body) + b"\n" + body

    @classmethod
    def unpack(cls, data: bytes) -> Cubin | None:
        """None if it is damaged."""
        checksum, _, body = data.partition(b"\n")
        if checksum != _checksum(body):
            return None
        line, _, code = body.partition(b"\n")
        about = json.loads(line)
        types, precision = about.pop("types"), Precision(**about.pop("precision"))
        return cls(code=code, types=tuple(ParameterType(**each) for each in types), precision=precision, **about)


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(_FORMAT + body).hexdigest().encode()
