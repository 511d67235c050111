"""`tunefork.override`, which gives a library's kernel a space with no edit to the library."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from ..._boot._tunefork_imports import after_import
from ..._errors import UsageError, warn_once
from ..._model.problem import Adapter
from ..._model.space import Space, as_space, seeing
from ..._plugins.registry import installed
from ..._plugins.selection import pick_adapter
from ..._run.environment import OVERRIDES, project, session
from ..._run.settings import as_list
from ..._system.workers import in_worker
from ..deploying.bundling import connect_bundle
from ..policy import Policy
from .formulas import GridFormulas
from .selection import names_of

_TARGET = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
_IN_A_FILE = ("space", "key", "grid", "budget", "max_trials")
_GIVEN: dict[str, Override] = {}
_MET: set[str] = set()
"""The targets that have turned out to name a kernel."""


@attrs.frozen(kw_only=True, eq=False)
class Override:
    """What `tunefork.override` was given for one kernel. An adapter gets it from `override_of`."""

    target: str
    space: Space
    key: tuple[str, ...] | None
    grid: Callable[[Mapping[str, Any]], Any] | None
    settings: Mapping[str, Any]


def override(
    target: str,
    space: Any,
    key: Sequence[str] | None = None,
    grid: Callable[[Mapping[str, Any]], Any] | None = None,
    **settings: Any,
) -> None:
    """Tune a library's kernel over a space of your own. Call it before or after the library is imported.

    A config replaces what a launch passes under the same names. The launch as written is the baseline and the
    reference, and stays unless a config beats it beyond noise.

    Args:
        target: The kernel, as in "library.ops:kernel".
        space: A `Space`, a list of configs, or a function that gives one. Arguments that it takes count exactly.
        key: The arguments whose values call for a new tuning. Constants and dtypes count too. By default, the sizes
            that bound its loops and masks, and the grid, each rounded up to a power of two.
        grid: A function of the arguments and the config, as Triton takes it. Give it if the launch passes a finished
            grid that depends on a tunable.
        settings: Those of `autotune`, such as `budget=` or `check=`.
    """
    made = _made(target, space, key, grid, settings)
    _refuse_unknown(target)
    _GIVEN[target] = made
    _warn_of_unknown_at_exit()
    for name, adapter in installed(Adapter).items():
        if adapter.host is not None:
            after_import(adapter.host, functools.partial(_take_over, name))


def override_of(function: Any) -> Override | None:
    """The override for the kernel that is made from this Python function. One in code comes before one in a file."""
    names = names_of(function)
    for target, found in reversed([*from_project().items(), *_GIVEN.items()]):
        if target in names or _function_at(target) is function:
            _MET.add(target)
            return found
    return None


def from_project() -> Mapping[str, Override]:
    """Those in pyproject.toml, which hold under `tunefork run` and its like."""
    return _read_project(folder) if (folder := session().get("folder")) else {}


def validate_project() -> None:
    with contextlib.suppress(FileNotFoundError):
        _read_project(os.getcwd())


@functools.cache
def _read_project(folder: str) -> dict[str, Override]:
    path, table = project(folder)
    tables, found = table.get(OVERRIDES, {}), {}
    if not isinstance(tables, dict) or not all(isinstance(each, dict) for each in tables.values()):
        raise UsageError(f'in {path}, write each override as a table: [tool.tunefork.override."module:kernel"]')
    for target, given in tables.items():
        try:
            if unknown := [name for name in given if name not in _IN_A_FILE]:
                raise UsageError(f"it has no setting {unknown[0]!r}: its settings are {', '.join(_IN_A_FILE)}")
            settings = dict(given)
            space, key, grid = (settings.pop(name, None) for name in ("space", "key", "grid"))
            found[target] = _made(target, space, key, None if grid is None else GridFormulas.read(grid), settings)
        except UsageError as error:
            raise UsageError(f"the override of {target} in {path}: {error}") from None
        _warn_of_unknown_at_exit()
    return found


def _made(target: object, space: Any, key: Any, grid: Any, settings: Mapping[str, Any]) -> Override:
    if not isinstance(target, str) or not _TARGET.fullmatch(target):
        raise UsageError(f'override takes the name of a kernel, as in "library.ops:kernel", not {target!r}')
    names = None if key is None else tuple(as_list(key))
    if not all(isinstance(name, str) for name in names or ()):
        raise UsageError(f"key takes the names of arguments, not {key!r}")
    if grid is not None and not callable(grid):
        raise UsageError(f'grid must be a function, such as lambda meta: (meta["n"] // meta["BLOCK"],), not {grid!r}')
    if taken := [name for name in ("default", "reference") if name in settings]:
        raise UsageError(f"override has no setting {taken[0]!r}: the launch as written is that")
    Policy.read(settings, "override")
    space = seeing(space, ())
    space = space if isinstance(space, Space) and space.arguments else as_space(space)
    return Override(target=target, space=space, key=names, grid=grid, settings=settings)


def _take_over(adapter: str) -> None:
    installed(Adapter)[adapter].take_over_launches()
    connect_bundle()


def _function_at(target: str) -> Any:
    """The Python function behind what a target names now, perhaps under another name than its own. Else None."""
    module, _, path = target.partition(":")
    with contextlib.suppress(Exception):
        value = functools.reduce(lambda owner, name: vars(owner)[name], path.split("."), sys.modules[module])
        if (adapter := pick_adapter(value)).host is not None:
            return adapter.unwrap(value)
    return None


def _refuse_unknown(target: str) -> None:
    """Raise if the target's module has been imported, and has no such kernel."""
    name, _, kernel = target.partition(":")
    spec = getattr(sys.modules.get(name), "__spec__", None)
    is_whole = spec is not None and name != "__main__" and not getattr(spec, "_initializing", False)
    if is_whole and target not in _MET and _function_at(target) is None:
        text = b""
        with contextlib.suppress(OSError, TypeError), open(spec.origin, "rb") as file:  # type: ignore[union-attr]
            text = file.read()
        # A function may define it, and do so only later.
        if f" def {kernel}(".encode() not in text:
            raise UsageError(f"cannot override {target}: {name} has no kernel called {kernel}")


@functools.cache
def _warn_of_unknown_at_exit() -> None:
    @atexit.register
    def warn() -> None:
        for target in () if in_worker() else (*_GIVEN, *from_project()):
            try:
                _refuse_unknown(target)
            except UsageError as error:
                warn_once(str(error))
