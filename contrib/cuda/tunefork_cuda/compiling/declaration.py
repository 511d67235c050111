"""Finds the names of a kernel's parameters in its text. Their types come from the compiler, and never from here."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator, Mapping, Sequence

import attrs

from tunefork import UsageError

_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|.)*", re.MULTILINE)
_WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SCOPE = re.compile(r""""(?:\\.|[^"\\\n])*"|'[{}]'|\bnamespace\s+(?P<name>[\w:]+)\s*\{|[{}]""")
_QUALIFIERS = frozenset({"const", "volatile", "__restrict__", "__restrict", "__grid_constant__", "struct", "enum"})
_TYPES = frozenset({"bool", "char", "short", "int", "long", "signed", "unsigned", "float", "double"})
_ADVICE = "give their names in order as parameters="


@attrs.frozen(kw_only=True)
class Declaration:
    """The names in one kernel's declaration. A Python keyword, such as `in`, has an underscore added."""

    parameters: tuple[str, ...]
    template: tuple[str, ...] = ()
    pointers_to: Mapping[str, str] = attrs.Factory(dict)
    """By a type among the template's parameters: the first parameter that points to it."""

    @classmethod
    def find(cls, code: str, kernel: str, parameters: Sequence[str] | None) -> Declaration:
        """`code` has no comments, and `kernel` its namespace. The user's `parameters` replace those that are read."""
        found = list(_declarations(_DIRECTIVE.sub("#", code), kernel))
        lists = [(template, own) for template, own, is_defined in found if is_defined] or [each[:2] for each in found]
        readings = [cls._read(template, own, parameters) for template, own in lists]
        # A template's arguments go by position, so a wrong reading would compile, with the values in other places.
        if any("#" in text for text, _ in lists) or len({each.template for each in readings if each.template}) > 1:
            raise UsageError(f"the template parameters of {kernel} cannot be read: declare them once, outside any #if")
        if parameters is not None:
            if not all(map(_is_name, parameters)) or len(set(parameters)) < len(parameters):
                raise UsageError(f"parameters must be distinct Python names, not {list(parameters)}")
        elif not readings:
            raise UsageError(f"the source declares no __global__ function {kernel}: if a macro makes it, {_ADVICE}")
        elif any("#" in own for _, own in lists):
            raise UsageError(f"the parameters of {kernel} depend on the preprocessor: {_ADVICE}")
        elif any(each.parameters != readings[0].parameters for each in readings):
            raise UsageError(f"{kernel} is declared with several lists of parameters: {_ADVICE}")
        return readings[0] if readings else cls(parameters=tuple(parameters or ()))

    @classmethod
    def _read(cls, template: str, own: str, given: Sequence[str] | None) -> Declaration:
        declared = [] if own.strip() == "void" else _split(own)
        names = [_name(each) or f"arg{at}" for at, each in enumerate(declared)] if given is None else given
        arguments = tuple(_name(each) or f"template{at}" for at, each in enumerate(_split(template)))
        pointers_to: dict[str, str] = {}
        for name, text in zip(names, declared, strict=True) if len(names) == len(declared) else ():
            pointee = [word for word in text.partition("*")[0].split() if word not in _QUALIFIERS]
            if text.count("*") == 1 and len(pointee) == 1 and pointee[0] in arguments:
                pointers_to.setdefault(pointee[0], name)
        return cls(parameters=tuple(names), template=arguments, pointers_to=pointers_to)


def words_of(code: str) -> frozenset[str]:
    return frozenset(_WORD.findall(code))


def _is_name(text: object) -> bool:
    return isinstance(text, str) and text.isidentifier() and not keyword.iskeyword(text)


def _declarations(code: str, kernel: str) -> Iterator[tuple[str, str, bool]]:
    """For each: the text of its template's parameters, that of its own, and whether a body follows."""
    namespace, _, name = kernel.rpartition("::")
    mentions = [each for each in re.finditer(rf"\b{re.escape(name)}\s*\(", code) if "__global__" in _head(code, each)]
    # A macro, an alias or an inline namespace may hide the right one, and then all count.
    for found in [each for each in mentions if _namespace_of(code, each) == namespace] or mentions:
        head, own = _head(code, found), _enclosed(code, found.end())
        is_defined = not code[found.end() + len(own) + 1 :].lstrip().startswith(";")
        templates = [_enclosed(head, opening.end()) for opening in re.finditer(r"(^|#)[^#<]*\btemplate\s*<", head)]
        for template in templates or [""]:  # Each branch of an #if may have one.
            yield template, own, is_defined


def _head(code: str, name: re.Match[str]) -> str:
    """The part of a declaration that comes before its name."""
    return code[max(code.rfind(mark, 0, name.start()) for mark in ";{}") + 1 : name.start()]


def _namespace_of(code: str, name: re.Match[str]) -> str:
    """The namespaces that are open at a declaration, and any that its name is written with."""
    opened: list[str | None] = []
    for found in _SCOPE.finditer(code, 0, name.start()):
        if found[0].endswith("{"):
            opened.append(found["name"])
        elif found[0] == "}" and opened:
            opened.pop()
    written = re.search(r"([\w:]+)::$", _head(code, name))
    return "::".join(filter(None, [*opened, written and written[1]]))


def _outermost(text: str, start: int = 0) -> Iterator[tuple[int, str]]:
    """The characters from `start` on that lie in no further bracket, with their positions."""
    opened: list[str] = []
    for at in range(start, len(text)):
        character = text[at]
        in_round = "(" in opened  # There, an angle is a comparison or a shift.
        if character in "([{" or (character == "<" and not in_round):
            opened.append(character)
        elif not opened:
            yield at, character
        elif character in ")]}" or (character == ">" and not in_round):
            opened.pop()


def _enclosed(text: str, start: int) -> str:
    """What lies between the bracket before `start` and the one that closes it."""
    return text[start : next((at for at, character in _outermost(text, start) if character in ")>"), len(text))]


def _split(text: str) -> list[str]:
    commas = [at for at, character in _outermost(text) if character == ","]
    parts = (text[start + 1 : end] for start, end in zip([-1, *commas], [*commas, len(text)], strict=True))
    return [part for part in parts if part.strip()]


def _name(declared: str) -> str | None:
    """None for a parameter that has only a type."""
    bare = re.sub(r"\[[^\]]*\]", "", declared.partition("=")[0]).strip()
    words: list[str] = [word for word in _WORD.findall(bare) if word not in _QUALIFIERS]
    if len(words) < 2 or words[-1] in _TYPES or not re.search(rf"[\s*&>]{words[-1]}$", bare):
        return None
    return words[-1] + "_" if keyword.iskeyword(words[-1]) else words[-1]
