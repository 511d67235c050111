"""What in a kernel's source is a reason to leave it alone, whatever else it does."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from .values import Value, argument, constant

_WARPS = re.compile(r"warp(?!_?speciali[sz])|num_threads", re.IGNORECASE)
# Special registers, and instructions that reach memory or other threads.
_NOT_ELEMENTWISE = re.compile(
    r"%(n?tid|lane|n?warp|n?cta|n?sm|cluster)|mbarrier|membar|fence|multimem|activemask"
    r"|\b(shfl|vote|match|redux|elect|bar|barrier|ld|st|cp|atom|red|mma|wgmma|ldmatrix|stmatrix)\.|\b(ds|s|global|flat)_"
)
SYNCHRONISES = "it waits on or signals other programs or ranks"
_DEPENDS_ON_WARPS = "its source depends on its number of warps"


class Obstacle(Exception):
    """Ends the reading with a reason to leave the kernel alone."""


def refuse_unsafe(name: str, args: Sequence[Value], kwargs: Mapping[str, Value], is_discarded: bool) -> None:
    """Raise for a call of one of Triton's functions. `is_discarded` says that its result is not used."""

    def is_set(keyword: str, position: int, *harmless: object) -> bool:
        given = args[position].known if position < len(args) else kwargs.get(keyword, constant(None)).known
        return given is None or not given.is_literal or given.value not in (None, *harmless)

    if name.startswith("atomic_"):
        is_ordered = is_set("sem", 3, "relaxed") or is_set("scope", 4, "gpu", "cta")
        if is_ordered or name in ("atomic_cas", "atomic_xchg") or not is_discarded:
            raise Obstacle(SYNCHRONISES)
    if name == "load" and (is_set("volatile", 7, False) or is_set("cache_modifier", 5, "", ".ca", ".cg", ".cs")):
        raise Obstacle(SYNCHRONISES)
    if is_set("warp_specialize", len(args), False):
        raise Obstacle(_DEPENDS_ON_WARPS)
    if name in ("device_print", "print"):
        raise Obstacle("it prints")
    if name.startswith("extern_"):
        raise Obstacle("it calls an external function")
    if name == "inline_asm_elementwise":
        text, is_pure = argument(args, kwargs, 0, "asm").known, argument(args, kwargs, 4, "is_pure").equals(True)
        if text is None or not is_pure or _NOT_ELEMENTWISE.search(str(text.value)):
            raise Obstacle("its inline assembly may reach memory or other threads")


def refuse_warps(*names: str) -> None:
    if any(map(_WARPS.search, names)):
        raise Obstacle(_DEPENDS_ON_WARPS)
