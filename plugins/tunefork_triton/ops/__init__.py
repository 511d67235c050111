"""Triton's part in tuning ops, which are Python functions that launch kernels. `watcher` is the way in."""
