"""The config files that inference servers load. Each is a table with a row, which is a config, for each token count.

There are three kinds of table: for the fused-MoE kernel, for the block-quantised GEMM, and for Mamba's state update.

Read `tables.py` first, then `files.py`, which puts results into tables. `vllm.py` and `sglang.py` add where each server
looks for its files, and its `Demands` on a row.
"""
