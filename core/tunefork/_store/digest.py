"""A digest of any value, functions included, that is the same in every process and ignores where code stands.

Digests name the files of users' stores, so the text that is hashed is part of the store's format. It must hold nothing
of tunefork's own code, fields or module names, which any release may change.
"""

from __future__ import annotations

import ast
import dis
import enum
import functools
import hashlib
import itertools
import sys
import types
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any

import attrs

from .._errors import BadSetting, TuneforkError, describe
from .._model.arrays import is_array
from .._model.problem import Adapter
from .._model.space import Space
from .._plugins.registry import installed, registry
from .._system.packages import is_in_site_packages
from .._text import short_hash
from .imports import digest_modules, imported_in

MAX_PARTS = 500_000
MAX_DEPTH = 100
_BUILT_IN = "built in"
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
# Other special methods are often generated, and some of those hold a hash that differs between processes.
_SPECIAL_METHODS = ("__call__", "__init__", "__getitem__", "__getattr__")
_METHODS = (types.FunctionType, staticmethod, classmethod, property)
# For these types of PyTorch's, `str` identifies a value, and is the same in every version.
_TORCH_NAMES = ("dtype", "device", "layout", "memory_format")


class Unidentifiable(TuneforkError):
    """Raised for a value that has no stable digest, so that nothing which depends on it can be stored or found."""


def digest(value: object) -> str:
    """A short hash of `value`, which covers the code of its functions and all that they refer to.

    Of an array it covers only the shape and dtype. Raises `Unidentifiable`.
    """
    return _walked(value)[0]


class Digests:
    """The digests of one function's code and of its latest space. A tuner keeps one, and `tune` makes one for its call.

    Code is read once only, as state that it refers to may change while it runs.
    """

    def __init__(self) -> None:
        self._of_space = functools.lru_cache(maxsize=1)(digest)
        self._of_code: dict[int, tuple[object, str, str]] = {}

    def of(self, value: object) -> str:
        return self._of_space(value) if isinstance(value, Space) else self._read(value)[1]

    def of_source(self, code: object, tune_on: object, files: Sequence[str | Path]) -> str:
        """The digest of the code, with what it is tuned on and the contents of its files. Their names do not count."""
        parts = [] if tune_on is None else [self.of(tune_on)]
        for file in files:
            try:
                parts.append(hashlib.sha256(Path(file).read_bytes()).hexdigest())
            except OSError as error:
                raise BadSetting(f"depends names {file}, which cannot be read: {error.strerror}") from None
        return short_hash(" ".join([self.of(code), *parts])) if parts else self.of(code)

    def of_imports(self, value: object) -> str:
        """The digest of what its functions import in their bodies, which `of` leaves out. It is empty for nothing."""
        return self._read(value)[2]

    def _read(self, value: object) -> tuple[object, str, str]:
        if id(value) not in self._of_code:
            own, imported = _walked(value)
            self._of_code[id(value)] = (value, own, digest_modules(imported, _syntax))
        return self._of_code[id(value)]


def _walked(value: object) -> tuple[str, set[str]]:
    try:
        walk = _Walk()
        return short_hash(walk.text(value, 0)), walk.imported
    except Unidentifiable:
        raise
    except Exception as error:
        raise Unidentifiable(f"it could not be inspected: {describe(error)}") from error


