"""Finds the text arguments of a recorded call. The store has only their digests, but the source may spell them out."""

from __future__ import annotations

import ast
import contextlib
import re
import tokenize
from collections.abc import Iterable

from .._errors import TuneforkError
from .._text import short_hash


class UnknownText(TuneforkError):
    """Raised when a recorded call cannot be rebuilt, as its key depends on a text that is in none of the sources."""


def texts_in(files: Iterable[str]) -> dict[str, str]:
    """The string literals and the words of Python files, by digest. Nothing is run."""
    found: set[str] = {""}
    for file in files:
        with contextlib.suppress(OSError, SyntaxError, ValueError), tokenize.open(file) as stream:
            source = stream.read()
            constants = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
            found.update((each for each in constants if isinstance(each, str)), re.findall(r"\w+", source))
    return {short_hash(text): text for text in found}


def stand_in(digest: str, length: int) -> str:
    """A made-up text of the given length, which is the same each time for one digest."""
    return (digest * (length // len(digest) + 1))[:length]
