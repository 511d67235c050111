"""Names config files as vLLM does, and knows what its kernels take from them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import attrs

from tunefork import Result

from .demands import OPTIONS, Demands, Step, Unfit
from .files import WEIGHTS_ONLY, Row, ServerFiles, TableAt, best_for_down
from .tables import DOWN, Table, nearest_row

# Mamba's state is looked up by its width alone.
_STATE_DTYPES = {"bfloat16": "float16", "bf16": "float16", "fp16": "float16", "fp32": "float32"}
# In a `_down` table, this row means that the second product takes the config of the first.
_AS_THE_FIRST = {"USE_TMA": False}


@attrs.frozen(kw_only=True)
class Vllm(ServerFiles):
    """Writes the tables that vLLM loads from VLLM_TUNED_CONFIG_FOLDER, or for its block-quantised GEMM."""

    package: ClassVar[str] = "vllm"
    shipped_folders: ClassVar[Mapping[str, str]] = {
        "moe": "model_executor/layers/fused_moe/configs",
        "gemm": "model_executor/layers/quantization/utils/configs",
        "mamba": "model_executor/layers/mamba/ops/configs/selective_state_update",
    }

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if self.down and (self.dtype, self.block_shape) != ("fp8_w8a8", (128, 128)):
            raise ValueError("for vLLM to read a _down file, it must be for dtype=fp8_w8a8,block_shape=128x128")
        if self.table == "gemm" and self.dtype not in (None, "fp8_w8a8"):
            raise ValueError("for vLLM to read a GEMM table, dtype must be fp8_w8a8")

    def device_name(self, result: Result) -> str:
        name = re.sub(r"[\s/]+", "_", self.device or result.device.name or result.device.kind)
        return re.sub(r"[^!-~]|\\", "_", name)[:100]

    def path_for(self, result: Result, triton: str | None) -> Path:
        shape, device = result.shape, self.device_name(result)
        if self.table == "gemm":
            return self.gemm_path(result, device, ",")
        if self.table == "mamba":
            if (dtype := self.dtype or result.dtype) is None or not dtype.isidentifier():
                raise Unfit("the state's dtype is not known: give an option such as dtype=float32")
            sizes = f"headdim={shape['headdim']},dstate={shape['dstate']}"
            return self.folder / f"{sizes},device_name={device},cache_dtype={_STATE_DTYPES.get(dtype, dtype)}.json"
        if "H200" in device.split("_"):  # One file serves the whole family.
            device = "NVIDIA_H200"
        return self.folder / f"{self.moe_name(result, shape['N'], device, ',')}{DOWN if self.down else ''}.json"

    def demands(self, result: Result) -> Demands:
        block = self.block_shape
        if self.table == "mamba":
            return Demands(needed=("BLOCK_SIZE_M", "num_warps"), optional=())
        if self.table == "gemm":
            return Demands(step=block and Step.dividing(block[1]))
        if self.dtype in WEIGHTS_ONLY:
            # With few tokens, int4 weights go to a CUDA kernel that takes whole groups at each step.
            return Demands(step=Step.multiple_of(block[1]) if block and self.dtype == "int4_w4a16" else None)
        # vLLM cuts a longer step down to the block's shorter side.
        return Demands(optional=(*OPTIONS, "USE_TMA"), step=block and Step.dividing(min(block)))

    def changed(self, path: Path, tokens: int, ranked: Sequence[Row], now: TableAt) -> dict[Path, Table]:
        if self.down:
            return {path: self._down_table(path, tokens, ranked, now)}
        table = {**now(path), tokens: ranked[0]}
        if self.table == "moe" and self.dtype in WEIGHTS_ONLY:
            # That kernel never splits K, but it has the parameter, and gets it from the row alone.
            table = {count: {**row, "SPLIT_K": 1} for count, row in table.items()}
        return {path: table}

    def _down_table(self, path: Path, tokens: int, ranked: Sequence[Row], now: TableAt) -> Table:
        """vLLM takes a row from this table only to run the second product with TMA."""
        main_path = self.leader(path)
        if not (main := now(main_path)):
            raise Unfit(f"there is no {main_path.name}: write that first, without down=true")
        if not any("USE_TMA" in row for row in ranked):
            raise Unfit("vLLM reads a _down file only for TMA, so it needs the tunable USE_TMA")
        best = best_for_down(ranked, nearest_row(main, tokens), tokens)
        table: Table = now(path) or dict.fromkeys(main, _AS_THE_FIRST)
        return {**table, tokens: best if best.get("USE_TMA") else _AS_THE_FIRST}
