"""Pickles the user's functions, classes and modules by value, with only the globals that their code can reach."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import sys
import threading
import types
import typing
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import cloudpickle

from ..internals import torch_operators
from . import library_state, stand_ins
from .bytecode import uses
from .ledger import Ledger, Scope
from .origins import globals_of, is_extension, is_registered, module_of
from .pickler import LRU_CACHE, Deferred, Reference, Sender, cells_of
from .sharing import is_constant, is_plain_data, is_used_up

_HEADER = ("__name__", "__package__", "__path__", "__file__")
# Code that has one of these words may look a global up by a name that it computes.
_LOOK_UPS = frozenset(["getattr", "globals", "vars", "eval", "__dict__"])
# cloudpickle has one list, for the whole process, of the modules that it sends by value.
_REGISTRY = threading.RLock()


class CodePickler(Sender):
    """Defines functions, classes and modules, with the globals that their code names.

    It writes several pickles with one memo, and the last is the table of what they defined. With `here` they are for
    this process, where classes and kernels stay themselves.
    """

    def __init__(self, ledger: Ledger, reference: Reference, here: bool = False) -> None:
        super().__init__(ledger, reference)
        self._here = here
        self.defined: dict[int, Any] = {}
        self.described = set(ledger.described)
        self._hazards: list[tuple[object, types.FunctionType | None]] = []
        """What stays behind and is changed by use, each with the function that names it, if one does."""
        self._met: list[Any] = []
        self._words: set[str] = set()
        self._bound: set[Hashable] = set()
        self._loose: dict[int, dict[str, Any]] = {}
        """The user's modules that code passes around, so that any of its words may be their attribute."""
        self._named: dict[types.ModuleType, set[str]] = {}
        self._open: list[tuple[Hashable, bool]] = []
        """The variables and classes that are being pickled, and whether the code may do without each."""

    def run(self, value: Sequence[Any]) -> CodePickler:
        self.dump(self._extension_parents())
        steps = value
        while steps:
            self.dump(steps)
            steps = self._loose_attributes() or self._operators() or self._library_state()
        for each in self._met:
            if is_constant(each, self.assigned):
                self._define(each)
        self.defined.update({self._ledger.number(each): each for each in value})
        self.dump(self.defined)
        return self

    @property
    def hazard(self) -> object:
        """Something that is changed by use, which stays behind, and which the code might still reach. Or None."""
        return next((part for part, fn in self._hazards if fn is None or not _is_idle_method(fn, self._words)), None)

    def leave_out(self, hazard: object) -> bool:
        optional = next((at for at, (_, may_lack) in enumerate(self._open) if may_lack), len(self._open))
        variables = [key for key, _ in self._open[optional:] if key is not None and key not in self._ledger.left_out]
        self._ledger.left_out.update(dict.fromkeys(variables[-1:], hazard))
        return bool(variables)

    def reducer_override(self, value: Any) -> Any:
        ledger, kind = self._ledger, type(value)
        if kind is types.CellType:
            return types.CellType, ()
        if kind is Scope:
            self._define(value)
            return self._module(vars(value))
        if isinstance(value, types.ModuleType) and ledger.is_users(vars(value)):
            self._define(value)
            self._loose[id(vars(value))] = vars(value)
            return stand_ins.first, (ledger.scope(vars(value)),)
        if isinstance(value, type | types.FunctionType) and ledger.travels_by_value(value):
            self._define(value)
            return self._class(value) if isinstance(value, type) else self._users_function(value)
        if kind is LRU_CACHE and ledger.travels_by_value(value):
            self._define(value)
            return stand_ins.cached, (value.__wrapped__, value.cache_parameters())
        if kind is functools.cached_property:  # It holds a lock before Python 3.12.
            return kind, (value.func,), {"attrname": value.attrname}
        if kind in (typing.TypeVar, typing.NewType) and (home := module_of(value)) and ledger.is_users(vars(home)):
            return kind, (value.__name__, *([value.__supertype__] if kind is typing.NewType else []))
        if callable(value) and (reduced := ledger.reduce(value)) is not None:
            self._define(value)
            return reduced
        if kind is not Deferred and not isinstance(value, type | types.FunctionType | tuple):
            self._met.append(value)
        return super().reducer_override(value)

    def _number(self, value: Any) -> int | None:
        ledger = self._ledger
        if not self._here:
            return ledger.known(value)
        if isinstance(value, type):
            itself = ledger.travels_by_value(value)
        elif isinstance(value, types.FunctionType | types.ModuleType | Scope) or type(value) is LRU_CACHE:
            itself = id(value) in ledger.kept
        else:
            itself = (
                id(value) in ledger.kept
                or hasattr(type(value), "__del__")  # The end of a copy might free what the original holds.
                or (callable(value) and ledger.reduce(value) is not None)
                or (ledger.known(value) is not None and is_constant(value, self.assigned))
            )
        return ledger.number(value) if itself else None

    def _define(self, value: object) -> None:
        self.defined[self._ledger.number(value)] = value

    def _module(self, names: dict[str, Any]) -> tuple[Any, ...]:
        ledger = self._ledger
        if ledger.is_imported(names):
            return self._import(sys.modules[names["__name__"]])
        if self._here:
            whole = dict(names)
            ledger.keep(whole)
            return stand_ins.stand_in, (whole, (), False, None)
        header = {name: names[name] for name in _HEADER if name in names}
        if "__path__" in header:
            header["__path__"] = list(header["__path__"])
        parent = sys.modules.get(str(names.get("__name__")).rpartition(".")[0]) if is_registered(names) else None
        present = frozenset(name for name in list(names) if not str(name).startswith("__"))
        return stand_ins.stand_in, (header, present, is_registered(names), parent and ledger.scope(vars(parent)))

    def _class(self, kind: type) -> Any:
        """Which of its methods will run is not known."""
        with _REGISTRY, _by_value(module_of(kind)):
            reduced = cloudpickle.Pickler.reducer_override(self, kind)
        if reduced is NotImplemented or len(reduced) < 6:
            return reduced
        make, parts, state, _, _, set_state = reduced
        return make, parts, self._within(None, True, set_state, kind, state), None, None, stand_ins.first

    def _users_function(self, fn: types.FunctionType) -> tuple[Any, ...]:
        used, names = uses(fn.__code__), fn.__globals__
        self._define(fn.__code__)
        earlier = len(self._hazards)
        self._words |= used.words
        self.assigned |= used.assigned
        cells = [self._variable(cell, (id(cell), name), name, item) for name, cell, item in cells_of(fn)]
        steps: list[Any] = []
        if not self._ledger.is_imported(names):
            steps += [step for chain in used.chains for step in self._follow(names, chain)]
            if used.words & {"globals", "eval", "modules"}:
                self._loose[id(names)] = names
            if used.words & {"import_module", "__import__", "modules"}:
                steps += [step for word in sorted(used.words) if word for step in self._imports(names, word, ())]
        for module, taken in used.imports:
            steps += self._imports(names, module, taken)
        self._hazards[earlier:] = [(part, fn) for part, _ in self._hazards[earlier:]]
        return self._function(fn, cells, steps)

    def _follow(self, names: dict[str, Any], chain: Sequence[str]) -> Iterator[Deferred]:
        """Bind a global, and so on through the attributes of the user's modules."""
        name, *rest = chain
        if name not in names:
            return
        value, scope = names[name], self._ledger.scope(names)
        if isinstance(value, types.ModuleType) and rest and self._ledger.is_users(vars(value)):
            inner = vars(value)
            yield self._variable(scope, (id(names), name, "bare"), name, self._ledger.scope(inner))
            if rest[0] in inner:
                yield from self._follow(inner, rest)
                return
            if not stand_ins.is_stand_in(inner):
                yield from self._follow(inner, ["__getattr__"])
        yield self._variable(scope, (id(names), name), name, value)
        while isinstance(value, types.ModuleType) and rest and not self._ledger.is_users(vars(value)):
            self._named.setdefault(value, set()).add(rest[0])
            value = vars(value).get(rest.pop(0))

    def _imports(self, names: Mapping[str, Any], relative: str, taken: Sequence[str]) -> Iterator[Any]:
        """What an import inside a function will find."""
        try:
            parts = importlib.util.resolve_name(relative, names.get("__package__")).split(".")
        except ImportError:
            return
        for end in range(1, len(parts) + 1):
            module = sys.modules.get(".".join(parts[:end]))
            if not isinstance(module, types.ModuleType):
                return
            if not self._ledger.is_users(vars(module)):
                self._ledger.packages.add(parts[0])
            elif not taken:
                yield module
            elif end == len(parts):
                yield self._ledger.scope(vars(module))
                yield from (step for name in taken for step in self._follow(vars(module), [name]))

    def _variable(self, owner: object, key: Hashable, name: str, value: object, optional: bool = False) -> Deferred:
        """Set a global or a closure's variable. Each function that names it does so, in case it is needed at once."""
        if key in self._ledger.left_out and (optional or any(may_lack for _, may_lack in self._open)):
            if (hazard := self._ledger.left_out[key]) is not None:
                self._hazards.append((hazard, None))
            if not self._here:
                return Deferred(tuple)
            self._ledger.keep(value)
        self._bound.add(key)
        return self._within(key, optional, stand_ins.bind, owner, name, value)

    def _within(self, key: Hashable, optional: bool, function: Callable[..., Any], *args: Any) -> Deferred:
        """A call that is among the open ones while its arguments are pickled."""
        # The memo keeps it. If it referred to this pickler, that cycle would keep the call's tensors alive.
        call = Deferred(function, *args, on_save=functools.partial(self._open.append, (key, optional)))
        return Deferred(stand_ins.first, call, Deferred(tuple, on_save=self._open.pop))

    def _loose_attributes(self) -> list[Deferred]:
        """Of a module that is passed around: plain data, and whatever has a name that the code mentions."""
        steps, looks_up = [], bool(self._words & _LOOK_UPS)
        for names in list(self._loose.values()):
            for name, value in list(names.items()):
                key = id(names), name
                special = name.startswith("__") and (name != "__getattr__" or stand_ins.is_stand_in(names))
                if special or key in self._bound:
                    continue
                is_code = isinstance(value, type | types.FunctionType) or type(value) is LRU_CACHE
                if name in self._words or name == "__getattr__" or is_plain_data(value) or (looks_up and is_code):
                    steps.append(self._variable(self._ledger.scope(names), key, name, value, optional=True))
                    self._bound.add(key)
                elif looks_up and is_used_up(value):
                    self._hazards.append((value, None))
        return steps

    def _operators(self) -> list[Deferred]:
        """The custom operators that the code may reach through `torch.ops`, and that have not gone along yet."""
        named = [] if self._here else torch_operators.named_by(self._words)
        fresh = [each for each in named if id(each) not in self._bound]
        self._bound.update(map(id, fresh))
        return [self._within(None, True, stand_ins.first, each) for each in fresh]

    def _library_state(self) -> list[Deferred]:
        """The state of the installed packages that have been named since the last time."""
        ledger = self._ledger
        if self._here or not ledger.with_state:
            return []
        named, self._named = self._named, {}
        fresh, self.described = ledger.packages - self.described, self.described | ledger.packages
        modules, states = library_state.read(fresh, named, ledger.hosts, ledger.trusted, ledger.is_users)
        steps = [self._within(None, True, library_state.apply, *each) for each in states]
        return [Deferred(library_state.load, modules), *steps] if modules else steps

    def _extension_parents(self) -> list[Scope]:
        """The user's packages that hold extension modules. To import one of those, its package must be there."""
        if self._here or self._ledger.settled:
            return []
        loaded = [(name, globals_of(each)) for name, each in list(sys.modules.items()) if "." in name]
        parents = (sys.modules.get(name.rpartition(".")[0]) for name, names in loaded if is_extension(names))
        return [self._ledger.scope(vars(each)) for each in parents if each and self._ledger.is_users(vars(each))]


@contextlib.contextmanager
def _by_value(module: types.ModuleType | None) -> Iterator[None]:
    known = cloudpickle.list_registry_pickle_by_value()
    if module is None or not is_registered(vars(module)) or module.__name__ in known:
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _is_idle_method(fn: types.FunctionType, words: Collection[str]) -> bool:
    """Whether it is a method that no code mentions, and that neither Python nor a base class would call."""
    owner, _, name = fn.__qualname__.rpartition(".")
    kind = fn.__globals__.get(owner)
    if not isinstance(kind, type) or name.startswith("__") or name in words or not _LOOK_UPS.isdisjoint(words):
        return False
    return not any(name in vars(base) for base in kind.__mro__[1:])
