"""Puts results into a server's files. What is particular to a server is left to a subclass."""

from __future__ import annotations

import importlib.util
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import attrs

from tunefork import Exporter, Handler, Result, Stored, UsageError
from tunefork.kit import winners

from .. import reading
from ..writing import save_merged, sparing, triton_version, warn
from .demands import Demands, Unfit
from .tables import DOWN, Table, read_table, spell

# For each kind of table, the sizes that a kernel must have. `M` picks the row, and the others are in the file's name.
_SIZES = {
    "moe": {"M": "tokens", "E": "experts", "N": "intermediate size per shard"},
    "gemm": {"M": "tokens", "N": "outputs", "K": "inputs"},
    "mamba": {"M": "sequences times heads", "headdim": "a head's size", "dstate": "the state's size"},
}
_DTYPE_PARTS = {None: None, "float16": None, "bfloat16": None, "float32": "float32"}
WEIGHTS_ONLY = ("int4_w4a16", "int8_w8a16")

Row = Mapping[str, Any]
TableAt = Callable[[Path], Table]


def _block_shape(value: object) -> tuple[int, int] | None:
    if value is None:
        return None
    text = "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    if not (sizes := re.fullmatch(r"\[?([1-9][0-9]{0,5}) *[x,] *([1-9][0-9]{0,5})\]?", text)):
        raise ValueError(f"block_shape is written as 128x128, or as 1x128 for groups of 128 weights, not {value!r}")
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
class ServerFiles(Handler, Exporter):
    """Writes a server's tables, as a handler or as an export format.

    Each result sets the row of one token count. What else the file holds stays.
    """

    package: ClassVar[str]
    shipped_folders: ClassVar[Mapping[str, str]]
    """For each kind of table that the server loads, the folder of its package where it ships such files."""

    folder: Path = attrs.field(
        default=Path(), converter=Path, validator=_folder, metadata={"help": "the folder to give to the server"}
    )
    table: str = attrs.field(default="moe", metadata={"help": "the kernel that it is for: moe, gemm, or vLLM's mamba"})
    dtype: str | None = attrs.field(
        default=None, validator=_word, metadata={"help": "the quantisation in the file's name, such as fp8_w8a8"}
    )
    block_shape: tuple[int, int] | None = attrs.field(
        default=None, converter=_block_shape, metadata={"help": "of a block-wise quantisation, such as 128x128"}
    )
    device: str | None = attrs.field(
        default=None, metadata={"help": "the GPU's name as the server sees it, if that is another"}
    )
    down: bool = attrs.field(default=False, metadata={"help": "write the file for the second matmul alone"})
    shipped: bool = attrs.field(default=True, metadata={"help": "keep what the installed server ships for the GPU"})
    _others: dict[tuple[Path, int], object] = attrs.field(factory=dict, init=False, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if self.table not in self.shipped_folders:
            raise ValueError(f"table must be one of {', '.join(self.shipped_folders)}, not {self.table!r}")
        if self.down and self.table != "moe":
            raise ValueError("with down=true, table must be moe")
        if self.table == "gemm" and self.block_shape is None:
            raise ValueError("with table=gemm, block_shape must be given, such as 128x128")

    @abstractmethod
    def path_for(self, result: Result, triton: str | None) -> Path:
        """`triton` is the version that it was tuned with, if that is known."""

    @abstractmethod
    def demands(self, result: Result) -> Demands:
        """Those of the kernel that will read the file."""

    @abstractmethod
    def changed(self, path: Path, tokens: int, ranked: Sequence[Row], now: TableAt) -> dict[Path, Table]:
        """The tables that change when `path` gets a row from `ranked`, which has the best first."""

    def shipped_file(self, path: Path) -> Path | None:
        """The installed server's own file, which `path` will hide or replace."""
        folder = self.shipped_folder()
        return folder / path.name if folder and os.path.isfile(folder / path.name) else None

    def companions(self, path: Path, result: Result) -> dict[Path, str]:
        """The text of any other file that the folder needs beside `path`."""
        return {}

    def start(self, run: Result) -> None:
        # What would keep the result out of the file is said before the search, not after it.
        try:
            self._tokens(run)
            self._earlier(self.path_for(run, None))
        except Unfit as unfit:
            self._leave_out(run, unfit)

    def finish(self, result: Result) -> None:
        if result.ranked and result.stopped not in ("interrupted", "error"):
            save_merged(lambda: self._merged([(result, None)], self._earlier), (), self.leader)

    def export(self, records: Sequence[Stored], out: Path | None, replace: bool) -> list[Path]:
        files = attrs.evolve(self, folder=out or self.folder)
        if out is not None and out.suffix == ".json":
            raise UsageError("the server finds its files by their names, so -o takes a folder")
        chosen = winners((record for record in records if self._has_sizes(record.result)), keep_ties=True)
        results = [(record.result, triton_version(record)) for record in chosen or records]
        earlier = files._afresh if replace else files._earlier
        return save_merged(lambda: files._merged(results, earlier), records, self.leader)

    def leader(self, path: Path) -> Path:
        """The file whose lock covers `path`. A file and its `_down` partner must agree, so they have one lock."""
        return path.with_stem(path.stem.removesuffix(DOWN))

    def shipped_folder(self) -> Path | None:
        """None if the server is not installed. It is not imported, which would take seconds."""
        spec = importlib.util.find_spec(self.package) if self.shipped else None
        if spec is None or spec.origin is None:
            return None
        folder = Path(spec.origin).parent / self.shipped_folders[self.table]
        return folder if folder.is_dir() else None

    def device_name(self, result: Result) -> str:
        """Spaces, and what has no place in a file's name, become underscores."""
        return re.sub(r"[^!-~]|[/\\]", "_", self.device or result.device.name or result.device.kind)[:100]

    def moe_name(self, result: Result, width: int, device: str, comma: str) -> str:
        """`comma` is what the server puts between the sizes of a block."""
        if self.dtype is None and result.dtype not in _DTYPE_PARTS:
            raise Unfit(f"{result.dtype} does not tell its quantisation: give an option such as dtype=fp8_w8a8")
        parts = [f"E={result.shape['E']}", f"N={width}", f"device_name={device}"]
        if dtype := self.dtype or _DTYPE_PARTS[result.dtype]:
            parts.append(f"dtype={dtype}")
        # The servers describe a group of weights as a block of 0 rows, and leave such a block out of the name.
        if self.block_shape and self.dtype not in WEIGHTS_ONLY:
            parts.append(f"block_shape=[{comma.join(map(str, self.block_shape))}]")
        return ",".join(parts)

    def gemm_path(self, result: Result, device: str, comma: str) -> Path:
        home = f"{self.package}/{self.shipped_folders['gemm']}"
        if not self.folder.absolute().match(home):
            warn(f"the server reads GEMM tables only from its own package: copy them to its {home}")
        sizes = f"N={result.shape['N']},K={result.shape['K']}"
        block = comma.join(map(str, self.block_shape or ()))
        return self.folder / f"{sizes},device_name={device},dtype={self.dtype or 'fp8_w8a8'},block_shape=[{block}].json"

    def _merged(self, results: Sequence[tuple[Result, str | None]], earlier: TableAt) -> dict[Path, str]:
        """The text of each file that changes. Each result comes with the version of Triton that it was tuned with."""
        tables: dict[Path, Table] = {}
        companions: dict[Path, str] = {}
        for result, triton in results:
            try:
                tokens = self._tokens(result)
                if result.tied and len(result.ranked) > 1:
                    raise Unfit(f"its configs disagree on {', '.join(result.tied)}, so give reference= or outputs=")
                path, rows = self.path_for(result, triton), self.demands(result).rows(result)
                tables.update(self.changed(path, tokens, rows, lambda each: tables.get(each) or earlier(each)))
            except Unfit as unfit:
                self._leave_out(result, unfit)
                continue
            companions.update(self.companions(path, result))
            self._warn_of_doubts(result, path, tokens)
        return {**companions, **{path: spell(table) for path, table in tables.items()}}

    def _earlier(self, path: Path) -> Table:
        """A new file starts from the server's own. Else a few tuned rows would serve every other token count too."""
        source = path if os.path.lexists(path) else self.shipped_file(path)
        if source is None:
            return {}
        with sparing():
            data = reading.read_json(source)
            with reading.blaming(source):
                return read_table(data)

    def _afresh(self, path: Path) -> Table:
        """A file's partner is not replaced, and must still be matched."""
        return {} if path.stem.endswith(DOWN) == self.down else self._earlier(path)

    def _sizes(self, result: Result) -> Mapping[str, int]:
        shape = result.shape
        if self.table == "mamba" and {"batch", "nheads"} <= shape.keys():
            others = {name: size for name, size in shape.items() if name not in ("batch", "nheads")}
            return {**others, "M": shape["batch"] * shape["nheads"]}
        return shape

    def _has_sizes(self, result: Result) -> bool:
        # A fused-MoE kernel has the sizes of a GEMM too.
        is_other_kind = self.table == "gemm" and "E" in result.shape
        return not is_other_kind and _SIZES[self.table].keys() <= self._sizes(result).keys()

    def _tokens(self, result: Result) -> int:
        """The row that the result belongs in."""
        if not self._has_sizes(result):
            sizes = ", ".join(f"{name} ({meaning})" for name, meaning in _SIZES[self.table].items())
            raise Unfit(f"it needs the sizes {sizes}" + (", and no E" if self.table == "gemm" else ""))
        return self._sizes(result)["M"]

    def _warn_of_doubts(self, result: Result, path: Path, tokens: int) -> None:
        others = {name: size for name, size in self._sizes(result).items() if name not in _SIZES[self.table]}
        if self._others.setdefault((path, tokens), (result.name, others)) != (result.name, others):
            warn(f"{path.name} has room for one {', '.join(['kernel', *others])} only, so the last result stays")
        if result.checked is None:
            warn(f"{path.name} gets configs whose outputs were not checked")

    def _leave_out(self, result: Result, unfit: Unfit) -> None:
        warn(f"{result.name} is left out of the server's {self.table} tables: {unfit}")


def best_for_down(ranked: Sequence[Row], partner: Row, tokens: int) -> Row:
    """A layer sorts its tokens into blocks once, so both of its products have the same BLOCK_SIZE_M."""
    height = partner.get("BLOCK_SIZE_M")
    best = next((row for row in ranked if row["BLOCK_SIZE_M"] == height), None)
    if best is None:
        raise Unfit(f"for {tokens} tokens it must have BLOCK_SIZE_M={height} like its partner, and none was tried")
    return best
