"""Reads and writes fused-MoE files, which have a config for each token count and the sizes in their names."""

from __future__ import annotations

import json
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from tunefork import Config, Exporter, Handler, Result, Stored, UsageError

from .. import reading
from ..found import Found, Key
from ..winners import triton_version, winners
from ..writing import save_merged, sparing, warn

SIZES = ("M", "E", "N")
TILES = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M")
# The servers pass a config on to their kernel, which raises on any other name.
_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "waves_per_eu", "matrix_instr_nonkdim", "kpack")
_DTYPE_PARTS = {None: None, "float16": None, "bfloat16": None, "float32": "float32"}

Table = dict[int, Mapping[str, Any]]
"""Configs by token count."""


class Unfit(Exception):
    """A result has no place in such a file."""


def read_table(data: Any) -> Table:
    table: Table = {}
    for tokens, entry in reading.mapping(data, "the file").items():
        if tokens != "triton_version":
            config = dict(reading.config(entry, f"the config for {tokens} tokens"))
            config.update({name: reading.whole(config[name], name) for name in config if name in TILES + _OPTIONS})
            if "BLOCK_SIZE_M" not in config:
                raise ValueError(f"the config for {tokens[:30]} tokens has no BLOCK_SIZE_M")
            table[reading.whole(tokens, "a token count")] = config
    return table


def claims(path: Path, data: Any) -> bool:
    return isinstance(data, dict) and any(isinstance(each, dict) and "BLOCK_SIZE_M" in each for each in data.values())


def read(path: Path, data: Any) -> Found:
    """The file names no kernel, and a user's own may stand in for the server's."""
    name = re.sub(r"(?i)\.json(\.gz)?$", "", path.name)
    parts = dict(re.findall(r"(\w+)=(\[[^]]*\]|[^,]*)", name.removesuffix("_down")))
    device = parts.pop("device_name", None)
    key = {part: int(text) if re.fullmatch("[0-9]{1,18}", text) else text for part, text in parts.items()}
    if name.endswith("_down"):
        key["down"] = True
    table = sorted(read_table(data).items())
    configs: list[tuple[Key, Config]] = [({**key, "M": tokens}, Config(config)) for tokens, config in table]
    return Found(device=device or None, configs=configs)


def _block_shape(value: object) -> tuple[int, int] | None:
    if value is None:
        return None
    text = "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    if not (sizes := re.fullmatch(r"\[?([1-9][0-9]{0,5}) *[x,] *([1-9][0-9]{0,5})\]?", text)):
        raise ValueError(f"block_shape is written as 128x128, not {value!r}")
    return int(sizes[1]), int(sizes[2])


