"""Names config files as SGLang does, knows what its kernels take, and keeps a file in step with its `_down` partner."""

from __future__ import annotations

import importlib.metadata
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import attrs

from tunefork import Result

from .. import reading
from ..found import Found, Key
from ..writing import warn
from . import tables
from .demands import OPTIONS, PLAIN, Demands, Step, Unfit
from .files import WEIGHTS_ONLY, Row, ServerFiles, TableAt, best_for_down
from .tables import DOWN, Table

_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")
_VERSION_FOLDER = re.compile(r"triton(_[0-9]+)+")
# SGLang takes N from the second weights as they are stored, and these have two values in each element.
_PACKED = "int4_w4a16"
_HOPPER_ONLY = ("SPLIT_K", "SWAP_AB")


def claims(path: Path, data: Any) -> bool:
    """Its tables read as vLLM's do. Only their names and their folders tell them apart."""
    in_its_folder = _VERSION_FOLDER.fullmatch(path.absolute().parent.name)
    is_named_so = re.search(r"block_shape=\[\d+, |per_channel_quant=|_channelwise", path.name)
    return bool(in_its_folder or is_named_so) and tables.claims(path, data)


def read(path: Path, data: Any) -> Found:
    found = tables.read(path, data)
    return attrs.evolve(found, configs=[(_unpacked(key), config) for key, config in found.configs])


def _unpacked(key: Key) -> Key:
    if isinstance(key, Mapping) and key.get("dtype") == _PACKED and type(key.get("N")) is int:
        return {**key, "N": 2 * key["N"]}
    return key


def _version(_: object, __: object, value: str | None) -> None:
    if value is not None and not _VERSION.match(value):
        raise ValueError(f"triton must be a version such as 3.4.0, not {value!r}")


@attrs.frozen(kw_only=True)
class Sglang(ServerFiles):
    """Writes the tables that SGLang loads from SGLANG_MOE_CONFIG_DIR, or for its block-quantised GEMM."""

    package: ClassVar[str] = "sglang"
    shipped_folders: ClassVar[Mapping[str, str]] = {
        "moe": "srt/layers/moe/moe_runner/triton_utils/configs",
        "gemm": "kernels/ops/gemm/configs",
    }

    per_channel_quant: bool = attrs.field(default=False, metadata={"help": "whether each channel has its own scale"})
    triton: str | None = attrs.field(
        default=None, validator=_version, metadata={"help": "the server's version of Triton, if it is another"}
    )

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if self.table == "gemm" and self.dtype not in (None, "fp8_w8a8", "int8_w8a8"):
            raise ValueError("for SGLang to read a GEMM table, dtype must be fp8_w8a8 or int8_w8a8")

    def path_for(self, result: Result, triton: str | None) -> Path:
        width, device = result.shape["N"], self.device_name(result)
        if self.table == "gemm":
            return self.gemm_path(result, device, ", ")
        name = self.moe_name(result, width // 2 if self.dtype == _PACKED else width, device, ", ")
        if self.per_channel_quant:
            name += ",per_channel_quant=True"
        if self.down:
            name += DOWN
        # When SGLang lacks a file, it reads every folder's name as numbers, and raises on one such as 3.8.0+git.
        if (version := _VERSION.match(self.triton or triton or _installed_triton())) is None:
            raise Unfit("Triton's version is not known: give an option such as triton=3.4.0")
        return self.folder / "configs" / f"triton_{version[0].replace('.', '_')}" / f"{name}.json"

    def demands(self, result: Result) -> Demands:
        block = None if self.dtype in WEIGHTS_ONLY else self.block_shape
        step = block and Step.dividing(block[1])
        if self.table == "moe":
            return Demands(optional=(*OPTIONS, "USE_TMA"), step=step)
        is_fp8 = self.dtype != "int8_w8a8"
        if block and is_fp8 and result.device.vendor == "amd":  # There, SGLang makes a shorter step a whole block.
            step = Step(lambda size: size == block[1], f"is {block[1]}")
        has_variants = is_fp8 and result.device.arch == "sm_90"
        return Demands(optional=OPTIONS + _HOPPER_ONLY if has_variants else OPTIONS, step=step)

    def changed(self, path: Path, tokens: int, ranked: Sequence[Row], now: TableAt) -> dict[Path, Table]:
        if self.table == "gemm":
            # A row with neither variant goes to a kernel that does not have their names.
            row = {name: value for name, value in ranked[0].items() if name not in PLAIN or value != PLAIN[name]}
            return {path: {**now(path), tokens: row}}
        if not self.down:
            main, down_path = {**now(path), tokens: ranked[0]}, path.with_stem(path.stem + DOWN)
            down = now(down_path)
            aligned = _aligned(down, main)
            if not down or aligned == down:
                return {path: main}
            warn(f"{down_path.name} is changed too, as it must have its partner's token counts and BLOCK_SIZE_M")
            return {path: main, down_path: aligned}
        main_path = self.leader(path)
        main = now(main_path)
        if tokens not in main:
            raise Unfit(f"{main_path.name} has no config for {tokens} tokens: write that first, without down=true")
        return {path: _aligned({**now(path), tokens: best_for_down(ranked, main[tokens], tokens)}, main)}

    def shipped_file(self, path: Path) -> Path | None:
        return super().shipped_file(path) if self.table == "gemm" else self._shipped_files(path.parent).get(path.name)

    def companions(self, path: Path, result: Result) -> dict[Path, str]:
        """With SGLANG_MOE_CONFIG_DIR set, SGLang looks nowhere else. So the folder gets its files for this GPU."""
        if self.table != "moe" or not self.shipped:
            return {}
        if not (shipped := self._shipped_files(path.parent)):
            warn(
                "SGLANG_MOE_CONFIG_DIR hides the files that SGLang ships, and none were found to copy: "
                "export where SGLang is installed, or give shipped=false"
            )
        for_this_gpu = re.compile(rf",device_name={re.escape(self.device_name(result))}(,|({DOWN})?\.json)")
        wanted = {path.with_name(name): file for name, file in shipped.items() if for_this_gpu.search(name)}
        return {copy: reading.read_text(file) for copy, file in wanted.items() if not self._has_own(copy)}

    def _has_own(self, path: Path) -> bool:
        """Whether the folder has this table for any version of Triton. A copy would hide one for another version."""
        return any(os.path.lexists(each / path.name) for each in path.parent.parent.glob("triton_*"))

    def _shipped_files(self, version_folder: Path) -> dict[str, Path]:
        """By name, those that SGLang would take: the one for this version of Triton, or else for the newest."""
        root = self.shipped_folder()
        folders = [each for each in root.iterdir() if _VERSION_FOLDER.fullmatch(each.name)] if root else []
        folders.sort(key=lambda each: (each.name == version_folder.name, [*map(int, each.name.split("_")[1:])]))
        return {file.name: file for folder in folders for file in folder.glob("*.json")}


def _aligned(down: Table, main: Table) -> Table:
    """SGLang runs both products with the first one's BLOCK_SIZE_M, and older releases assert that they agree.

    Where `down` has no config that fits, it gets the one that SGLang would use without that file.
    """
    return {
        tokens: down[tokens] if tokens in down and down[tokens].get("BLOCK_SIZE_M") == row.get("BLOCK_SIZE_M") else row
        for tokens, row in main.items()
    }


def _installed_triton() -> str:
    """Empty if there is none."""
    if "triton" in sys.modules:
        return str(sys.modules["triton"].__version__)
    try:
        return importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        return ""
