"""Carries the front end's IR to another process, as compressed text.

MLIR's text leaves out the source locations of a loop's arguments, which reach the binary's line table. So the
locations of all block arguments travel beside it.
"""

import json
import os
import zlib
from typing import Any

from triton._C.libtriton import ir as mlir

_HAS_LOCATIONS = hasattr(mlir.block_argument, "set_loc")  # Triton 3.4 can neither read nor set them.


def write(module: Any) -> bytes:
    locations = [str(argument.get_loc()) for argument in _block_arguments(module)]
    return zlib.compress(json.dumps([module.str(), locations]).encode(), 1)


def read(data: bytes, context: Any) -> Any:
    text, locations = json.loads(zlib.decompress(data))
    module = _parse(text, context)
    # Triton has no parser for a location alone, so they are parsed as those of a function's parameters.
    parameters = ", ".join(f"%p{index}: i32 {location}" for index, location in enumerate(locations))
    carrier = _parse(f"tt.func @carrier({parameters}) {{ tt.return }}", context)
    for argument, parameter in zip(_block_arguments(module), _block_arguments(carrier), strict=True):
        argument.set_loc(parameter.get_loc())
    return module


def _parse(text: str, context: Any) -> Any:
    with open(os.memfd_create("ir"), "wb") as file:  # The parser takes only a path.
        file.write(text.encode())
        file.flush()
        module = mlir.parse_mlir_module(f"/proc/self/fd/{file.fileno()}", context)
    module.context = context
    return module


def _block_arguments(module: Any) -> list[Any]:
    blocks: dict[int, Any] = {}

    def note(operation: Any) -> None:
        if (block := operation.get_block()) is not None:
            blocks.setdefault(block.id(), block)

    if _HAS_LOCATIONS:
        module.walk(note)
    return [block.get_argument(index) for block in blocks.values() for index in range(block.get_num_arguments())]
