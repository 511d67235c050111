"""What PyTorch keeps of a tensor under private names."""

from typing import Any


def version_of(tensor: Any) -> int | None:
    """How often PyTorch has written it in place. For a tensor that was made in inference mode, nobody counts."""
    return None if tensor.is_inference() else int(tensor._version)
