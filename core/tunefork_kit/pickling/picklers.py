"""The picklers behind a `Packer`: one for values, one for the code that they refer to, and one for replies."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import io
import marshal
import pickle
import sys
import threading
import types
import typing
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import cloudpickle

from tunefork._model.problem import Adapter

from ..internals import torch_operators
from ..resolve import resolve
from . import library_state, reducers, stand_ins
from .bytecode import uses
from .origins import globals_of, is_extension, is_users, module_of, package_of, path_of
from .sharing import SCALARS, is_bound_to_process, is_constant, is_plain_data, is_used_up, standard_stream

Reference = Callable[[Any], object]
_P = typing.TypeVar("_P", bound="_Pickler")

_BUILT_IN = SCALARS | {tuple, list, dict, set, frozenset}
_HEADER = ("__name__", "__package__", "__path__", "__file__")
_FUNCTION_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
# Code that has one of these words may look a global up by a name that it computes.
_LOOK_UPS = frozenset(["getattr", "globals", "vars", "eval", "__dict__"])
_TORCH_OPERATORS = ("OpOverload", "OpOverloadPacket")
_HEAP_TYPE = 1 << 9
_LRU_CACHE = type(functools.cache(len))
# cloudpickle has one list, for the whole process, of the modules that it sends by value.
_REGISTRY = threading.RLock()


class Scope:
    """Stands for a function's globals, which are its `vars`. It arrives as the module that has them."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.__dict__ = names


class Ledger:
    """What the picklers of one `Packer` share."""

    def __init__(self, adapters: Sequence[Adapter], hosts: frozenset[str], trusted: frozenset[str]) -> None:
        self.adapters, self.hosts, self.trusted = adapters, hosts, trusted
        self.table: dict[int, Any] = {}
        self.settled: set[int] = set()
        """The numbers that the first pickle defines."""
        self.kept: set[int] = set()
        """The ids of what cannot be pickled. Only this process has them in its table."""
        self.left_out: dict[Hashable, object] = {}
        """Variables that cannot be pickled and that may not be needed, each with its part that use changes, or None."""
        self.assigned: set[str] = set()
        """The attributes that the code sets."""
        self.packages: set[str] = set()
        """The installed packages that the pickles name."""
        self.described: set[str] = set()
        """The packages whose state the first pickle has."""
        self.with_state = True
        """Whether the state of installed packages goes along."""
        self.singletons = _Singletons(self.is_users)
        self._numbers: dict[int, int] = {}
        self._scopes: dict[int, Scope] = {}

    def number(self, value: object) -> int:
        self.table[self._numbers.setdefault(id(value), len(self.table))] = value
        return self._numbers[id(value)]

    def known(self, value: object) -> int | None:
        """Its number, if there is no need to define it."""
        number = self._numbers.get(id(value))
        return number if number in self.settled or id(value) in self.kept else None

    def keep(self, *values: object) -> None:
        for value in values:
            self.number(value)
            self.kept.add(id(value))

    def settle(self, pickler: CodePickler) -> None:
        self.settled.update(pickler.defined)
        self.assigned.update(pickler.assigned)
        self.described.update(pickler.described)

    def scope(self, names: dict[str, Any]) -> Scope:
        return self._scopes.setdefault(id(names), Scope(names))

    def is_users(self, names: Mapping[str, Any]) -> bool:
        return stand_ins.is_stand_in(names) or is_users(names, self.trusted)

    def is_imported(self, names: Mapping[str, Any]) -> bool:
        """Whether they are the globals of a module that the other process imports."""
        return _is_registered(names) and not self.is_users(names)

    def travels_by_value(self, value: Any) -> bool:
        """For a function or a class: whether the other process cannot, or must not, import it."""
        if isinstance(value, type) and not value.__flags__ & _HEAP_TYPE:
            return False
        module = module_of(value)
        return module is None or path_of(value) is None or self.is_users(vars(module))

    def reduce(self, value: object) -> tuple[Any, ...] | None:
        if torch_operators.is_operator(value):
            return torch_operators.reduce(value)
        return next(filter(None, (adapter.reduce(value) for adapter in self.adapters)), None)


