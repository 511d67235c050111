"""The fast path for *ops*: Python functions that launch compiled kernels.

An op is checked and timed as any function is, by running it whole in the timing worker. All that is added comes before
or beside that, so a mistake here can cost time or a config, but cannot change an answer. A second worker, the *scout*,
makes a *dry run* of each config, in which launches are noted and left out. A pool compiles them into the cache that the
timing worker reads.

Read these in order:

    bench       `OpBench`, which notices that a function is an op
    builds      a config's dry runs and compiles, and which configs are duplicates
    runner      the other side: what the timing worker, the scout and the pool run
    guard       where a dry run has to stop
    naming      guesses from a function's code whether it launches kernels
"""
