"""What `tunefork doctor` asks of Triton and its tools."""

from __future__ import annotations

import importlib.metadata
import os
import shutil
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tunefork import Diagnosis

_OLDEST, _NEWEST = (3, 4), (3, 9)


def check_toolchain() -> Iterator[Diagnosis]:
    install = "pip install the Triton that your PyTorch asks for, from 3.4 to 3.9"
    try:
        import triton
    except Exception as error:
        yield Diagnosis("error", "Triton", f"it cannot be imported: {error}", install)
        return
    if not _OLDEST <= (version := _version(triton.__version__)) <= _NEWEST:
        yield Diagnosis("error", "Triton", f"{triton.__version__} is not supported", install)
        return
    try:
        yield Diagnosis("ok", "Triton", f"{triton.__version__}, with ptxas {triton.knobs.nvidia.ptxas.version}")
    except RuntimeError as error:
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
    yield from _check_cache(Path(triton.knobs.cache.dir))
    yield from _check_c_compiler()


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(".")[:2]))


def _check_cache(folder: Path) -> Iterator[Diagnosis]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        finding = f"its cache {folder} cannot be written: {error.strerror}"
        yield Diagnosis("error", "Triton", finding, "set TRITON_CACHE_DIR to another folder")


def _check_c_compiler() -> Iterator[Diagnosis]:
    """Triton builds a small C module before its first launch."""
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        yield Diagnosis("error", "Triton", "it needs a C compiler, and finds none", "install gcc, or set CC")
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        yield Diagnosis("error", "Triton", "it needs Python.h, and finds none", "install python3-dev")
