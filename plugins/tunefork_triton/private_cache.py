"""Keeps what a copy of the user's code compiles apart from the binaries that the user's program loads."""

import os
import sys
from pathlib import Path

_FOLDER = "tunefork-copies"


def environment() -> dict[str, str]:
    """A folder below the user's cache. Triton is not imported for this, as the copy may be the first to use it."""
    if (knobs := getattr(sys.modules.get("triton"), "knobs", None)) is not None:
        cache = Path(knobs.cache.dir)
    else:
        home = Path(os.environ.get("TRITON_HOME") or os.path.expanduser("~"))
        cache = Path(os.environ.get("TRITON_CACHE_DIR") or home / ".triton" / "cache")
    return {
        "TRITON_CACHE_DIR": str(cache if cache.name == _FOLDER else cache / _FOLDER),
        # A manager of the user's may keep binaries anywhere, such as on a server.
        "TRITON_CACHE_MANAGER": "triton.runtime.cache:FileCacheManager",
    }
