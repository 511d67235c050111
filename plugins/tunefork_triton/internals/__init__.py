"""Every use of Triton's and PyTorch's private names by this plugin. Each is tested on all supported versions.

front_end, back_end       the two halves of `triton.compile`, with `ir_text`, `stock` and `build_key`
autotuner, jit            Triton's autotuner, and its jitted functions and driver
launch_cache              a known key's launch, with `launch_codegen` for the commonest calls
writes, tensors           which arguments a kernel or a grid function writes
intercept                 stops launches during a dry pass
cache_archive             a binary's files, packed for another host
graph_cache               the key of PyTorch's cache of compiled graphs
"""