class _Walk:
    """One traversal of a value and all that it refers to. `digest` makes one for each value that it hashes."""

    def __init__(self) -> None:
        self._adapters = list(installed(Adapter).values())
        self._plugins = {
            offer.value: f"{offer.kind} {offer.plugin}/{offer.name}"
            for plugin in registry().plugins
            for offer in plugin.offers
            if offer.kind in ("heuristic", "strategy", "provider")
        }
        # Texts by `id`. Each value is kept alive beside its text, so that no other object gets its id.
        self._known: dict[int, tuple[object, str]] = {}
        self._count = 0
        self._fixed_trees: set[ast.AST] = set()
        """The syntax trees that adapters gave. Unlike one of the user's, they never change."""
        self.imported: set[str] = set()
        """The modules that the user's functions import in their bodies."""

    def text(self, value: Any, depth: int) -> str:
        """The text that stands for `value`: a plain value spelt out, or else the hash of the texts of its parts."""
        self._count += 1
        if self._count > MAX_PARTS or depth > MAX_DEPTH:
            raise Unidentifiable(f"it refers to over {MAX_PARTS:,} objects, or to some over {MAX_DEPTH} levels deep")
        if type(value) in _PLAIN:
            return hex(value) if type(value) is int else repr(value)
        if id(value) not in self._known:
            self._known[id(value)] = (value, "a cycle")
            texts = [self.text(part, depth + 1) for part in self._parts(value)]
            if type(value) in (set, frozenset):
                texts.sort()
            self._known[id(value)] = (value, short_hash(",".join(texts)))
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        """The values that together identify `value`. The first rule that fits decides, so their order matters."""
        kind = type(value)
        if kind in (tuple, list, set, frozenset):
            return [kind.__name__, *value]
        if kind in (dict, types.MappingProxyType):
            return ["dict", *itertools.chain.from_iterable(value.items())]
        if hasattr(kind, "__tunefork_identity__"):
            return [self._plugins.get(kind, kind.__qualname__), value.__tunefork_identity__()]
        for adapter in self._adapters:
            if (essence := adapter.identify(value)) is not None:
                if type(essence) is list:
                    self._fixed_trees.update(each for each in essence if isinstance(each, ast.AST))
                return [essence]
        if kind in self._plugins or (_package(kind.__module__) == "tunefork" and attrs.has(kind)):
            return [kind, _given_fields(value)]
        if isinstance(value, ast.AST):
            return [_fixed_syntax(value) if value in self._fixed_trees else _syntax(value)]
        if isinstance(value, enum.Enum):
            return [kind.__qualname__, value.name, value.value, _enum_methods(kind)]
        if isinstance(value, PurePath):
            return ["path", str(value)]
        if kind.__module__ == "torch" and kind.__name__ in _TORCH_NAMES:
            return [kind.__name__, str(value)]
        if isinstance(value, types.FunctionType):
            if not _release(value.__globals__.get("__name__")):
                package = value.__globals__.get("__package__")
                self.imported.update(name for code in _codes(value.__code__) for name in imported_in(code, package))
            return _function_parts(value)
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, types.ModuleType):
            return [value.__name__, _release(value.__name__)]
        if isinstance(value, type):
            return [self._plugins[value]] if value in self._plugins else _class_parts(value)
        if isinstance(value, staticmethod | classmethod | property):
            return [value.fget if isinstance(value, property) else value.__func__]
        if is_array(value) and not (kind.__module__ == "numpy" and value.shape == ()):
            return [tuple(value.shape), str(value.dtype)]
        return _object_parts(value)


def _given_fields(value: Any) -> dict[str, Any]:
    """The fields of an attrs instance that differ from their defaults, so that a later release can add a field."""

    def is_default(field: attrs.Attribute[Any], given: Any) -> bool:
        default: Any = field.default
        if getattr(default, "factory", None) is dict:
            default = {}
        if given is default:
            return True
        same_plain_type = type(given) is type(default) and type(given) in _PLAIN
        empty = type(given) in (tuple, dict) and not given
        return (same_plain_type or empty) and given == default

    fields = [field for field in attrs.fields(type(value)) if field.init]
    changed = {}
    for field in sorted(fields, key=lambda field: field.alias):
        given = getattr(value, field.name)
        if not is_default(field, given):
            changed[field.alias] = given
    return changed


def _syntax(node: object) -> str:
    """A syntax tree as text that is the same in every version of Python, unlike `ast.dump` or `ast.unparse`."""
    if isinstance(node, list):
        return f"[{','.join(map(_syntax, node))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = dict(ast.iter_fields(node))
    if isinstance(node, ast.JoinedStr):
        fields["values"] = [part for part in node.values if getattr(part, "value", None) != ""]
    kept = sorted(name for name in fields.keys() - {"ctx", "kind", "type_comment"} if fields[name] not in (None, []))
    spelt = ",".join(f"{name}={_syntax(fields[name])}" for name in kept)
    return f"{type(node).__name__}({spelt})"


