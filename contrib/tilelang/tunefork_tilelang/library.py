"""A compiled config: a folder with a shared library, its two sources, and what is known of it."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

import attrs

from tunefork import TuneforkError

LIBRARY, DEVICE_SOURCE, HOST_SOURCE, ABOUT = FILES = ("kernel.so", "device.cu", "host.c", "about.json")


class Oversize(TuneforkError):
    """A kernel compiles, or would, but the device cannot launch it."""


def refuse_oversize(shared_bytes: int, limit: int | None) -> None:
    if limit is not None and shared_bytes > limit:
        raise Oversize(f"it needs {shared_bytes} bytes of shared memory, and the device has {limit}")


@attrs.frozen(kw_only=True)
class Facts:
    """What compiling has shown. All but the first are the fields of these names in `tunefork.Binary`."""

    shared_bytes: int
    precision: str | None
    rounds_to: str | None
    product_error: float
    narrow_atomics: bool


@attrs.frozen
class Library:
    """A folder whose files are whole. The library has the host code that checks arguments, and the cubin."""

    folder: Path
    digest: str
    """Equal for libraries that have the same sources and were compiled alike."""
    facts: Facts

    @classmethod
    def read(cls, folder: Path, key: str) -> Library | None:
        """None if it is missing or damaged, or was made for another key."""
        try:
            about = json.loads((folder / ABOUT).read_bytes())
            if (about["key"], about["files"]) == (key, _digests(folder)):
                return cls(folder, about["digest"], Facts(**about["facts"]))
        except (OSError, ValueError, KeyError, TypeError):
            pass
        return None

    def files(self) -> dict[str, bytes]:
        return {name: (self.folder / name).read_bytes() for name in FILES}


def seal(folder: Path, key: str, facts: Facts, settings: object) -> None:
    """Add the last file to a new library. `settings` is JSON data with what decides its code beside its sources."""
    files = _digests(folder)
    digest = hashlib.sha256(json.dumps([files[DEVICE_SOURCE], files[HOST_SOURCE], settings]).encode()).hexdigest()
    about = {"key": key, "files": files, "digest": digest, "facts": attrs.asdict(facts)}
    (folder / ABOUT).write_text(json.dumps(about))


def _digests(folder: Path) -> dict[str, str]:
    return {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in FILES if name != ABOUT}
