"""Triton's disk cache, and what takes its entries elsewhere.

binaries         collects binaries and launchers for a bundle, and serves them from one
specialisation   what a binary is compiled from, as data and in words
cache_archive    one binary's files, packed for another host
graph_cache      the key of PyTorch's cache of compiled graphs
"""
