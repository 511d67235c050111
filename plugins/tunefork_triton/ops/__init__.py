"""Triton's part in tuning ops, which are Python functions that launch kernels. `scout` is the way in."""
