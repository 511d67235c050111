"""Does once, in the fork server, what each of an op's workers would otherwise wait for."""

from __future__ import annotations

import contextlib
import importlib
import os
import threading

from .. import private_cache
from ..internals.build_key import BuildKey


def beside_torch() -> None:
    """Triton hashes its library, and the C compiler builds its driver, while torch is imported."""
    os.environ.update(private_cache.environment())
    (build_key := BuildKey()).is_pending()
    (building := threading.Thread(target=_build_driver)).start()
    try:
        importlib.import_module("torch")
        importlib.import_module(f"{__package__}.sightings")
    finally:
        build_key.work_out()
        building.join()


def _build_driver() -> None:
    """The module is only built and loaded. No device is touched."""
    with contextlib.suppress(Exception):  # It is another vendor's GPU.
        importlib.import_module("triton.backends.nvidia.driver").CudaUtils()
