"""What a kernel and its settings say before it is traced."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import helion
from helion.runtime.kernel import _input_tensor_aliases
from helion.runtime.settings import default_autotuner_fn

from tunefork import Config

from .binding import from_helion

# The settings that change nothing in a config's code. Any other counts, also one that a later release adds.
_NOT_OF_CODE = ("autotune", "disable_autotuner", "force_autotune", "print_", "ignore_warnings", "output_origin_lines")


def listed_configs(kernel: Any) -> list[Config]:
    return list(map(from_helion, kernel.configs))


def code_settings(kernel: Any) -> dict[str, Any]:
    """The settings that decide what code a config gives."""
    return {name: value for name, value in kernel.settings.to_dict().items() if not name.startswith(_NOT_OF_CODE)}


def is_constant(kernel: Any, name: str) -> bool:
    """Whether a parameter is annotated as `hl.constexpr`."""
    annotations = dict(zip(kernel.signature.parameters, kernel._annotations, strict=True))
    return annotations[name] is helion.language.constexpr


def other_specialisation(kernel: Any, args: Sequence[Any]) -> dict[str, Any]:
    """What Helion tunes a call apart by, beside each argument alone: which are one tensor, and the kernel's `key=`."""
    found: dict[str, Any] = {}
    if (aliases := _input_tensor_aliases(args)) is not None:
        found["helion.aliases"] = str(aliases)  # As text, since numbers would count as sizes.
    if kernel._key_fn is not None:
        found["helion.key"] = kernel._key_fn(*args)
    return found


def has_own_autotuner(kernel: Any) -> bool:
    return kernel.settings.autotuner_fn is not default_autotuner_fn
