"""The drop-in: kernels under `tunefork.autotune`, and under `triton.autotune` after `install`.

dropin          the methods that stand in for those of Triton's autotuner. Read it first.
driver          one autotuner's launches: the quick way for a known key, and the decision for a new one
tuner           describes a call to the core, and lists the attempts at it
timings         trials as Triton's `configs_timings`
unseen          hides pruners, hooks and Triton's own timing from the program
torch_compile   hands the winner to a compiled graph
variants        the other specialisations that a winner must be compiled for before it takes over
detaching       cuts a call loose from the program, for a search in the background
"""