_fixed_syntax = functools.lru_cache(maxsize=256)(_syntax)


def _enum_methods(cls: type) -> list[Any]:
    """The methods that the user wrote on an enum. The rest of its class differs between versions of Python."""
    return [
        (name, member)
        for owner in cls.__mro__
        if not _release(owner.__module__)
        for name, member in vars(owner).items()
        if isinstance(member, _METHODS) and (name in _SPECIAL_METHODS or not name.endswith("_"))
    ]


def _package(module: str | None) -> str:
    """A module's top-level package. The kit counts as `tunefork`, so that code can move between it and the core."""
    package = module.partition(".")[0] if isinstance(module, str) else ""  # Cython's metaclass has a descriptor there.
    return "tunefork" if package == "tunefork_kit" else package


def _release(module: str | None) -> str | None:
    """The version of an installed library, which stands for all its code. None for the user's own code."""
    package = _package(module)
    top = vars(sys.modules[package]) if package in sys.modules else {}
    if package in ("tunefork", *sys.stdlib_module_names) and package != "__main__":
        return _BUILT_IN
    return str(top["__version__"]) if "__version__" in top and is_in_site_packages(str(top.get("__file__"))) else None


def _function_parts(fn: types.FunctionType) -> list[Any]:
    """What identifies a function: the name of tunefork's own, the code of others, and the globals of the user's."""
    cells = [cell.cell_contents for cell in fn.__closure__ or () if cell != types.CellType()]
    own = [fn.__code__, fn.__defaults__, fn.__kwdefaults__]
    module = fn.__globals__.get("__name__")
    if _package(module) in ("tunefork", "copyreg"):  # Most objects reduce to a function of copyreg's.
        return [_package(module), fn.__qualname__, cells]
    if release := _release(module):
        # A library's decorator closes over its own changing state too.
        return [release, fn.__code__, getattr(fn, "__wrapped__", None) or cells]
    codes = list(_codes(fn.__code__))
    names = {name for code in codes for name in _globals_loaded_by(code)}
    attributes = sorted({name for code in codes for name in code.co_names})
    used = [fn.__globals__[name] for name in sorted(names) if name in fn.__globals__]
    return [*own, *(_used_part(value, attributes, ()) for value in (*cells, *used))]


@functools.lru_cache(maxsize=4096)
def _globals_loaded_by(code: types.CodeType) -> frozenset[str]:
    return frozenset(step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    """A code object, and those of all the functions and comprehensions nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _used_part(value: Any, attributes: list[str], inside: tuple[Any, ...]) -> Any:
    """A module of the user's, narrowed to the `attributes` that a function names. Any other value is returned whole.

    `inside` holds the modules that led here, as modules may import each other.
    """
    if not isinstance(value, types.ModuleType) or _release(value.__name__) or value in inside:
        return value
    members = vars(value)
    return {name: _used_part(members[name], attributes, (*inside, value)) for name in attributes if name in members}


def _class_parts(cls: type) -> list[Any]:
    """What identifies a class: the name and version of a library's, or the name, bases and members of the user's."""
    if release := _release(cls.__module__):
        return [_package(cls.__module__) if release == _BUILT_IN else cls.__module__, cls.__qualname__, release]
    kinds = (*_METHODS, tuple, *_PLAIN)
    members = {
        name: member
        for name, member in vars(cls).items()
        if name in _SPECIAL_METHODS or not name.startswith("_") or (isinstance(member, kinds) and name[:2] != "__")
    }
    return [cls.__qualname__, cls.__bases__, members]


def _object_parts(value: Any) -> list[Any]:
    """What identifies any other object: what pickle would save of it, or failing that its type and name."""
    wrapped = getattr(value, "__dict__", {}).get("__wrapped__")
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # A lock, a file, or a function from a C library.
        text = repr(value)
        name = text if " at 0x" not in text else getattr(value, "__name__", None)
        if name is None and callable(value):
            raise Unidentifiable(f"it refers to a {type(value).__name__}, whose code cannot be read") from None
        return [type(value), name]
    if isinstance(reduced, str):
        return [type(value), reduced, wrapped]
    return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]
