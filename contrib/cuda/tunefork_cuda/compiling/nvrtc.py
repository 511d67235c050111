"""Compiles a unit with NVRTC, through cuda.core. It never starts the driver, so a fork server may do it too."""

from __future__ import annotations

import contextlib
import functools
import io
import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from tunefork import TuneforkError, UsageError

from . import probe
from .cubin import Cubin
from .precision import read_precision
from .source import Source
from .unit import Unit

_ERROR = re.compile(r"\b(error|fatal)\b( #[\w-]+)?\s*:")
_REDEFINED = re.compile(r'^(.*): warning.*incompatible redefinition of macro "(\w+)"', re.MULTILINE)


class CompileError(TuneforkError):
    """The compiler refused a unit. The first line has its first error, with the file and the line."""


@functools.cache
def version() -> tuple[int, int]:
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"CUDA C++ needs NVRTC, which comes with PyTorch's builds for CUDA: {cause}") from None
    return major, minor


def toolchain() -> str:
    return "nvrtc {}.{}".format(*version())


def key_of(source: Source, unit: Unit, arch: str) -> str:
    return unit.key(source.digest, arch, toolchain())


def compile_unit(source: Source, unit: Unit, arch: str) -> Cubin:
    """`arch` is a device's, such as "sm_90". Raises `CompileError`."""
    with contextlib.ExitStack() as stack:
        root = stack.enter_context(tempfile.TemporaryDirectory(prefix="tunefork-cuda-")) if source.headers else None
        options = _options(source, arch, root)
        macros = "".join(f"#define {name} {value}\n" for name, value in unit.macros)
        text = f"{macros}{_numbered(source.name, source.text)}\n\n{_numbered('tunefork-probe', probe.SOURCE)}"
        program = stack.enter_context(contextlib.closing(_core().Program(text, "c++", options)))
        expressions, log = [unit.expression, probe.expression_for(unit.expression)], io.StringIO()
        try:
            compiled = program.compile("cubin", name_expressions=expressions, logs=log)
        except Exception as error:
            raise CompileError(_message(str(error), root)) from None
        ptx = _ptx_of(program)
    for place, name in _REDEFINED.findall(log.getvalue()):
        if name in dict(unit.macros):  # The source's own value would win, whatever the config says.
            raise CompileError(f"{place}: error: the source defines {name} too: put that under #ifndef {name}")
    symbol, mangled = (compiled.symbol_mapping[each].decode() for each in expressions)
    report = _report_on(symbol, log.getvalue())
    return Cubin(
        key=key_of(source, unit, arch),
        code=bytes(compiled.code),
        symbol=symbol,
        types=probe.read_types(mangled),
        registers=_figure(report, "registers"),
        local_bytes=_figure(report, "bytes cumulative stack size") or _figure(report, "bytes stack frame"),
        shared_bytes=_figure(report, "bytes smem"),
        precision=read_precision(ptx),
    )


def warm_up() -> None:
    """A process's first compile takes several times as long as its next."""
    compile_unit(Source.read("__global__ void empty() {}", "empty", (), {}), Unit("empty", ()), "sm_80")


def _core() -> Any:
    version()
    try:
        import cuda.core
    except ImportError as error:
        raise UsageError(f"CUDA C++ needs the package cuda-core: {error}") from None
    return cuda.core


def _options(source: Source, arch: str, root: str | None) -> Any:
    """With a `root`, it also puts copies of the headers there, laid out as the originals are."""
    # NVRTC looks for quoted includes beside the file that the program is named after.
    name, include_path = f"{os.devnull}/kernel.cu", []
    if root is not None:
        include_path = [root + folder for folder in source.include_dirs]
        name = name if source.folder is None else f"{root}{source.folder}/{os.path.basename(source.name)}"
        for folder in (*source.include_dirs, source.folder or "", *map(os.path.dirname, source.headers)):
            os.makedirs(root + folder, exist_ok=True)
        for path, text in source.headers.items():
            Path(root + path).write_text(_numbered(path, text), encoding="utf-8")
    given = dict(source.options)
    for_ptxas = given.pop("ptxas_options", [])
    own = {
        # From Hopper on, the suffix allows the instructions that only this very architecture has, such as wgmma.
        "arch": f"{arch}a" if arch[3:].isdigit() and int(arch[3:]) >= 90 else arch,
        "name": name,
        "include_path": [*include_path, *(_toolkit_folders() if source.uses_toolkit else ())],
        "ptxas_options": [*([for_ptxas] if isinstance(for_ptxas, str) else for_ptxas), "-v"],
        # To reach its cache, NVRTC would start the driver in every process that compiles.
        "no_cache": True if version() >= (12, 9) else None,
    }
    try:
        return _core().ProgramOptions(**{"std": "c++17", **given, **own})
    except TypeError as error:
        raise UsageError(f"options must be fields of cuda.core.ProgramOptions: {error}") from None


@functools.cache
def _toolkit_folders() -> list[str]:
    """The headers of the CUDA runtime and of CCCL, from NVIDIA's wheels or else from an installed toolkit."""
    from cuda.pathfinder import find_nvidia_header_directory

    return list(dict.fromkeys(filter(None, map(find_nvidia_header_directory, ("cudart", "cccl", "nvcc")))))


def _numbered(name: str, text: str) -> str:
    """A text whose errors have this name and its own line numbers."""
    return f"#line 1 {json.dumps(name, ensure_ascii=False)}\n{text}"


def _ptx_of(program: Any) -> str:
    """NVRTC has made it on the way to the cubin, but cuda.core would compile once more to give it."""
    from cuda.bindings import nvrtc

    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program.handle)[1])
    nvrtc.nvrtcGetPTX(program.handle, ptx)
    return ptx.decode(errors="replace")


def _message(error: str, root: str | None) -> str:
    """The first error, and then the compiler's whole log."""
    log = (error.partition("compilation log:")[2] or error).replace("\0", "").strip()
    log = log if root is None else log.replace(root, "")
    lines = [line for line in log.splitlines() if line.strip() and not line.startswith("ptxas info")]
    first = next((line for line in lines if _ERROR.search(line)), None)
    return "\n".join(lines if first is None or first == lines[0] else [first, *lines])


def _report_on(symbol: str, log: str) -> str:
    """What ptxas says of one kernel. The source may have others."""
    return log.partition(f"Compiling entry function '{symbol}'")[2].partition("Compiling entry function")[0]


def _figure(report: str, unit: str) -> int:
    found = re.search(rf"(\d+) {unit}", report)
    return int(found[1]) if found else 0
