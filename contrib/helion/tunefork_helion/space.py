"""The space that Helion derives for a call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tunefork import Space

if TYPE_CHECKING:
    from ._internals import Binding


class HelionSpace(Space):
    """Every combination of the values that Helion would search. Many of them mean the same, and some are invalid.

    The store knows it by its class's name and its values.
    """

    def __init__(self, binding: Binding) -> None:
        self.binding = binding
        self.plain, self.default = binding.plain(), binding.default()
        given = [self.default, *binding.seeds()]
        self.starts = list(dict.fromkeys(binding.canonical(each) or each for each in given))
        """Helion's default and then its seeds, as the user's filter rewrites them."""
        tunables: dict[str, Any] = {}
        for name, values in binding.tunables().items():
            # A seed may have a value that Helion's searches do not draw.
            others = [start[name] for start in (*given, *self.starts) if name in start and start[name] not in values]
            tunables[name] = [*values, *others] if others else values
        super().__init__(**tunables)
