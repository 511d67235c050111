"""The files of other autotuners, with one module for each format.

`claims` says whether a parsed file is of the format, and `read` makes a `Found` of it. Read `triton_cache.py` first.
"""
