"""The fused-MoE config files that inference servers load. A table maps token counts to configs.

Read `moe.py` first. `vllm.py` and `sglang.py` add only where each server looks for its files, and what it demands.
"""
