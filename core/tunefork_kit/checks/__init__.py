"""Decides whether a config's answer is right. Every bench of the kit uses this one checker.

Words: an *output* is a written argument or the return value. A *truth* is what outputs are held to: the user's
reference, the default's answer, or else a vote among the configs. A *dissenter* passed its own check, and was proved
wrong by later ones. A *round* judges the configs on one set of data. A *trace* is the arena's checksums before and
after a run, and *twins* are configs with the same trace.

Read these in order:

    checker                         picks the truths, and the data for each round
    judge                           when to run a candidate, and what to ask of a truth
    observer, outputs               running it from fresh memory, and collecting its outputs
    by_reference, by_default        the truths, with `voting`
    compare, tensors                how two values are compared; `tolerance` has the one table of limits

`variations` lists the other data that is tried, `data` makes it, and `sensitivity` measures what rounding can do to it.
`prefilled` finds outputs that held the answer before the run. `on_host` is the observer of a `HostBench`.
"""
