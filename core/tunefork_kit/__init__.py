"""The library that providers are made of. It has no entry point, and plugins import its names from `tunefork.kit`.

Words: a *bench* holds one problem on one device, and can build, check and sample a config. A *candidate* is a config
that is being tried. A *worker* is a disposable process. The *arena* is the memory, shared with a worker, that holds
copies of the call's arrays. The *judge* decides whether a candidate's outputs are right.

Read `bench` first, and then `providers`, which runs one through `measure`. Each line imports only from those below it:

    wrapped                  a provider and a bench that add to another
    providers, host_bench    the bases that a vendor derives from
    isolated                 the bench that compiles and launches in workers
    checks                   the judge, and how outputs are compared
    arguments                copies of the arguments, and the random state
    pickling, measure        sending the user's code by value; sampling, drift and the final
    processes                workers, their fork server, and the compile pool
    lending                  what a device needs for arguments that are too large to copy
    bench, watcher           the `Bench` contract, and how a language shows a function's launches
    output, tiles            helpers for handlers and heuristics
    failure, resolve         a config's fault, and code that is named by text
    internals                what rests on PyTorch's private names

Importing it loads neither torch nor numpy, as the workers of a compiled kernel do without both.
"""
