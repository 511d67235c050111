"""The folder of compiled kernels, through which a binary gets from a compile worker to the other processes."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from pathlib import Path

import attrs

from tunefork import kit

from .cubin import Cubin
from .nvrtc import compile_unit, key_of
from .source import Source
from .unit import Unit


@attrs.frozen
class Cache:
    """One folder, with a file for each key. It holds code, so it is no part of the store, and only its owner's."""

    folder: str

    @classmethod
    def default(cls) -> Cache:
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        folder = os.environ.get("TUNEFORK_CUDA_CACHE") or os.path.join(home, "tunefork-cuda")
        return cls(os.path.abspath(os.path.expanduser(folder)))

    def find(self, key: str) -> Cubin | None:
        try:
            cubin = Cubin.unpack(Path(self.folder, key).read_bytes())
        except OSError:
            return None
        return cubin if cubin is not None and cubin.key == key else None

    def find_or_compile(self, source: Source, unit: Unit, arch: str) -> Cubin:
        return self.find(key_of(source, unit, arch)) or self.keep(compile_unit(source, unit, arch))

    def keep(self, cubin: Cubin) -> Cubin:
        """If the folder cannot be written, whoever needs the binary next compiles it again."""
        if not re.fullmatch("[0-9a-f]{64}", cubin.key):
            raise ValueError(f"{cubin.key!r} is no key of a binary")
        try:
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            handle, draft = tempfile.mkstemp(dir=self.folder, prefix=".")
            try:
                with open(handle, "wb") as file:
                    file.write(cubin.pack())
                os.replace(draft, Path(self.folder, cubin.key))
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft)
        except OSError as error:
            self._warn(error)
        return cubin

    def warn_if_unwritable(self) -> None:
        """For the caller's process, as nobody sees a worker's warnings."""
        try:
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            self._warn(error)

    def _warn(self, error: OSError) -> None:
        cause = f"cannot write to {self.folder} ({error.strerror}), so set TUNEFORK_CUDA_CACHE"
        kit.warn_once(f"CUDA kernels are compiled anew by each process that runs them: {cause}")
