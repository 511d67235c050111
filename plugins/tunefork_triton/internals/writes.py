"""Reads from a kernel's TTIR which of its pointers it may write through. In doubt, it may."""

from __future__ import annotations

import collections
import re

_VALUE = re.compile(r"%[\w$.-]+")
_DEFINED = re.compile(r"(^(?:%[\w$.-]+(?::\d+)?(?:, )?)+|%[\w$.-]+) = ")
_OPERATION = re.compile(r'(?:^|= )"?([a-z]\w*\.[\w.]+)')
# What they give comes from memory, and so is no longer the pointer.
_LOADS = ("tt.load", "tt.descriptor_load", "tt.descriptor_gather")
# They write through their first operand alone.
_STORES = ("tt.store", "tt.atomic_", "tt.descriptor_store", "tt.descriptor_reduce", "tt.descriptor_scatter")
# They could do anything with any operand.
_OPAQUE = ("tt.call", "tt.elementwise_inline_asm", "tt.extern_elementwise", "tt.ptr_to_int", "tt.experimental")
# They hand their operands to the region that they are in, or only show them.
_PASSING = (
    "scf.",
    "cf.",
    "tt.return",
    "tt.reduce.return",
    "tt.scan.return",
    "tt.print",
    "tt.assert",
    "llvm.intr.assume",
)


def written_pointers(ttir: str) -> list[bool]:
    """For each parameter that is a pointer or a descriptor, in order, whether the kernel may write through it."""
    lines = [line.strip() for line in re.sub(r'"[^"\n]*"(?!\(%)', "", ttir).splitlines()]
    header = next(line for line in lines if line.startswith("tt.func public"))
    pointers = re.findall(r"(%[\w$.-]+): !tt\.(?:ptr|tensordesc)", header)
    if "tt.int_to_ptr" in ttir:
        return [True] * len(pointers)
    # From each value to those that it is made from. A region stands for all that goes into and comes out of it.
    origins: dict[object, set[object]] = collections.defaultdict(set)
    regions: list[int] = []
    written: list[object] = []
    for number, line in enumerate(lines):
        operation = found[1] if (found := _OPERATION.search(line)) else ""
        is_block = line.startswith("^")
        defined = _VALUE.findall(line if is_block else " ".join(_DEFINED.findall(line)))
        used = [] if is_block or operation == "tt.func" else _VALUE.findall(_DEFINED.sub("", line))
        if line.endswith("{") and not line.startswith("}"):
            regions.append(number)
        elif line.startswith("}") and not line.endswith("{") and regions:
            regions.pop()
        if line.endswith("{") or is_block or operation.startswith(_PASSING):
            origins[regions[-1]].update(used)
            for value in defined:
                origins[value].add(regions[-1])
        elif operation.startswith(_STORES):
            written += used[:1]
        elif operation.startswith(_OPAQUE) or not defined:
            written += used
        elif operation not in _LOADS:
            for value in defined:
                origins[value].update(used)
    reached = set(written)
    for each in written:
        written += origins[each] - reached
        reached |= origins[each]
    return [pointer in reached for pointer in pointers]
