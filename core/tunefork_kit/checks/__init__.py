"""Decides whether a config's answer is right. Every bench of the kit uses this one judge.

Words: an *output* is a written argument or the return value. The *truth* is what outputs are held to: the user's
reference, or else a vote among the configs. A *dissenter* passed its own check, and was proved wrong by later ones.
A *trace* is the arena's checksums before and after a run, and *twins* are configs with the same trace.

Read these in order:

    judge                    when to run a candidate, and what to ask of the truth
    observer, outputs        running it from fresh memory, and collecting its outputs
    by_reference, by_vote    the two truths; `vote` does the counting
    compare, tensors         how two values are compared; `tolerance` has the one table of limits

`prefilled` finds outputs that held the answer before the run. `on_host` is the observer of a `HostBench`.
"""
