"""Where a program's GPU time goes: `tunefork.profile`, and the same for all processes of a command.

recording   runs the profiler, and leaves out what tuning has launched. Read it first.
standing    how each kernel came by its configs
results     `Profile`, with its table and its JSON
"""
