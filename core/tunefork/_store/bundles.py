"""The bundle: one file with a program's winners, the settings that they need, and its binaries.

It is a zip archive. `manifest.json` lists every other member with its SHA-256, and the archive's comment is that of the
manifest. `pins.json` is a pin file. A binary's files are `binaries/<adapter>/<entry>/<name>`. Nothing here runs code or
unpacks a file: an adapter asks for the bytes that it needs.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import json
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from .._errors import UsageError
from .._model.adapter_jobs import Binaries, BundledEntry
from .._system.files import replace_file
from . import files

VERSION = 1
MAX_FILE_BYTES, MAX_UNPACKED_BYTES, MAX_MEMBER_BYTES = 512 << 20, 4 << 30, 256 << 20
MAX_MEMBERS = 200_000
SETTINGS = ("bucket", "widen", "timer", "objective", "seed", "strategy", "heuristics", "all", "only", "skip")
"""Those that decide which winner a call finds, and so travel with the winners."""

_MANIFEST, _PINS = "manifest.json", "pins.json"
_MAGIC = b"PK\x03\x04"
# One part of a member's path. It starts with no dot and has no slash, so it names a file within a folder.
_PART = re.compile(r"\w[\w.+-]{0,239}")
_FAULTS = (ValueError, TypeError, KeyError, AttributeError, RecursionError, RuntimeError, EOFError, OSError)


class BadBundle(UsageError):
    """A bundle that was named is missing, or cannot be used."""


@attrs.frozen(kw_only=True)
class Contents:
    """All that a bundle holds, in memory."""

    settings: Mapping[str, Any]
    pins: str
    """The text of a pin file."""
    entries: Mapping[tuple[str, str], BundledEntry]
    """By the adapter's name and the entry's."""


class Bundle:
    """A bundle that has been opened. The file is read at once, so replacing it does not affect a running program."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._refusing():
            self._archive = zipfile.ZipFile(io.BytesIO(_content(path)))
            _check_sizes(self._archive.infolist())
            manifest = json.loads(self._member(_MANIFEST, self._archive.comment.decode(), files.MAX_BYTES))
            if type(version := manifest["version"]) is not int or version < 1:
                raise ValueError("it has no version")
            if version > VERSION:
                raise ValueError(f"it has format {version}, from a newer tunefork than this one")
            self.settings = {name: value for name, value in manifest["settings"].items() if name in SETTINGS}
            self._pins_digest = str(manifest["pins"])
            self._entries = {(each["adapter"], each["entry"]): _checked(each) for each in manifest["binaries"]}

    def pins(self) -> str:
        """The winners, as the text of a pin file."""
        with self._refusing():
            return self._member(_PINS, self._pins_digest, files.MAX_BYTES).decode()

    def binaries(self, adapter: str) -> Binaries:
        """The part that one adapter has put in."""
        about = {entry: each["about"] for (owner, entry), each in self._entries.items() if owner == adapter}
        return Binaries(origin=str(self.path), about=about, files=functools.partial(self._files, adapter))

    def listing(self) -> list[Mapping[str, str]]:
        """What each entry says of itself."""
        return [each["about"] for each in self._entries.values()]

    def contents(self) -> Contents:
        entries = {key: BundledEntry(each["about"], self._files(*key)) for key, each in self._entries.items()}
        return Contents(settings=self.settings, pins=self.pins(), entries=entries)

    def verify(self) -> None:
        """Check every digest now. Without this, each is checked when its member is read."""
        self.pins()
        for key in self._entries:
            self._files(*key)

    def _files(self, adapter: str, entry: str) -> dict[str, bytes]:
        digests = self._entries[adapter, entry]["files"]
        with self._refusing():
            return {name: self._member(_path(adapter, entry, name), digest) for name, digest in digests.items()}

    def _member(self, name: str, digest: str, limit: int = MAX_MEMBER_BYTES) -> bytes:
        if name not in self._archive.NameToInfo:
            raise ValueError(f"it has no {name}")
        if (size := self._archive.getinfo(name).file_size) > limit:
            raise ValueError(f"{name} is larger than {limit >> 20} MiB")
        with self._archive.open(name) as member:
            content = member.read(size)  # A read with no limit would inflate all that a lying header hides.
        if _digest(content) != digest:
            raise ValueError(f"{name} does not match its digest")
        return content

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise BadBundle(f"the bundle {self.path} does not exist") from None
        except (*_FAULTS, zipfile.BadZipFile, zlib.error) as error:
            cause = f"the field {error} is missing" if isinstance(error, KeyError) else getattr(error, "strerror", None)
            raise BadBundle(f"the bundle {self.path} cannot be used: {str(cause or error)[:200]}") from None


def is_bundle(path: Path) -> bool:
    """Whether a file starts as a bundle does."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.stat(path).st_mode):
            with open(path, "rb") as file:
                return file.read(len(_MAGIC)) == _MAGIC
    return False


@functools.cache
def open_bundle(path: Path) -> Bundle:
    """The bundle at `path`, as it was when this process first asked for it."""
    return Bundle(path)


def write_bundle(path: Path, contents: Contents) -> None:
    """Write the file whole, or leave it as it was. The same contents always give the same bytes."""
    members, listed = {_PINS: contents.pins.encode()}, []
    for (adapter, name), entry in sorted(contents.entries.items()):
        members.update({_path(adapter, name, file): content for file, content in sorted(entry.files.items())})
        digests = {file: _digest(content) for file, content in entry.files.items()}
        listed.append({"adapter": adapter, "entry": name, "about": dict(entry.about), "files": digests})
    manifest = {"version": VERSION, "settings": contents.settings, "pins": _digest(members[_PINS]), "binaries": listed}
    members = {_MANIFEST: json.dumps(manifest, indent=1, sort_keys=True).encode(), **members}
    try:
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.comment = _digest(members[_MANIFEST]).encode()
            for name, content in members.items():
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        _check_sizes(archive.infolist())
        for each in listed:
            _checked(each)
        if buffer.tell() > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        replace_file(path.resolve(), buffer.getvalue())
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot write the bundle {path}: {getattr(error, 'strerror', None) or error}") from None


def _content(path: Path) -> bytes:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a plain file")
    if status.st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
    if not (content := path.read_bytes()).startswith(_MAGIC):
        raise ValueError("it is not a file that tunefork bundle has written")
    return content


def _check_sizes(members: list[zipfile.ZipInfo]) -> None:
    if len(members) > MAX_MEMBERS:
        raise ValueError(f"it has more than {MAX_MEMBERS} files")
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise ValueError("it is compressed in a way that tunefork does not use")
    if any(member.file_size > MAX_MEMBER_BYTES for member in members):
        raise ValueError(f"one of its files is larger than {MAX_MEMBER_BYTES >> 20} MiB")
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB")


def _checked(entry: Any) -> Any:
    """One entry of the manifest, once its names are known to be plain."""
    for part in (entry["adapter"], entry["entry"], *entry["files"].keys()):
        if not _PART.fullmatch(part):
            raise ValueError(f"{part[:60]!r} is not a plain file name")
    if not all(isinstance(text, str) for text in entry["about"].values()):
        raise ValueError("a binary's description is not text")
    return entry


def _path(adapter: str, entry: str, name: str) -> str:
    return f"binaries/{adapter}/{entry}/{name}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
