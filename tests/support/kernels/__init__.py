"""Kernels and functions for tests to tune, right and faulty."""
