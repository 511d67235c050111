"""The config that vLLM would run a fused-MoE layer with, which is the one to beat."""

import importlib.util
import json
import re
from collections.abc import Mapping
from pathlib import Path

import attrs

from tunefork import Device, UsageError
from tunefork.kit import printable, read_text

_SHIPPED = "model_executor/layers/fused_moe/configs"
_TILES = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M")
_OPTIONS = ("num_warps", "num_stages", "waves_per_eu", "matrix_instr_nonkdim", "kpack")
_MAX_BYTES = 1 << 20


@attrs.frozen
class VllmDefault:
    """Gives vLLM's config for 16-bit weights at a shape: that of its file for the GPU, or else that of its rule."""

    folder: Path | None
    """Where vLLM's files are. None if that is not known."""
    device_name: str

    @classmethod
    def find(cls, device: Device, folder: str | None) -> "VllmDefault":
        """Without a folder, it takes that of the installed vLLM, which it does not import."""
        name = re.sub(r"[\s/]+", "_", device.name)
        if "H200" in name.split("_"):  # One file serves the whole family.
            name = "NVIDIA_H200"
        if folder is not None:
            if not Path(folder).expanduser().is_dir():
                raise UsageError(printable(f"fused_moe: shipped={folder} is not a folder of vLLM's config files"))
            return cls(Path(folder).expanduser(), name)
        spec = importlib.util.find_spec("vllm")
        return cls(Path(spec.origin).parent / _SHIPPED if spec and spec.origin else None, name)

    @property
    def note(self) -> str | None:
        if self.folder is not None:
            return None
        return "the default is vLLM's rule, but vLLM may ship a better file for this GPU: install it, or give shipped="

    def __call__(self, shape: Mapping[str, int]) -> dict[str, int]:
        if self.folder is not None:
            path = self.folder / f"E={shape['E']},N={shape['N']},device_name={self.device_name}.json"
            if path.is_file():
                return _by_file(path, shape["M"])
        return _by_rule(shape)


def _by_file(path: Path, tokens: int) -> dict[str, int]:
    """The row of the nearest token count, less what only vLLM's own kernel has."""
    try:
        table = json.loads(read_text(path, _MAX_BYTES))
        counts = [count for count in table if count != "triton_version"]
        row = table[min(counts, key=lambda count: abs(int(count) - tokens))]
        return {name: int(row[name]) for name in _TILES + _OPTIONS if name in row or name in _TILES}
    except KeyError as error:
        problem = f"its config for {tokens} tokens has no {error}"
    except (OSError, ValueError, TypeError, OverflowError, RecursionError) as error:
        problem = str(error)
    raise UsageError(printable(f"fused_moe cannot take its default from {path}: {problem}"))


def _by_rule(shape: Mapping[str, int]) -> dict[str, int]:
    """What vLLM picks on an NVIDIA GPU when it has no file."""
    tokens = shape["M"]
    return {
        "BLOCK_SIZE_M": 16 << sum(tokens > limit for limit in (32, 96, 512)),
        "BLOCK_SIZE_N": 128 if tokens > 64 else 64,
        "BLOCK_SIZE_K": 64 if tokens > 64 else 128,
        "GROUP_SIZE_M": 16 if tokens // shape["E"] > 128 else 1,
        "num_warps": 8 if tokens > 128 else 4,
        "num_stages": 3 if tokens > 32 else 4,
    }
