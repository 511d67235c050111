"""Exports a Python module of `triton.Config`s with a lookup by shape, which needs no tunefork."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from tunefork import Config, Exporter, Stored
from tunefork.kit import winners

from .. import reading
from ..found import sizes_of
from ..tuners.triton_configs import split
from ..writing import is_plain, placed, save_own, warn

_MARK = '"""Tuned configs, written by `tunefork export python`.'
_HEAD = f'''{_MARK} An export replaces this file."""

import math

import triton

# By kernel and device: each key with its config, and with the other winners that gave wrong answers there.
'''
_RULES_HEAD = """
# By kernel and device, oldest first: what a sweep held fixed, whether its rule goes on past its last step, and the
# steps. A step has its sizes, the configs that work there with the fastest first, and those that gave wrong answers.
"""
_LOOKUP = '''

def lookup(kernel, key=None, /, *, device=None, **values):
    """The config for some sizes, as in lookup("matmul", M=300, N=4096).

    A sweep's rule decides if there is one for them, and else the tuned key that is the fewest doublings away.
    Any value but a size must match, and what is left out matches anything. Names such as "a.dtype" go in `key`.
    It scans the table, so keep its answer. Raises KeyError if nothing fits.
    """
    wanted, device = {**(key or {}), **values}, _device(kernel, device)
    rows = WINNERS[kernel][device]
    gaps = [sum(_gap(tuned.get(name, ...), value) for name, value in wanted.items()) for tuned, _, _ in rows]
    nearest = sorted(zip(gaps, rows), key=lambda pair: pair[0])
    ruled, wrong = _by_rule(RULES.get(kernel, {}).get(device, ()), wanted, is_tuned=0 in gaps)
    wrong += [each.all_kwargs() for gap, row in nearest[:1] if ruled and gap < math.inf for each in row[2]]
    for config in ruled:
        if config.all_kwargs() not in wrong:
            return config
    for gap, (_, config, refuted) in nearest:
        if gap < math.inf and config.all_kwargs() not in wrong:
            return config
        wrong += [each.all_kwargs() for each in refuted]
    raise KeyError(f"{kernel} was not tuned for anything like {wanted}: its keys are such as {rows[0][0]}")


def configs(kernel, device=None):
    """The kernel's distinct winners, for triton.autotune."""
    return list({str(config): config for _, config, _ in WINNERS[kernel][_device(kernel, device)]}.values())


def _device(kernel, device):
    if device is None and len(WINNERS[kernel]) == 1:
        return next(iter(WINNERS[kernel]))
    if device is None:
        import torch

        return torch.cuda.get_device_name()
    return device


def _by_rule(rules, wanted, is_tuned):
    """The configs of the nearest step at or above the sizes, and what was wrong there or in the nearest below."""
    past_the_last = [], []
    for fixed, open_ended, steps in reversed(rules):
        names = steps[0][0]
        others = (_gap(fixed.get(name, ...), value) for name, value in wanted.items() if name not in names)
        if any(others) or not all(hasattr(wanted.get(name), "__index__") for name in names):
            continue
        steps = sorted(steps, key=lambda step: sum(_gap(step[0][name], wanted[name]) for name in names))
        if is_tuned and any(steps[0][0][name] != wanted[name] for name in names):
            continue  # These sizes have a search of their own.
        above = next((step for step in steps if all(step[0][name] >= wanted[name] for name in names)), None)
        below = next((step for step in steps if all(step[0][name] <= wanted[name] for name in names)), above)
        if above is not None:
            works_below = [each.all_kwargs() for each in below[1]]
            ranked = sorted(above[1], key=lambda each: each.all_kwargs() not in works_below)
            return ranked, [each.all_kwargs() for each in above[2] + below[2]]
        if open_ended and not past_the_last[0]:
            past_the_last = steps[0][1], []
    return past_the_last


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
    text = "\n".join([*lines, "}\n"]) + _spell_rules(table)
    return _HEAD + text + _LOOKUP + (_SPELLINGS_WITH_DIGEST if "'text:" in text else _SPELLINGS)


def _spell_rules(table: dict[str, dict[str, list[Stored]]]) -> str:
    """Each distinct config is spelt once, in a list that the steps refer to."""
    places: dict[Config, int] = {}
    lines = []
    for kernel, by_device in sorted(table.items()):
        devices = []
        for device, records in sorted(by_device.items()):
            newest = max(records, key=lambda each: each.finished)
            if rules := [line for rule in newest.rules for line in _rule(rule, places)]:
                devices += [f"        {device!a}: [", *rules, "        ],"]
        if devices:
            lines += [f"    {kernel!a}: {{", *devices, "    },"]
    if not lines:
        return "RULES = {}\n"
    covers = ["_COVER = [", *(f"    {_config(config)}," for config in places), "]"]
    return _RULES_HEAD + "\n".join([*covers, "RULES = {", *lines, "}\n"])


def _rule(rule: Mapping[str, Any], places: dict[Config, int]) -> list[str]:
    """The lines of one rule, or none if the store has only a label for one of its values."""
    if not all(map(_is_spelt_out, (value for each in rule["configs"] for value in each.values()))):
        return []
    configs = [Config({name: _from_json(value) for name, value in each.items()}) for each in rule["configs"]]

    def listed(numbers: Sequence[int]) -> str:
        return ", ".join(f"_COVER[{places.setdefault(configs[number], len(places))}]" for number in numbers)

    fixed = {name: _from_json(value) for name, value in rule["key"].items()}
    lines = [f"            ({fixed!a}, {rule['open_ended']!a}, ["]
    for step in rule["entries"]:
        working, wrong = listed(step["configs"]), listed(step.get("wrong", ()))
        lines.append(f"                ({step['sizes']!a}, [{working}], [{wrong}]),")
    return [*lines, "            ]),"]


def _is_spelt_out(value: Any) -> bool:
    return all(map(_is_spelt_out, value)) if isinstance(value, list) else not isinstance(value, dict)


def _from_json(value: Any) -> Any:
    """A value from the store's JSON, with a label in place of all that it holds only by a digest."""
    if isinstance(value, list):
        return tuple(map(_from_json, value))
    return value["object"].rpartition("#")[0] if isinstance(value, dict) else value


def _literal(value: Any) -> Any:
    """A key's value, with a label in place of all that the store holds only by a digest."""
    if type(value) is tuple:
        return tuple(map(_literal, value))
    return value if is_plain(value) else str(value)


def _config(config: Config) -> str:
    kwargs, options = split(config)
    return f"triton.Config({kwargs!a}{''.join(f', {name}={value!a}' for name, value in options.items())})"