class _Singletons:
    """Finds the constants that installed modules hold, such as dtypes and sentinels. Code tests them with `is`."""

    def __init__(self, is_users: Callable[[Mapping[str, Any]], bool]) -> None:
        self._is_users = is_users
        self._paths: dict[str, dict[int, str]] = {}

    def path(self, value: object) -> str | None:
        """It is looked for in the module of its class, and in the packages above that."""
        home = str(type(value).__module__)
        parts = home.split(".")
        if type(value) is object:
            modules = list(sys.modules)
        else:
            modules = [".".join(parts[:end]) for end in range(len(parts), 0, -1)]
        if (key := "" if type(value) is object else home) not in self._paths:
            scopes = [globals_of(sys.modules.get(name)) for name in reversed(modules)]
            self._paths[key] = {
                id(item): f"{scope['__name__']}:{name}"
                for scope in scopes
                for name, item in list(scope.items())
                if (key or type(item) is object) and _is_registered(scope) and not self._is_users(scope)
            }
        path = self._paths[key].get(id(value))
        return path if path and is_constant(value) else None


class _Call:
    """Arrives as the result of a call. `on_save` runs when the pickler gets to it."""

    def __init__(self, function: Callable[..., Any], *args: Any, on_save: Callable[[], object] = tuple) -> None:
        self.reduced, self.on_save = (function, args), on_save


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """What all of them do alike."""

    def __init__(self, singletons: _Singletons) -> None:
        self._file, self._singletons = io.BytesIO(), singletons
        super().__init__(self._file, protocol=pickle.HIGHEST_PROTOCOL)

    def data(self) -> bytes:
        return self._file.getvalue()

    def run(self: _P, value: Any) -> _P:
        self.dump(value)
        return self

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _Call:
            value.on_save()
            return value.reduced
        if isinstance(value, type | types.FunctionType):
            return super().reducer_override(value)
        if type(value) is types.CodeType:  # cloudpickle drops the file's name, by which Triton finds the source.
            return marshal.loads, (marshal.dumps(value, 2),)
        if (stream := standard_stream(value)) is not None:
            return resolve, (f"sys:{stream}",)
        if type(value).__name__ in _TORCH_OPERATORS:  # A copy of one recurses without end as it is unpickled.
            return resolve, (f"torch:ops.{value}",)
        if (path := self._singletons.path(value)) is not None:
            return resolve, (path,)
        if is_bound_to_process(value):
            raise pickle.PicklingError(f"cannot pickle {type(value).__name__!r} object")
        return NotImplemented


class ReplyPickler(_Pickler):
    """Refers to what the table has by number. To unpickle a class by value would set its attributes anew."""

    def __init__(self, table: Mapping[int, Any], reference: Reference) -> None:
        super().__init__(_Singletons(lambda names: stand_ins.is_stand_in(names) or is_users(names, ())))
        self._reference = reference
        self._numbers = {id(value): number for number, value in table.items()}

    def persistent_id(self, value: object) -> object:
        if type(value) in _BUILT_IN:
            return None
        if (key := self._reference(value)) is not None:
            return (key,)
        return self._numbers.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ == "__main__" and (path := path_of(value)):
            return resolve, (path,)
        return super().reducer_override(value)


class _Sender(_Pickler):
    """What the two picklers of the caller's process do alike."""

    def __init__(self, ledger: Ledger, reference: Reference) -> None:
        super().__init__(ledger.singletons)
        self._ledger, self._reference = ledger, reference
        self.latest: object = None
        """After an error, the object that caused it."""
        self.assigned = set(ledger.assigned)

    def leave_out(self, hazard: object) -> bool:
        """After an error, give up the variable that caused it, if the code may do without."""
        return False

    def persistent_id(self, value: object) -> object:
        self.latest = value
        if type(value) in _BUILT_IN:
            return self._ledger.known(value)
        if (key := self._reference(value)) is not None:
            return (key,)
        return self._number(value)

    def reducer_override(self, value: Any) -> Any:
        if (reduced := self._ledger.reduce(value)) is not None:
            return reduced
        if (reduced := reducers.reduce(value, self._ledger.is_imported)) is not None:
            return reduced
        if type(value).__name__ in _TORCH_OPERATORS:
            definitions = torch_operators.named_by(str(value).split(".")[:2])
            return _operator, (str(value), definitions)
        if isinstance(value, types.ModuleType):
            return self._import(value)
        if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
            self._ledger.packages.add(package_of(str(value.__module__)))
        return super().reducer_override(value)

    def _number(self, value: object) -> int | None:
        raise NotImplementedError

    def _import(self, module: types.ModuleType) -> tuple[Any, ...]:
        package, _, rest = (name := module.__name__).partition(".")
        self._ledger.packages.add(package)
        return resolve, (name if sys.modules.get(name) is module else f"{package}:{rest}",)

    def _function(self, fn: types.FunctionType, cells: Sequence[_Call], names: Sequence[_Call]) -> tuple[Any, ...]:
        """What it refers to follows as its state, since functions may refer to each other."""
        attributes = {name: getattr(fn, name) for name in _FUNCTION_ATTRIBUTES}
        with contextlib.suppress(NameError):  # They are evaluated on demand from Python 3.14 on.
            attributes["__annotations__"] = fn.__annotations__
        steps = [_Call(stand_ins.set_attributes, fn, each) for each in (attributes, dict(vars(fn)))]
        parts = fn.__code__, self._ledger.scope(fn.__globals__), fn.__closure__
        return stand_ins.make_function, parts, [*steps, *cells, *names], None, None, stand_ins.first


