"""The records that everything else passes around, and the contracts that plugins fill in. Nothing here does any I/O.

Words: a *config* is one value for each *tunable*, and a *space* is the configs to choose from. A *problem* is one call
to tune on a *device*. A *trial* is what became of one config, and a *result* is all the trials of a run.

Read the records first:

    config, space, device   what is chosen, from what, and where it runs; `call_space` is what a space sees of a call
    kernel, problem         a function at any shape, and one call of it
    result, stored          what a run gives, and the same as it is read from a store

Then the contracts, one for each kind of plugin:

    contracts               `Heuristic`, `Strategy`, `Provider`, `Handler` and `KernelSource`
    problem                 `Adapter`, for a kernel language, with `program` and `adapter_jobs`
    hardware                `Hardware`, for a vendor's device, and `Timer`
    stored                  `Exporter`, for a file format
"""
