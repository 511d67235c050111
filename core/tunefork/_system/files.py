"""Replaces a file whole, so that no reader sees half of it and nobody gains access to it."""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from .._errors import UsageError, warn_once
from .._text import printable, short_hash

_ACCESS_LIST = "system.posix_acl_access"


def replace_file(path: Path, content: bytes, *, like: Path | None = None, private: bool = False) -> None:
    """Write a draft beside `path`, and rename it. A failure keeps the old file, and raises `OSError`.

    The new file has the permissions of the old one, or of `like`. With neither, it has those of the umask, or is its
    owner's alone if it is `private`.
    """
    model = like or path
    try:
        status = model.stat()
    except FileNotFoundError:
        status = None
    draft = path.with_name(f".tunefork-{os.urandom(6).hex()}.tmp")
    mode = 0o666 if status is None and not private else 0o600
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            if status is not None:
                _copy_access(model, status, file.fileno())
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _copy_access(model: Path, status: os.stat_result, fd: int) -> None:
    """Give an open file the owner, group, access list and mode of `model`, as far as this process may."""
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(fd, owner, group)
    with contextlib.suppress(OSError):  # The draft may have inherited a list from its folder.
        os.removexattr(fd, _ACCESS_LIST)
    mode = stat.S_IMODE(status.st_mode)
    if os.fstat(fd).st_gid == status.st_gid:
        with contextlib.suppress(OSError):
            os.setxattr(fd, _ACCESS_LIST, os.getxattr(model, _ACCESS_LIST))
    else:  # The draft's group gets no more than everybody had.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with contextlib.suppress(OSError):  # Some filesystems have no modes.
        os.fchmod(fd, mode)


@contextlib.contextmanager
def editing(path: Path) -> Iterator[None]:
    """Be the only thread or process that reads, changes and replaces a file. Raises `OSError`.

    The lock is a hidden file beside it, which is gone afterwards. A link is followed, and the folder must exist.
    """
    target = path.resolve()
    lock = target.with_name(f".tunefork-{short_hash(target.name)}.lock")
    while True:
        with open(os.open(lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "rb") as file:
            _share_with_writers(file.fileno(), target.parent)
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError as error:
                warn_once(f"{target.parent} takes no locks, so write to it from one job at a time: {error.strerror}")
            # The holder before may have removed this lock, and a third may have made another.
            if _is_at(file.fileno(), lock):
                try:
                    yield
                finally:
                    with contextlib.suppress(OSError):
                        lock.unlink()
                    with contextlib.suppress(OSError):  # To close it is not enough if a child was forked meanwhile.
                        fcntl.flock(file, fcntl.LOCK_UN)
                return


def _share_with_writers(fd: int, folder: Path) -> None:
    """Whoever may replace the files of a folder may take their locks."""
    writers = folder.stat().st_mode & 0o222
    with contextlib.suppress(OSError):
        os.fchmod(fd, 0o600 | writers | writers << 1)


def _is_at(fd: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(fd), path.stat())
    except FileNotFoundError:
        return False


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise `UsageError` if a file to be written is one that was read, under whatever name or link."""
    existing = [path for path in outputs if os.path.isfile(path)]
    for source in set(inputs) if existing else ():
        for path in existing:
            with contextlib.suppress(OSError):
                if path.samefile(source):
                    raise UsageError(printable(f"writing {path} would replace the input {source}: name another file"))
