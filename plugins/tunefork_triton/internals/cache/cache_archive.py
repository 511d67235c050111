"""One entry of Triton's disk cache, packed to travel to another host."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from triton.runtime.cache import get_cache_manager


def pack(key: str, files: Mapping[str, str]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.comment = key.encode()
        for name, path in files.items():
            archive.writestr(name, Path(path).read_bytes())
    return buffer.getvalue()


def unpack(package: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(package)) as archive:
        key, names = archive.comment.decode(), archive.namelist()
        if not re.fullmatch("[0-9a-f]+", key) or any(name != Path(name).name for name in names):
            raise ValueError("it is not a Triton binary")
        cache = get_cache_manager(key)
        group = {name: cache.put(archive.read(name), name) for name in names}
    cache.put_group(next(name for name in names if name.endswith(".json")), group)
