"""Names fused-MoE config files as SGLang does, and keeps each in step with its `_down` partner."""

from __future__ import annotations

import importlib.metadata
import re
import sys
from collections.abc import Callable
from pathlib import Path

import attrs

from tunefork import Config, Result

from ..writing import warn
from .moe import MoeFiles, Table, Unfit, earlier_table

_DOWN = "_down"


def _version(_: object, __: object, value: str | None) -> None:
    if value is not None and not re.fullmatch(r"[0-9]+\.[0-9]+\.[\w+.]{1,40}", value, re.ASCII):
        raise ValueError(f"triton must be a version such as 3.4.0, not {value!r}")


@attrs.frozen(kw_only=True)
class Sglang(MoeFiles):
    """Writes the fused-MoE file that SGLang loads from SGLANG_MOE_CONFIG_DIR."""

    per_channel_quant: bool = attrs.field(default=False, metadata={"help": "whether each channel has its own scale"})
    down: bool = attrs.field(default=False, metadata={"help": "write the file for the second matmul alone"})
    triton: str | None = attrs.field(
        default=None, validator=_version, metadata={"help": "the server's version of Triton, if it is another"}
    )

    def path_for(self, result: Result, triton: str | None) -> Path:
        name = self.name_parts(result, self.device or result.device.name or result.device.kind, ", ")
        if self.per_channel_quant:
            name += ",per_channel_quant=True"
        if self.down:
            name += _DOWN
        version = (self.triton or triton or _installed_triton()).replace(".", "_")
        return self.folder / "configs" / f"triton_{version}" / f"{name}.json"

    def leader(self, path: Path) -> Path:
        """A file and its `_down` partner must agree, so they have one lock."""
        return path.with_stem(path.stem.removesuffix(_DOWN))

    def afresh(self, path: Path) -> Table:
        """The partner is not replaced, and must still be matched."""
        return {} if path.stem.endswith(_DOWN) == self.down else earlier_table(path)

    def changed(self, path: Path, tokens: int, ranked: list[Config], now: Callable[[Path], Table]) -> dict[Path, Table]:
        """SGLang asserts that a file and its `_down` partner give the same BLOCK_SIZE_M for any token count."""
        if not self.down:
            main, down_path = {**now(path), tokens: ranked[0]}, path.with_stem(path.stem + _DOWN)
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
        rows = main[tokens]["BLOCK_SIZE_M"]
        best = next((config for config in ranked if config["BLOCK_SIZE_M"] == rows), None)
        if best is None:
            raise Unfit(f"for {tokens} tokens it must have BLOCK_SIZE_M={rows} like its partner, and none was tried")
        return {path: _aligned({**now(path), tokens: best}, main)}


def _aligned(down: Table, main: Table) -> Table:
    """Where `down` has no config that fits, it gets the one that SGLang would use without that file."""
    return {
        tokens: down[tokens] if down.get(tokens, {}).get("BLOCK_SIZE_M") == config["BLOCK_SIZE_M"] else config
        for tokens, config in main.items()
    }


def _installed_triton() -> str:
    """SGLang goes by `triton.__version__`, which lacks the local part of a build's version."""
    if "triton" in sys.modules:
        return str(sys.modules["triton"].__version__)
    try:
        return importlib.metadata.version("triton").partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        raise Unfit("Triton's version is not known: give an option such as triton=3.4.0") from None
