"""Finds the code that a stored record names, for `check` and `prepare`.

A store is data from anywhere. By itself it can select an installed ready kernel, or have a module imported by name.
Files, and options that may name code, come only from the command line.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

from ..._errors import TuneforkError, UsageError
from ..._model.contracts import KernelSource
from ..._model.kernel import Kernel
from ..._model.problem import Adapter
from ..._model.stored import Stored
from ..._online.tuner import Tuner
from ..._plugins.registry import installed, lookup, registry
from ..._plugins.selection import pick_adapter
from ..._spelling import option_fields, read_value, split_spelling
from ..._store.calls import RecordedCall
from ..._system.scripts import is_script, run_file, split_file_target

Namespace = Mapping[str, Any]


class Unavailable(TuneforkError):
    """Raised when a record cannot be run here. The message says what would let it run."""


class Sources:
    """The code that the user named on the command line: files, and ready kernels with their options.

    A command makes one and keeps it until it ends. A file is loaded once, when it is first needed.
    """

    def __init__(self, given: Sequence[str]) -> None:
        self.files: list[Path] = []
        self._spellings = []
        for text in given:
            if (file := split_file_target(text)) is None:
                lookup(KernelSource, text)
                self._spellings.append(split_spelling(text))
            elif (path := Path(file[0]).expanduser()).is_file():
                self.files.append(path.resolve())
            else:
                raise UsageError(f"no such file: {path}")
        self._loaded: dict[Path, Namespace | UsageError] = {}

    def load(self, path: Path) -> Namespace:
        """The globals of a file. If loading it failed, the same error is raised each time."""
        if path not in self._loaded:
            try:
                self._loaded[path] = run_file(path)
            except UsageError as error:
                self._loaded[path] = error
        if isinstance(found := self._loaded[path], UsageError):
            raise found
        return found

    def target(self, record: Stored) -> Kernel | KernelSource:
        """The kernel that a record was tuned from. Raises `Unavailable` if the user must name its file first."""
        if (text := record.result.target) is None:
            return self._by_name(record)
        if (file := split_file_target(text)) is None:
            return self._ready(text)
        # The store may come from another checkout. Of a path outside any, the folders need only tell the files apart.
        parts, name = PurePath(file[0]).parts, file[1]
        likeness = {path: _common_ending(path.parts, parts) for path in self.files}
        best = max([1 if PurePath(file[0]).is_absolute() else len(parts), *likeness.values()])
        paths = [path for path in likeness if likeness[path] == best]
        if len(paths) != 1:
            message = f"a file is loaded only if you name it: add {file[0]} to the command"
            if paths:
                message += f", and no other {parts[-1]}"
            raise Unavailable(message)
        found = {key: each for key, each in self.load(paths[0]).items() if isinstance(each, Kernel | KernelSource)}
        if name is None and len(found) == 1:
            return next(iter(found.values()))
        if name not in found:
            raise Unavailable(f"{paths[0]} no longer defines {name or 'just one Kernel'}: tune it again")
        return found[name]

    def _ready(self, text: str) -> KernelSource:
        """The ready kernel that `text` spells. Options that could name code count only if the user gave them too."""
        try:
            offer = registry().find("kernel", text.partition(":")[0].strip())
            name, options = split_spelling(text)
        except UsageError:
            raise Unavailable(
                f"{text} is a recorded space, which runs nothing, or a ready kernel whose plugin is not installed"
            ) from None
        if offer.value.suffixes:
            raise Unavailable(f"{text} is a recorded space, which runs nothing")
        types = {key: str(field.type) for key, field in option_fields(offer.value).items()}
        harmless = (
            not any(word in types.get(key, "") for word in ("str", "Path"))
            and (not isinstance(read_value(value), str) or value.lower() in ("on", "off", "yes", "no"))
            for key, value in options.items()
        )
        if (name, options) not in self._spellings and not all(harmless):
            raise Unavailable(f"options that may name code are used only if you give them: add {text} to the command")
        return lookup(KernelSource, text)

    def _by_name(self, record: Stored) -> Kernel:
        """Find, in the named files, the `Kernel` of a record whose search was given it as an object."""
        for path in self.files:
            for kernel in self.load(path).values():
                if isinstance(kernel, Kernel) and kernel.shape.keys() == record.result.shape.keys():
                    name = kernel.name or getattr(pick_adapter(kernel.fn).unwrap(kernel.fn), "__name__", None)
                    if name == record.kernel and not any("." in part for part in record.key):
                        return kernel
        raise Unavailable(
            "its arguments are not stored: record them with tunefork run --mode record (in a folder, not a pin file), "
            "or name the file that defines it as a tunefork.Kernel"
        )


def refuse_programs(scripts: Sequence[Path], kernels: Sequence[str]) -> None:
    """Refuse a script whose loading would run a whole program, as it defines one of `kernels` and has no main guard.

    `kernels` are those that a program defined in its own main file.
    """
    for script in scripts:
        text = script.read_bytes()
        if b"__name__" not in text and any(f"def {kernel}(".encode() in text for kernel in kernels):
            raise UsageError(f'loading {script} would run the whole program: put that under if __name__ == "__main__":')


def find_tuner(kernel: str, call: RecordedCall, loaded: Sequence[Namespace]) -> Tuner:
    """The first of `find_tuners`."""
    return find_tuners(kernel, call, loaded)[0]


def find_tuners(kernel: str, call: RecordedCall, loaded: Sequence[Namespace]) -> list[Tuner]:
    """The tuners for a recorded call of `kernel`. There is at least one, and those of its own module come first.

    A function can be wrapped anywhere, and more than once. So the `loaded` files are searched too, and failing that
    every module that has been imported.
    """
    module, tuners = call.module, functools.partial(_tuners, kernel=kernel, plain=call.plain)
    named = [namespace for namespace in loaded if Path(namespace["__file__"]).stem == module.rpartition(".")[2]]
    if is_script(module):
        found = tuners([*named, *loaded], None)
        hint = "give the file that defines it"
    else:
        found = tuners(named, None)
        if not found:
            found = tuners([vars(importlib.import_module(module))], None)
        found += [tuner for tuner in tuners(loaded, module) if tuner not in found]
        found = found or tuners(_imported(), module)
        hint = f"nothing at the top level of {module} tunes it, so give the file that does"
    if not found:
        raise Unavailable(f"the kernel was not found: {hint}")
    return found


def _tuners(namespaces: Iterable[Namespace], module: str | None, kernel: str, plain: bool) -> list[Tuner]:
    """Each tuner in `namespaces` of a function that is called `kernel`, and comes from `module` if that is given."""
    adapters = installed(Adapter).values()
    found: list[Tuner] = []
    # Looking at a proxy, or at a name that is deprecated, can warn or raise.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for value in (value for namespace in namespaces for value in _values(namespace)):
            for adapter in adapters:
                with contextlib.suppress(Exception):
                    tuner = adapter.launch_tuner(value) if plain else adapter.tuner(value)
                    if not isinstance(tuner, Tuner) or tuner in found:
                        continue
                    function: Any = adapter.unwrap(value)
                    if function.__name__ == kernel and module in (None, function.__module__):
                        found.append(tuner)
    return found


def _values(namespace: Namespace) -> Iterator[object]:
    """The values in a namespace, with each class, dict, list or tuple replaced by the values directly inside it."""
    for value in list(namespace.values()):
        if issubclass(type(value), type):
            yield from list(vars(value).values())
        elif type(value) in (dict, list, tuple):
            yield from list(value.values() if type(value) is dict else value)
        else:
            yield value


def _imported() -> list[Namespace]:
    """The namespaces of all modules beyond the standard library."""
    modules = [each for name, each in list(sys.modules.items()) if name.split(".")[0] not in sys.stdlib_module_names]
    # Unlike vars(), this does not make a lazy module load.
    return [object.__getattribute__(each, "__dict__") for each in modules if issubclass(type(each), ModuleType)]


def _common_ending(first: Sequence[str], second: Sequence[str]) -> int:
    """How many trailing parts two paths share."""
    pairs = list(zip(reversed(first), reversed(second), strict=False))
    return next((count for count, (one, other) in enumerate(pairs) if one != other), len(pairs))
