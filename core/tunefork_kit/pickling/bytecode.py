"""Reads from a function's bytecode which names it uses."""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Iterable, Iterator

import attrs

_CONSTRUCTORS = ("__init__", "__new__", "__post_init__", "__attrs_post_init__", "__setstate__")


@attrs.frozen
class Uses:
    """What a piece of code names, the functions and classes that it defines included."""

    chains: tuple[tuple[str, ...], ...]
    """Each global that it reads, with the attributes that follow, as in `("settings", "width")`."""
    imports: tuple[tuple[str, tuple[str, ...]], ...]
    """Each import: the module, with leading dots if it is relative, and the names taken from it."""
    words: frozenset[str]
    """Every global, attribute and string constant."""
    assigned: frozenset[str]
    """The attributes that it sets, other than in a constructor."""


@functools.lru_cache(maxsize=4096)
def uses(code: types.CodeType) -> Uses:
    chains: list[list[str]] = []
    imports, words, assigned = [], set[str](), set()
    for each in _with_nested(code):
        words.update(each.co_names, (value for value in each.co_consts if isinstance(value, str)))
        steps, chain = _instructions(each), []
        for at, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "DELETE_GLOBAL"):
                chain = [step.argval]
                chains.append(chain)
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                chain.append(step.argval)
            else:
                chain = []
            if step.opname == "IMPORT_NAME":
                imports.append(("." * steps[at - 2].argval + step.argval, steps[at - 1].argval or ()))
            elif step.opname == "STORE_ATTR" and each.co_name not in _CONSTRUCTORS:
                assigned.add(step.argval)
    return Uses(tuple(dict.fromkeys(map(tuple, chains))), tuple(imports), frozenset(words), frozenset(assigned))


def is_made_on_first_use(name: str, codes: Iterable[types.CodeType], or_with_another: bool) -> bool:
    """Whether a global is set only by code that tests it first, as in `if _handle is None: _handle = ...`.

    With `or_with_another`, that code may instead test another global that it sets, such as a flag.
    """
    verdicts = []
    for code in codes:
        steps = _instructions(code) if name in code.co_names else []
        assigned, tested = set[str](), set[str]()
        for at, step in enumerate(steps):
            if step.opname == "STORE_GLOBAL" and (steps[at - 1].opname != "LOAD_CONST" or steps[at - 1].argval):
                assigned.add(step.argval)
            elif step.opname == "LOAD_GLOBAL" and step.argval not in assigned:
                tested.update(step.argval for each in steps[at + 1 : at + 4] if "JUMP_" in each.opname)
        if name in assigned:
            verdicts.append(bool(tested & assigned) if or_with_another else name in tested)
    return bool(verdicts) and all(verdicts)


def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for value in code.co_consts:
        if isinstance(value, types.CodeType):
            yield from _with_nested(value)
