"""From source text to a cubin. None of it needs a GPU.

`source` reads the text and its headers, and `declaration` finds the kernel's names in them. A `unit` is that source
with one set of constants. `nvrtc` compiles it to a `cubin`, which `cache` and `bundles` keep. Beside the code, a cubin
has what `probe` learns of the parameters' types, and what `precision` reads from the PTX.
"""