class ValuePickler(_Sender):
    """Pickles what is fresh for each run, and lists in `wanted` the code that it has to come with."""

    def __init__(self, ledger: Ledger, reference: Reference, surveying: bool = False) -> None:
        super().__init__(ledger, reference)
        self._surveying = surveying
        self.wanted: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if type(value) is types.CellType:
            return types.CellType, ()
        if type(value) is types.FunctionType and self._ledger.travels_by_value(value):
            # A closure's variables are part of the argument. A twin that has none brings the globals along.
            if self._surveying or self._ledger.known(value.__code__) is None:
                empty = tuple(types.CellType() for _ in value.__closure__ or ())
                self.wanted.append(types.FunctionType(value.__code__, value.__globals__, None, None, empty))
            cells = [_Call(stand_ins.bind, cell, name, item) for name, cell, item in _cells(value)]
            return self._function(value, cells, ())
        return super().reducer_override(value)

    def _number(self, value: object) -> int | None:
        if (number := self._ledger.known(value)) is None and self._is_shared(value):
            self.wanted.append(value)
            return self._ledger.number(value)
        return number

    def _is_shared(self, value: Any) -> bool:
        ledger = self._ledger
        if isinstance(value, type | types.FunctionType):
            return not getattr(value, "__closure__", None) and ledger.travels_by_value(value)
        if isinstance(value, types.ModuleType):
            return ledger.is_users(vars(value))
        if type(value) in (Scope, object, _LRU_CACHE) or (callable(value) and ledger.reduce(value) is not None):
            return True
        # What the code assigns to is known only after the survey.
        if self._surveying or (home := module_of(type(value))) is None or not ledger.is_users(vars(home)):
            return False
        return any(value is each for each in list(vars(home).values())) and is_constant(value, self.assigned)


