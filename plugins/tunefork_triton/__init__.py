"""The adapter for Triton kernels, and the drop-in for `triton.autotune`.

Words: the *front end* turns a kernel's Python into IR, in the caller's process. The *back end* turns IR into a binary,
in a worker. An *autotuner* is Triton's own object, and *stock* means as Triton ships it.

    adapter             what the core asks for. Read it first.
    launches, runtime   each config's launch in the caller, and its compile and run in a worker
    hooks/              the user's code that runs before a launch
    closures            what that code reaches besides its arguments
    configs, sources    `triton.Config`s as a space, and a kernel's source as the store identifies it
    autotune/           the drop-in
    internals/          every use of Triton's and PyTorch's private names
    last_launches       compiles the launches of the program's last run early
    pickling, private_folder, private_cache, record, occupancy, doctor

Another kernel language is another adapter, in a package of its own.
"""

import tunefork

from .adapter import TritonAdapter


@tunefork.hookimpl
def tunefork_adapters() -> dict[str, type[tunefork.Adapter]]:
    return {"triton": TritonAdapter}
