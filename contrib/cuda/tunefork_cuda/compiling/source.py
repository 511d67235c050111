"""A kernel's text, with the text of every header of the user's that it includes."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from tunefork import UsageError, kit

_LITERAL_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')|//(?:\\\n|[^\n])*|/\*.*?\*/""", re.DOTALL)
_INCLUDE = re.compile(r"""^[ \t]*#[ \t]*include[ \t]*(["<])([^">\n]+)[">]""", re.MULTILINE)
# With these, the compiler would see something that the key does not.
_OWN_OPTIONS = {
    "arch": "it follows the device",
    "name": "it follows the source",
    "define_macro": "give constants=",
    "include_path": "give include_dirs=",
    "pre_include": "write an #include",
    "use_pch": "write an #include",
    "no_cache": "NVRTC's own cache is never used",
}


@attrs.frozen(kw_only=True)
class Source:
    """All that the compiler reads of the user's, as it was when the kernel was made.

    The compiler is given copies of these texts and no other file of the user's. So a header that changes later, or that
    the search for includes has missed, cannot get into a binary under an old key.
    """

    name: str
    """What messages call it: its path, if it has one."""
    folder: str | None
    """Where its own quoted includes are looked for first. Text that came from no file has none."""
    text: str
    headers: Mapping[str, str]
    """By their absolute paths."""
    include_dirs: Sequence[str]
    options: Mapping[str, Any]
    """Fields of `cuda.core.ProgramOptions`."""
    uses_toolkit: bool
    """Whether it includes any header that is not the user's."""
    digest: str
    """Of the texts and options. Where the files lie does not count."""

    @classmethod
    def read(
        cls,
        given: str | os.PathLike[str],
        kernel: str,
        include_dirs: Sequence[str | os.PathLike[str]],
        options: Mapping[str, Any],
    ) -> Source:
        """`given` is a path, unless it is text with a line break or a brace in it."""
        if isinstance(given, str) and {"\n", "{"} & set(given):
            name, folder, text = f"{kernel}.cu", None, given
        else:
            # As for nvcc, a linked file's headers lie beside the link.
            parent, base = os.path.split(os.path.expanduser(given))
            folder = os.path.realpath(parent)
            name = os.path.join(folder, base)
            text = _read(name)
        folders = [os.path.realpath(os.path.expanduser(each)) for each in include_dirs]
        if missing := [each for each in folders if not os.path.isdir(each)]:
            raise UsageError(f"include_dirs names no folder: {missing[0]}")
        headers: dict[str, str] = {}
        # For each include in turn, the number of the header that it finds, or None.
        found: list[int | None] = []
        numbers: dict[str, int] = {}
        pending = [(folder, text)]
        for its_folder, its_text in pending:
            for path in _included(its_text, its_folder, folders):
                if path is not None and path not in headers:
                    headers[path], numbers[path] = _read(path), len(headers)
                    pending.append((os.path.dirname(path), headers[path]))
                found.append(None if path is None else numbers[path])
        options = _checked(options)
        whole = json.dumps([text, list(headers.values()), found, options], sort_keys=True)
        return cls(
            name=name,
            folder=folder,
            text=text,
            headers=headers,
            include_dirs=folders,
            options=options,
            uses_toolkit=None in found,
            digest=hashlib.sha256(whole.encode()).hexdigest(),
        )

    @property
    def code(self) -> str:
        """All its texts in one, without comments."""
        return "\n".join(map(_without_comments, (self.text, *self.headers.values())))

    def to_json(self) -> str:
        return json.dumps(attrs.asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Source:
        return cls(**json.loads(text))


def _read(path: str) -> str:
    try:
        return kit.decode_text(Path(path).read_bytes()).replace("\r\n", "\n")
    except OSError as error:
        raise UsageError(f"cannot read the CUDA source {path}: {error.strerror}") from None


def _without_comments(text: str) -> str:
    return _LITERAL_OR_COMMENT.sub(lambda found: found[1] or " ", text)


def _included(text: str, folder: str | None, include_dirs: Sequence[str]) -> Iterator[str | None]:
    """The path of each header that a text includes, under any condition. None for one that is in no such folder."""
    for bracket, name in _INCLUDE.findall(_without_comments(text)):
        if os.path.isabs(name):
            raise UsageError(f"an #include has an absolute path: give the folder of {name} in include_dirs=")
        searched = [folder, *include_dirs] if bracket == '"' and folder is not None else include_dirs
        paths = (os.path.normpath(os.path.join(each, name)) for each in searched)
        yield next(filter(os.path.isfile, paths), None)


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    for name in options:
        if name in _OWN_OPTIONS:
            raise UsageError(f"options cannot set {name}: {_OWN_OPTIONS[name]}")
    try:
        return dict(json.loads(json.dumps(dict(options))))
    except TypeError as error:
        raise UsageError(f"options hold numbers, texts and lists of those: {error}") from None
