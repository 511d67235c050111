"""Names fused-MoE config files as vLLM does."""

from __future__ import annotations

import re
from pathlib import Path

import attrs

from tunefork import Result

from .moe import MoeFiles


@attrs.frozen(kw_only=True)
class Vllm(MoeFiles):
    """Writes the fused-MoE file that vLLM loads from VLLM_TUNED_CONFIG_FOLDER."""

    def path_for(self, result: Result, triton: str | None) -> Path:
        device = re.sub(r"[\s/]+", "_", self.device or result.device.name or result.device.kind)
        # One file serves the whole family.
        device = "NVIDIA_H200" if "H200" in device.split("_") else device
        return self.folder / f"{self.name_parts(result, device, ',')}.json"
