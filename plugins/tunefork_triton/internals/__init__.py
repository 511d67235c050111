"""Every use of Triton's and PyTorch's private names by this plugin. Each is tested on all supported versions.

front_end, back_end       the two halves of `triton.compile`, with `ir_text`, `stock` and `build_key`
autotuner, jit            Triton's autotuner, and its jitted functions and driver
launch_cache              a known key's launch, with `launch_codegen` for the commonest calls
plain_cache               the same for a kernel that has no autotuner
writes, tensors           which arguments a kernel or a grid function writes
source_keys               a kernel's hash, for a compile that is made before or after its launch
intercept                 the launches of a Python function, for its dry runs
cache/                    binaries for bundles, for other hosts and for early compiles, and PyTorch's graph cache
"""
