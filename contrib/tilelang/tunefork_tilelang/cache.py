"""The folder through which a library gets from a compile worker to the timing worker and to the program."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import attrs

from tunefork import TuneforkError, kit

from .library import FILES, Library, refuse_oversize, seal
from .unit import Unit


@attrs.frozen
class Cache:
    """A folder with a library for each key. It holds code, so it is no part of the store.

    It lies inside TileLang's cache, which never reads it. So whoever moves, clears or turns off one does so to both.
    """

    folder: Path
    tilelangs: str | None
    """TileLang's own cache as the caller has it, for workers to follow. None if it is off."""

    @classmethod
    def default(cls) -> Cache:
        from ._internals import settings

        if (root := settings.writable_cache()) is not None:
            folder = Path(root, "tunefork")
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
                return cls(folder, settings.cache_path())
            except OSError as error:
                kit.warn_once(f"each process compiles its TileLang kernels anew: {folder}: {error.strerror}")
        return cls(_passing_folder(os.getpid()), None)

    def find(self, key: str) -> Library | None:
        return Library.read(self.folder / key, key)

    def find_or_compile(self, unit: Unit, shared_limit: int | None) -> Library:
        if (library := self.find(unit.key)) is None:
            from ._internals.compiling import compile_into

            with self._draft(unit.key) as draft:
                facts = compile_into(draft, unit, shared_limit)
                seal(draft, unit.key, facts, [unit.pass_configs, unit.compile_flags, unit.target])
            library = self._kept(unit.key)
        refuse_oversize(library.facts.shared_bytes, shared_limit)
        return library

    def keep(self, key: str, files: Mapping[str, bytes]) -> Library:
        """Take in a library that was made elsewhere."""
        if not re.fullmatch("[0-9a-f]{64}", key) or files.keys() != set(FILES):
            raise TuneforkError(f"{key!r} is no library of tunefork-tilelang")
        with self._draft(key) as draft:
            for name, data in files.items():
                (draft / name).write_bytes(data)
        return self._kept(key)

    @contextlib.contextmanager
    def _draft(self, key: str) -> Iterator[Path]:
        """A folder that then takes the key's place. A whole library stays, as it may have been checked."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft, place = Path(tempfile.mkdtemp(dir=self.folder, prefix=".")), self.folder / key
        try:
            yield draft
            if place.exists() and self.find(key) is None:
                shutil.rmtree(place, ignore_errors=True)
            with contextlib.suppress(OSError):
                draft.rename(place)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _kept(self, key: str) -> Library:
        if (library := self.find(key)) is None:
            raise TuneforkError(f"the library {self.folder / key} is damaged, and could not be replaced")
        return library


@functools.cache
def _passing_folder(owner: int) -> Path:
    """It lasts as long as the process `owner`."""
    folder = tempfile.mkdtemp(prefix="tunefork-tilelang-")

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)
