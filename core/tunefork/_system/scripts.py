"""Names and runs a Python file of the user's."""

from __future__ import annotations

import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

from .._errors import UsageError, describe

LOADED_FILE = "_tunefork_target_"
"""The start of the name that `run_file` gives to a module."""


def split_file_target(text: str) -> tuple[str, str | None] | None:
    """The file and the name in `file.py:name` or `file.py`."""
    file, _, name = text.rpartition(":")
    return (file, name) if file.endswith(".py") else (text, None) if text.endswith(".py") else None


def is_script(module: str) -> bool:
    """To import one of these would run a program."""
    return any(not part.isidentifier() or part.startswith("__") for part in module.split("."))


def portable(target: str) -> str:
    """A file is named from the root of its project, else from the working folder, so alike in every checkout."""
    if (file := split_file_target(target)) is None:
        return target
    path = Path(file[0]).expanduser().resolve()
    roots = (each for each in path.parents if any((each / mark).exists() for mark in (".git", "pyproject.toml")))
    if path.is_relative_to(root := next(roots, Path.cwd())):
        path = path.relative_to(root)
    return f"{path}:{file[1]}" if file[1] else str(path)


def run_file(path: Path) -> dict[str, Any]:
    # The name cannot be imported, so the file's functions reach workers by value and it runs only once.
    name = LOADED_FILE + path.stem.replace(".", "_")
    file = path.resolve()
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    try:
        # Cached bytecode would miss an edit that keeps the file's size and falls in the same second.
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise UsageError(f"cannot load {where}: {describe(error)}") from error
    return vars(module)
