"""A digest of the modules that functions import in their bodies. It reads their files, and imports nothing."""

from __future__ import annotations

import ast
import contextlib
import dis
import functools
import importlib.machinery
import importlib.metadata
import importlib.util
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from .._system.packages import is_in_site_packages, own_packages, records_of
from .._text import short_hash

_MAX_MODULES = 2_000


@functools.lru_cache(maxsize=4096)
def imported_in(code: types.CodeType, package: str | None) -> tuple[str, ...]:
    """The full names that a code object's import statements may load."""
    constants: list[object] = [0, None]
    names: list[str] = []
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            constants = [constants[-1], step.argval]
        elif step.opname == "IMPORT_NAME":
            level, members = constants
            assert isinstance(level, int)
            names += _full_names(step.argval, level, members if isinstance(members, tuple) else (), package)
    return tuple(names)


def digest_modules(names: Iterable[str], spell: Callable[[ast.AST], str]) -> str:
    """An installed package counts by its version, and a user's module by its syntax and all that it imports in turn.

    It is empty if the names are all of the standard library. `spell` turns a syntax tree into text.
    """
    todo, texts = sorted(names), dict[str, str | None]()  # The order decides which are past the limit.
    while todo and len(texts) < _MAX_MODULES:
        name = todo.pop()
        top = name.partition(".")[0]
        if name in texts or top in sys.stdlib_module_names or _is_tuneforks(top):
            continue
        texts[name], root = None, _find(top)
        if root is not None and (release := _release(top, str(root.origin))):
            texts[top] = release
        elif (spec := _find(name)) is not None and str(spec.origin).endswith(".py"):
            with contextlib.suppress(OSError, SyntaxError, ValueError):  # The import itself will say what is wrong.
                tree = ast.parse(Path(str(spec.origin)).read_bytes())
                texts[name] = spell(tree)
                todo += _imports(tree, spec.parent)
    found = sorted((name, text) for name, text in texts.items() if text is not None)
    return short_hash(ascii(found)) if found else ""


def _imports(tree: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _full_names(alias.name, 0, (), package)
        elif isinstance(node, ast.ImportFrom):
            yield from _full_names(node.module or "", node.level, [alias.name for alias in node.names], package)


def _full_names(module: str, level: int, members: Iterable[str], package: str | None) -> Iterator[str]:
    """The module, the packages above it, and its members, which may be modules too."""
    with contextlib.suppress(ImportError):
        parts = importlib.util.resolve_name("." * level + module, package).split(".")
        yield from (".".join(parts[: count + 1]) for count in range(len(parts)))
        yield from (".".join([*parts, member]) for member in members)


def _find(name: str) -> importlib.machinery.ModuleSpec | None:
    parent = name.rpartition(".")[0]
    with contextlib.suppress(ImportError, ValueError, KeyError):
        if not parent or name in sys.modules:
            return importlib.util.find_spec(name)
        # For a submodule, `find_spec` would import the parent.
        if (above := _find(parent)) is not None and above.submodule_search_locations:
            return importlib.machinery.PathFinder.find_spec(name, list(above.submodule_search_locations))
    return None


def _is_tuneforks(package: str) -> bool:
    """Whether it is the core or a plugin, whose upgrade is to cost no stored result."""
    return package.startswith("tunefork") and package in own_packages()


@functools.lru_cache(maxsize=256)
def _release(package: str, origin: str) -> str:
    """What changes whenever an installer replaces the package. It is empty for the user's own code."""
    if is_in_site_packages(origin):
        return _version(package)
    path = Path(origin)
    return "".join(records_of(package, path.parent.parent if path.stem == "__init__" else path.parent))


def _version(package: str) -> str:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    distributions = importlib.metadata.packages_distributions().get(package, [])
    return " ".join(sorted(map(importlib.metadata.version, distributions)))