def _folder(_: object, __: object, folder: Path) -> None:
    """Checked before tuning, so that a typo costs no run."""
    nearest = next(each for each in (folder.absolute(), *folder.absolute().parents) if os.path.exists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise ValueError(f"cannot write in {folder}: {nearest} is not a folder that can be written")


def _word(_: object, field: attrs.Attribute[Any], value: str | None) -> None:
    if value is not None and not re.fullmatch(r"\w{1,40}", value, re.ASCII):
        raise ValueError(f"{field.name} must be a word such as fp8_w8a8, not {value!r}")


@attrs.frozen(kw_only=True)
class MoeFiles(Handler, Exporter):
    """Writes a server's fused-MoE files, as a handler or as an export format.

    Each result sets the config of one token count. What else the file holds stays.
    """

    folder: Path = attrs.field(
        default=Path(), converter=Path, validator=_folder, metadata={"help": "the folder to give to the server"}
    )
    dtype: str | None = attrs.field(
        default=None, validator=_word, metadata={"help": "the quantisation in the file's name, such as fp8_w8a8"}
    )
    block_shape: tuple[int, int] | None = attrs.field(
        default=None, converter=_block_shape, metadata={"help": "of a block-wise quantisation, such as 128x128"}
    )
    device: str | None = attrs.field(
        default=None, metadata={"help": "the GPU's name as the server sees it, if that is another"}
    )
    _others: dict[tuple[Path, int], object] = attrs.field(factory=dict, init=False, eq=False, repr=False)

    @abstractmethod
    def path_for(self, result: Result, triton: str | None) -> Path:
        """`triton` is the version that it was tuned with, if that is known."""

    def start(self, run: Result) -> None:
        # What would keep the result out of the file is said before the search, not after it.
        try:
            self._require_sizes(run)
            earlier_table(self.path_for(run, None))
        except Unfit as unfit:
            self._leave_out(run, unfit)

    def finish(self, result: Result) -> None:
        if result.ranked and result.stopped not in ("interrupted", "error"):
            save_merged(lambda: self._merged([(result, None)], earlier_table), (), self.leader)

    def export(self, records: Sequence[Stored], out: Path | None, replace: bool) -> list[Path]:
        files = attrs.evolve(self, folder=out or self.folder)
        if out is not None and out.suffix == ".json":
            raise UsageError("the server finds its files by their names, so -o takes a folder")
        chosen = winners(record for record in records if set(SIZES) <= record.result.shape.keys())
        results = [(record.result, triton_version(record)) for record in chosen or records]
        earlier = self.afresh if replace else earlier_table
        return save_merged(lambda: files._merged(results, earlier), records, self.leader)

    def _merged(
        self, results: Sequence[tuple[Result, str | None]], earlier: Callable[[Path], Table]
    ) -> dict[Path, str]:
        """The text of each file that changes. Each result comes with the version of Triton that it was tuned with."""
        tables: dict[Path, Table] = {}
        for result, triton in results:
            self.enter(result, triton, tables, earlier)
        return {path: _spell(table) for path, table in tables.items()}

    def leader(self, path: Path) -> Path:
        """The file whose lock covers `path`."""
        return path

    def afresh(self, path: Path) -> Table:
        return {}

    def enter(
        self, result: Result, triton: str | None, tables: dict[Path, Table], earlier: Callable[[Path], Table]
    ) -> None:
        """Put a result's winner in `tables`. A file that is not among them yet starts as `earlier` gives it."""
        try:
            self._require_sizes(result)
            path, tokens = self.path_for(result, triton), result.shape["M"]
            usable = self._usable(result)
            tables.update(self.changed(path, tokens, usable, lambda each: tables.get(each) or earlier(each)))
        except Unfit as unfit:
            self._leave_out(result, unfit)
            return
        others = {name: size for name, size in result.shape.items() if name not in SIZES}
        if self._others.setdefault((path, tokens), (result.name, others)) != (result.name, others):
            warn(f"{path.name} has room for one {', '.join(['kernel', *others])} only, so the last result stays")
        if result.checked is None:
            warn(f"{path.name} gets configs whose outputs were not checked")

    def changed(self, path: Path, tokens: int, ranked: list[Config], now: Callable[[Path], Table]) -> dict[Path, Table]:
        return {path: {**now(path), tokens: ranked[0]}}

    def name_parts(self, result: Result, device: str, comma: str) -> str:
        if self.dtype is None and result.dtype not in _DTYPE_PARTS:
            raise Unfit(f"{result.dtype} does not tell its quantisation: give an option such as dtype=fp8_w8a8")
        dtype = self.dtype or _DTYPE_PARTS[result.dtype]
        device = re.sub(r"[^!-~]|[/\\]", "_", device)[:100]
        parts = [f"E={result.shape['E']}", f"N={result.shape['N']}", f"device_name={device}"]
        if dtype:
            parts.append(f"dtype={dtype}")
        if self.block_shape:
            parts.append(f"block_shape=[{comma.join(map(str, self.block_shape))}]")
        return ",".join(parts)

    def _require_sizes(self, result: Result) -> None:
        if not set(SIZES) <= result.shape.keys():
            raise Unfit("it needs the sizes M (tokens), E (experts) and N (intermediate size per shard)")

    def _usable(self, result: Result) -> list[Config]:
        """Best first."""
        configs = [trial.config for trial in result.ranked]
        configs = [each for each in configs if all(type(each.get(name)) is int and each[name] > 0 for name in TILES)]
        if not configs:
            raise Unfit(f"it needs the tunables {', '.join(TILES)}")
        # The kernels read one scale for each step along K, so a step must not cross a block.
        if self.block_shape:
            configs = [each for each in configs if self.block_shape[1] % each["BLOCK_SIZE_K"] == 0]
            if not configs:
                raise Unfit(f"no config that was tried has a BLOCK_SIZE_K that divides {self.block_shape[1]}")
        known = [{name: each[name] for name in TILES + _OPTIONS if type(each.get(name)) is int} for each in configs]
        if dropped := [name for name, value in configs[0].items() if name not in known[0] and value is not None]:
            warn(f"the server's kernel has no {', '.join(dropped)}, so the file for {result.name} leaves that out")
        return list(map(Config, known))

    def _leave_out(self, result: Result, unfit: Unfit) -> None:
        warn(f"{result.name} is left out of the fused-MoE files: {unfit}")


def earlier_table(path: Path) -> Table:
    if not os.path.lexists(path):
        return {}
    with sparing():
        data = reading.read_json(path)
        with reading.blaming(path):
            return read_table(data)


def _spell(table: Table) -> str:
    """In rising order: of two token counts that are equally near, the servers take the first."""
    return json.dumps({str(tokens): dict(table[tokens]) for tokens in sorted(table)}, indent=4) + "\n"
