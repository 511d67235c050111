"""Whether the installed Triton is supported, and what `tunefork doctor` asks of it and its tools."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import re
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tunefork import Diagnosis, UsageError

_OLDEST, _NEWEST = (3, 4), (3, 9)
_FIX = "pip install the Triton that your PyTorch asks for, from 3.4 to 3.9"


def triton_in_use() -> bool:
    """Whether the program has imported a supported Triton. The private names of any other must not be touched."""
    return _OLDEST <= _version(_imported_version()) <= _NEWEST


def require_supported() -> None:
    """Raise `UsageError` unless the Triton that the program has imported is supported."""
    if not triton_in_use():
        raise UsageError(f"tunefork does not support Triton {_imported_version() or 'of an unknown version'}: {_FIX}")


def _imported_version() -> str:
    # Its distribution has several names, so only the module can tell.
    return str(getattr(sys.modules.get("triton"), "__version__", ""))


def diagnose_toolchain() -> Iterator[Diagnosis]:
    """What is right and wrong with Triton, its cache and the tools that it runs."""
    try:
        import triton
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "triton"
        finding = "it is not installed" if missing else f"it cannot be imported: {error}"
        yield Diagnosis("error", "Triton", finding, _FIX)
        return
    if not triton_in_use():
        yield Diagnosis("error", "Triton", f"{_imported_version() or 'its version'} is not supported", _FIX)
        return
    version = _version(triton.__version__)
    try:
        yield Diagnosis("ok", "Triton", f"{triton.__version__}, with ptxas {triton.knobs.nvidia.ptxas.version}")
    except RuntimeError as error:
        if _for_another_vendor():
            yield Diagnosis("ok", "Triton", triton.__version__)
        else:
            yield Diagnosis("error", "Triton", str(error), "unset TRITON_PTXAS_PATH, or reinstall Triton")
    if triton.knobs.runtime.interpret:
        finding = "its interpreter is on, so times say nothing of a GPU"
        yield Diagnosis("warning", "Triton", finding, "unset TRITON_INTERPRET")
        if version < (3, 9) and _version(importlib.metadata.version("numpy")) >= (2, 4):
            finding = "with numpy 2.4 or later, its interpreter fails on a loop up to a kernel's argument"
            yield Diagnosis("error", "Triton", finding, "pip install 'numpy<2.4'")
    if triton.knobs.compilation.always_compile:
        finding = "its cache is bypassed, so every config is compiled twice"
        yield Diagnosis("warning", "Triton", finding, "unset TRITON_ALWAYS_COMPILE")
    yield from _diagnose_cache(Path(triton.knobs.cache.dir))
    yield from _diagnose_c_compiler()


def _for_another_vendor() -> bool:
    """Whether PyTorch is built for ROCm or XPU, whose Triton needs no ptxas."""
    import torch

    return any(getattr(torch.version, name, None) for name in ("hip", "xpu"))


@functools.cache
def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


def _diagnose_cache(folder: Path) -> Iterator[Diagnosis]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        finding = f"its cache {folder} cannot be written: {error.strerror}"
        yield Diagnosis("error", "Triton", finding, "set TRITON_CACHE_DIR to another folder")


def _diagnose_c_compiler() -> Iterator[Diagnosis]:
    """Triton builds a small C module before its first launch."""
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        yield Diagnosis("error", "Triton", "it needs a C compiler, and finds none", "install gcc, or set CC")
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        yield Diagnosis("error", "Triton", "it needs Python.h, and finds none", "install python3-dev")
