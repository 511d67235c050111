"""From a cubin and a call to the driver. The caller and the timing worker launch by the same code.

`arrays` knows PyTorch's and CuPy's, `packing` turns arguments into the bytes of the kernel's parameters, and `geometry`
works out the grid, the block and the shared bytes. `driver` loads and launches. A `launcher` joins them in the caller.
"""
