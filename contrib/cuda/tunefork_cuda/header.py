"""Exports winners as a header, for C and C++ programs that run without Python."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from tunefork import Exporter, Stored, TuneforkError, UsageError, kit

_MARK = "/* Written by `tunefork export c-header`. The next export replaces this file. */"
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# A text becomes a macro only if it is a type or a name. A store is data, and must not bring statements into a program.
_NAMES = re.compile(r"[A-Za-z_]\w*((::| )[A-Za-z_]\w*)*", re.ASCII)
_START = f"""{_MARK}
#ifndef TUNEFORK_TABLE
#ifdef __cplusplus
#define TUNEFORK_TABLE static constexpr
#else
#define TUNEFORK_TABLE static const
#endif
#endif
"""


@attrs.frozen
class CHeader(Exporter):
    """A C header with the winners of CUDA C++ kernels, as tables and as macros."""

    def export(self, records: Sequence[Stored], out: Path | None, replace: bool) -> list[Path]:
        by_kernel: dict[str, list[Stored]] = {}
        for record in kit.winners(each for each in records if each.toolchain.startswith("nvrtc")):
            if not all(map(_NAME.fullmatch, record.result.best.config)):
                raise UsageError(kit.printable(f"a tunable of {record.kernel} has a name that C does not take"))
            by_kernel.setdefault(_identifier(record.kernel), []).append(record)
        if not by_kernel:
            return []
        if len({name.upper() for name in by_kernel}) < len({each.kernel for its in by_kernel.values() for each in its}):
            raise UsageError("two of these kernels would have the same names in C: export them to separate files")
        for its in by_kernel.values():
            its.sort(key=_order)
        # All tables come first, as a macro would replace the name of a field.
        parts = [write(*each) for write in (_table, _macros) for each in sorted(by_kernel.items())]
        path = out or Path()
        path = path / "tunefork_winners.h" if path.is_dir() else path
        kit.refuse_overwriting([path], (record.path for record in records if record.path))
        _save(path, "\n".join([_START, *parts]), replace)
        return [path]


def _order(record: Stored) -> tuple[object, ...]:
    """By device and key, so that tuning again moves no row."""
    key = sorted(record.key.items())
    return record.device, [(name, value if type(value) is int else 0, str(value)) for name, value in key]


def _table(kernel: str, records: Sequence[Stored]) -> str:
    configs = [record.result.best.config for record in records]
    keys = [{name: value for name, value in record.key.items() if _NAME.fullmatch(name)} for record in records]
    sizes = {name: kind for name, kind in _columns(keys).items() if kind == "long long"}
    members = [
        (member, its, rows)
        for member, its, rows in (("key", sizes, keys), ("config", _columns(configs), configs))
        if its
    ]
    lines = [f"#ifndef {kernel.upper()}_WINNERS", f"#define {kernel.upper()}_WINNERS {len(records)}"]
    lines += [f"struct {kernel}_winner {{", "  const char *device, *call;", "  double time_us;"]
    for member, columns, _ in members:
        lines.append(f"  struct {{ {' '.join(f'{kind} {name};' for name, kind in columns.items())} }} {member};")
    lines += ["};", f"TUNEFORK_TABLE struct {kernel}_winner {kernel}_winners[] = {{"]
    for at, record in enumerate(records):
        call = ",".join(f"{name}={value}" for name, value in record.key.items())
        cells = [_string(record.device), _string(call), f"{record.result.best.time_us or 0:.6g}"]
        for _, columns, rows in members:
            cells.append(f"{{{', '.join(_cell(kind, rows[at].get(name)) for name, kind in columns.items())}}}")
        lines.append(f"  /* {at} */ {{{', '.join(cells)}}},")
    return "\n".join([*lines, "};", "#endif", ""])


def _macros(kernel: str, records: Sequence[Stored]) -> str:
    choice = f"{kernel.upper()}_WINNER"
    lines = [f"#ifndef {choice}"]
    for at, record in enumerate(records):
        lines.append(f"#elif {choice} == {at}")
        for name, value in record.result.best.config.items():
            if isinstance(value, bool):
                lines.append(f"#define {name} {str(value).lower()}")
            elif _is_number(value) or (isinstance(value, str) and _NAMES.fullmatch(value)):
                lines.append(f"#define {name} {value}")
            else:
                lines += [
                    f"#ifndef {name}",
                    f'#error "define {name} as the table has it: it is no number or name"',
                    "#endif",
                ]
    return "\n".join([*lines, "#else", f'#error "{choice} must be from 0 to {len(records) - 1}"', "#endif", ""])


def _columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """The C type of each name: the narrowest of three that holds its value in every row."""

    def type_of(values: list[Any]) -> str:
        if not all(map(_is_number, values)):
            return "const char *"
        return "long long" if all(isinstance(value, int) for value in values) else "double"

    names = dict.fromkeys(name for row in rows for name in row)
    return {name: type_of([row.get(name) for row in rows]) for name in names}


def _is_number(value: object) -> bool:
    return abs(value) < 2**63 if isinstance(value, int) else isinstance(value, float) and math.isfinite(value)


def _cell(kind: str, value: Any) -> str:
    if kind == "const char *":
        return "0" if value is None else _string(str(value))
    return repr(int(value) if kind == "long long" else float(value))


def _string(text: str) -> str:
    """A literal of the text's UTF-8. A question mark could begin a trigraph."""
    data = text.encode(errors="backslashreplace")
    return (
        '"' + "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}" for byte in data) + '"'
    )


def _identifier(text: str) -> str:
    name = re.sub(r"\W", "_", text, flags=re.ASCII)
    return name if _NAME.fullmatch(name) else f"kernel_{name}"


def _save(path: Path, text: str, replace: bool) -> None:
    try:
        if not replace and os.path.isfile(path):
            with path.open("rb") as file:
                if file.read(len(_MARK)) != _MARK.encode():
                    raise UsageError(kit.printable(f"{path} is not from an earlier export: move it, or give --replace"))
        path.parent.mkdir(parents=True, exist_ok=True)
        kit.write_file(path, text)
    except OSError as error:
        raise TuneforkError(kit.printable(f"cannot write {path}: {error.strerror}")) from None
