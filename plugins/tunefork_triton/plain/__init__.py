"""Plain launches: `kernel[grid](...)` with no autotuner, under `--all` or `tunefork.override`.

interception   what stands in for `kernel[grid]`, and hands a kernel to a driver. Read it first.
driver         makes one kernel's launches, and fills its cache of them
choices        which config each launch gets
tuner          describes a launch to the core
written        a launch as the program wrote it, with its key
spaces         what may be varied, given the facts
facts          follows values through a kernel's source, to find what it relies on
values         what that knows of each value
obstacles      what makes it leave a kernel alone
census         which of a profile's kernels are Triton's
"""
