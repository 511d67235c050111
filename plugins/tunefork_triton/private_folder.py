"""Where a bundle's files lie while a process uses them. Triton loads only from paths.

Each process has a folder of its own, in memory where that is possible. They never go into Triton's cache, from which a
program that has named no bundle would load them.
"""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import functools
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from tunefork import TuneforkError

_SHARED_MEMORY = "/dev/shm"


class _Folder:
    """One process's folder. It is locked while the process lives, so a later one can tell what a kill has left."""

    def __init__(self) -> None:
        prefix = f"tunefork-bundle-{os.getuid()}-"
        try:
            self.path = Path(
                tempfile.mkdtemp(prefix=prefix, dir=_SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else None)
            )
        except OSError as error:
            raise TuneforkError(f"a bundle needs {_SHARED_MEMORY} or TMPDIR to be writable: {error}") from None
        fcntl.flock(os.open(self.path, os.O_RDONLY), fcntl.LOCK_EX)
        self.lock, self.entries = threading.Lock(), dict[str, dict[str, str]]()
        atexit.register(self._remove, os.getpid())
        for other in self.path.parent.glob(f"{prefix}*"):
            _remove_if_abandoned(other)

    def unpack(self, entry: str, files: Mapping[str, bytes]) -> dict[str, str]:
        (folder := self.path / entry).mkdir(exist_ok=True)
        for name, content in files.items():
            if name.endswith(".so") and os.statvfs(folder).f_flag & os.ST_NOEXEC:
                # Code cannot be loaded from this file system, but can be through a link to a file in memory.
                (folder / name).symlink_to(f"/proc/{os.getpid()}/fd/{os.memfd_create(name[:200])}")
            (folder / name).write_bytes(content)
        return {name: str(folder / name) for name in files}

    def _remove(self, owner: int) -> None:
        if os.getpid() == owner:  # A forked child inherits this call.
            shutil.rmtree(self.path, ignore_errors=True)


def unpacked(entry: str, read: Callable[[], Mapping[str, bytes]]) -> dict[str, str]:
    """The paths of an entry's files, by name. They are written at the first call."""
    folder = _folder_of(os.getpid())
    with folder.lock:
        if entry not in folder.entries:
            files = read()
            try:
                folder.entries[entry] = folder.unpack(entry, files)
            except OSError as error:
                raise TuneforkError(
                    f"a bundle's binary cannot be unpacked in {folder.path}: {error.strerror}"
                ) from None
        return dict(folder.entries[entry])


@functools.cache
def _folder_of(pid: int) -> _Folder:
    return _Folder()


def _remove_if_abandoned(folder: Path) -> None:
    """An empty one may be another process's that is not locked yet."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.callback(os.close, held := os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW))
        if os.fstat(held).st_uid == os.getuid() and os.listdir(held):
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
