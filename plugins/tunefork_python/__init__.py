"""The adapter for plain Python and PyTorch functions.

adapter               what the core asks for. Read it first.
self_tuning           how a call gets its config, for both of the next two
autotuned, chooser    what `autotune` and `choose` return, with `groups` for the priorities of `choose`
keys                  the key of a call
recursion             calls that a search is waiting for, which must start no other
record                tensors as JSON data, for `record` mode
internals/            every use of PyTorch's private names
"""

import tunefork

from .adapter import PythonAdapter


@tunefork.hookimpl
def tunefork_adapters() -> dict[str, type[tunefork.Adapter]]:
    return {"python": PythonAdapter}