class CodePickler(_Sender):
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
        if kind is _LRU_CACHE and ledger.travels_by_value(value):
            self._define(value)
            return stand_ins.cached, (value.__wrapped__, value.cache_parameters())
        if kind is functools.cached_property:  # It holds a lock before Python 3.12.
            return kind, (value.func,), {"attrname": value.attrname}
        if kind in (typing.TypeVar, typing.NewType) and (home := module_of(value)) and ledger.is_users(vars(home)):
            return kind, (value.__name__, *([value.__supertype__] if kind is typing.NewType else []))
        if callable(value) and (reduced := ledger.reduce(value)) is not None:
            self._define(value)
            return reduced
        if kind is not _Call and not isinstance(value, type | types.FunctionType | tuple):
            self._met.append(value)
        return super().reducer_override(value)

    def _number(self, value: Any) -> int | None:
        ledger = self._ledger
        if not self._here:
            return ledger.known(value)
        if isinstance(value, type):
            itself = ledger.travels_by_value(value)
        elif isinstance(value, types.FunctionType | types.ModuleType | Scope) or type(value) is _LRU_CACHE:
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
            ledger.keep(whole := dict(names))
            return stand_ins.stand_in, (whole, (), False, None)
        header = {name: names[name] for name in _HEADER if name in names}
        if "__path__" in header:
            header["__path__"] = list(header["__path__"])
        parent = sys.modules.get(str(names.get("__name__")).rpartition(".")[0]) if _is_registered(names) else None
        present = frozenset(name for name in list(names) if not str(name).startswith("__"))
        return stand_ins.stand_in, (header, present, _is_registered(names), parent and ledger.scope(vars(parent)))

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
        cells = [self._variable(cell, (id(cell), name), name, item) for name, cell, item in _cells(fn)]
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

    def _follow(self, names: dict[str, Any], chain: Sequence[str]) -> Iterator[_Call]:
        """Bind a global, and so on through the attributes of the user's modules."""
        name, *rest = chain
        if name not in names:
            return
        value, scope = names[name], self._ledger.scope(names)
        if isinstance(value, types.ModuleType) and rest and self._ledger.is_users(inner := vars(value)):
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
            if not isinstance(module := sys.modules.get(".".join(parts[:end])), types.ModuleType):
                return
            if not self._ledger.is_users(vars(module)):
                self._ledger.packages.add(parts[0])
            elif not taken:
                yield module
            elif end == len(parts):
                yield self._ledger.scope(vars(module))
                yield from (step for name in taken for step in self._follow(vars(module), [name]))

    def _variable(self, owner: object, key: Hashable, name: str, value: object, optional: bool = False) -> _Call:
        """Set a global or a closure's variable. Each function that names it does so, in case it is needed at once."""
        if key in self._ledger.left_out and (optional or any(may_lack for _, may_lack in self._open)):
            if (hazard := self._ledger.left_out[key]) is not None:
                self._hazards.append((hazard, None))
            if not self._here:
                return _Call(tuple)
            self._ledger.keep(value)
        self._bound.add(key)
        return self._within(key, optional, stand_ins.bind, owner, name, value)

    def _within(self, key: Hashable, optional: bool, function: Callable[..., Any], *args: Any) -> _Call:
        """A call that is among the open ones while its arguments are pickled."""
        call = _Call(function, *args, on_save=lambda: self._open.append((key, optional)))
        return _Call(stand_ins.first, call, _Call(tuple, on_save=self._open.pop))

    def _loose_attributes(self) -> list[_Call]:
        """Of a module that is passed around: plain data, and whatever has a name that the code mentions."""
        steps, looks_up = [], bool(self._words & _LOOK_UPS)
        for names in list(self._loose.values()):
            for name, value in list(names.items()):
                key = id(names), name
                special = name.startswith("__") and (name != "__getattr__" or stand_ins.is_stand_in(names))
                if special or key in self._bound:
                    continue
                is_code = isinstance(value, type | types.FunctionType) or type(value) is _LRU_CACHE
                if name in self._words or name == "__getattr__" or is_plain_data(value) or (looks_up and is_code):
                    steps.append(self._variable(self._ledger.scope(names), key, name, value, optional=True))
                    self._bound.add(key)
                elif looks_up and is_used_up(value):
                    self._hazards.append((value, None))
        return steps

    def _operators(self) -> list[_Call]:
        """The custom operators that the code may reach through `torch.ops`, and that have not gone along yet."""
        named = [] if self._here else torch_operators.named_by(self._words)
        fresh = [each for each in named if id(each) not in self._bound]
        self._bound.update(map(id, fresh))
        return [self._within(None, True, stand_ins.first, each) for each in fresh]

    def _library_state(self) -> list[_Call]:
        """The state of the installed packages that have been named since the last time."""
        ledger = self._ledger
        if self._here or not ledger.with_state:
            return []
        named, self._named = self._named, {}
        fresh, self.described = ledger.packages - self.described, self.described | ledger.packages
        modules, states = library_state.read(fresh, named, ledger.hosts, ledger.trusted, ledger.is_users)
        steps = [self._within(None, True, library_state.apply, *each) for each in states]
        return [_Call(library_state.load, modules), *steps] if modules else steps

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
    if module is None or not _is_registered(vars(module)) or module.__name__ in known:
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _operator(name: str, definitions: object) -> Any:
    """An operator of `torch.ops`. The `definitions` only have to be unpickled first."""
    return resolve(f"torch:ops.{name}")


def _is_idle_method(fn: types.FunctionType, words: Collection[str]) -> bool:
    """Whether it is a method that no code mentions, and that neither Python nor a base class would call."""
    owner, _, name = fn.__qualname__.rpartition(".")
    kind = fn.__globals__.get(owner)
    if not isinstance(kind, type) or name.startswith("__") or name in words or not _LOOK_UPS.isdisjoint(words):
        return False
    return not any(name in vars(base) for base in kind.__mro__[1:])


def _cells(fn: types.FunctionType) -> Iterator[tuple[str, types.CellType, object]]:
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is empty.
            yield name, cell, cell.cell_contents


def _is_registered(names: Mapping[str, Any]) -> bool:
    return getattr(sys.modules.get(str(names.get("__name__"))), "__dict__", None) is names
