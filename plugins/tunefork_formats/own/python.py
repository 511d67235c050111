"""Exports a Python module of `triton.Config`s with a lookup by shape, which needs no tunefork."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from tunefork import Config, Exporter, Stored

from .. import reading
from ..found import sizes_of
from ..tuners.triton_configs import split
from ..winners import winners
from ..writing import is_plain, placed, save_own, warn

_MARK = '"""Tuned configs, written by `tunefork export python`.'
_HEAD = f'''{_MARK} An export replaces this file."""

import math

import triton

# By kernel and device: each key with its config, and with the other winners that gave wrong answers there.
'''
_LOOKUP = '''

def lookup(kernel, key=None, /, *, device=None, **values):
    """The config of the tuned key that is the fewest doublings away, as in lookup("matmul", M=300, N=4096).

    Any value but a size must match, and what is left out matches anything. Names such as "a.dtype" go in `key`.
    It scans the table, so keep its answer. Raises KeyError if nothing fits.
    """
    wanted, rows = {**(key or {}), **values}, _rows(kernel, device)
    gaps = [sum(_gap(tuned.get(name, ...), value) for name, value in wanted.items()) for tuned, _, _ in rows]
    wrong = []
    for gap, (_, config, refuted) in sorted(zip(gaps, rows), key=lambda pair: pair[0]):
        if gap < math.inf and config.all_kwargs() not in wrong:
            return config
        wrong += [each.all_kwargs() for each in refuted]
    raise KeyError(f"{kernel} was not tuned for anything like {wanted}: its keys are such as {rows[0][0]}")


def configs(kernel, device=None):
    """The kernel's distinct winners, for triton.autotune."""
    return list({str(config): config for _, config, _ in _rows(kernel, device)}.values())


def _rows(kernel, device):
    by_device = WINNERS[kernel]
    if device is None and len(by_device) == 1:
        return next(iter(by_device.values()))
    if device is None:
        import torch

        device = torch.cuda.get_device_name()
    return by_device[device]


def _gap(tuned, wanted):
    if isinstance(tuned, tuple) and isinstance(wanted, (tuple, list)) and len(tuned) == len(wanted):
        return sum(map(_gap, tuned, wanted))
    if type(tuned) is int and hasattr(wanted, "__index__") and min(tuned, wanted) >= 0:
        return abs(math.log2(max(tuned, 0.5)) - math.log2(max(wanted, 0.5)))
    if isinstance(tuned, str):
        return 0 if tuned in _spellings(str(wanted)) else math.inf
    return 0 if tuned == wanted else math.inf
'''
_SPELLINGS = """

def _spellings(text):
    return text, text.removeprefix("torch.")
"""
# For a table whose keys have text that the store holds only as a digest.
_SPELLINGS_WITH_DIGEST = """

def _spellings(text):
    import hashlib

    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
    return text, text.removeprefix("torch."), f"text:{digest[:8]}"
"""


@attrs.frozen
class Python(Exporter):
    """One module for all the kernels."""

    def export(self, records: Sequence[Stored], out: Path | None, replace: bool) -> list[Path]:
        table: dict[str, dict[str, list[Stored]]] = {}
        for record in winners(records):
            if record.result.hooked:
                warn(f"{record.kernel} is left out of the module: its configs need their pre_hook, so export pins")
            elif all(map(is_plain, record.result.best.config.values())):
                table.setdefault(record.kernel, {}).setdefault(record.result.device.name, []).append(record)
            else:
                warn(f"{record.kernel} is left out of the module: the store has only a label for one of its values")
        if not table:
            return []
        return save_own(placed({"tuned_configs.py": _spell(table)}, out, ".py"), records, _is_ours, replace)


def _is_ours(path: Path) -> bool:
    return reading.read_text(path).startswith(_MARK)


def _spell(table: dict[str, dict[str, list[Stored]]]) -> str:
    """Every name and value is a literal, so no text of a store's can become code."""
    lines = ["WINNERS = {"]
    for kernel, by_device in sorted(table.items()):
        lines.append(f"    {kernel!a}: {{")
        for device, records in sorted(by_device.items()):
            lines.append(f"        {device!a}: [")
            best = {record.result.best.config for record in records}
            for record in sorted(records, key=lambda each: (list(sizes_of(each.key).values()), ascii(each.key))):
                key = {name: _literal(value) for name, value in record.key.items()}
                faulty = (trial.config for trial in record.result.trials if trial.status in ("wrong", "unstable"))
                refuted = ", ".join(_config(config) for config in faulty if config in best)
                lines.append(f"            ({key!a}, {_config(record.result.best.config)}, [{refuted}]),")
            lines.append("        ],")
        lines.append("    },")
    text = "\n".join([*lines, "}\n"])
    return _HEAD + text + _LOOKUP + (_SPELLINGS_WITH_DIGEST if "'text:" in text else _SPELLINGS)


def _literal(value: Any) -> Any:
    """A key's value, with a label in place of all that the store holds only by a digest."""
    if type(value) is tuple:
        return tuple(map(_literal, value))
    return value if is_plain(value) else str(value)


def _config(config: Config) -> str:
    kwargs, options = split(config)
    return f"triton.Config({kwargs!a}{''.join(f', {name}={value!a}' for name, value in options.items())})"
