"""Ways to compile and launch Triton kernels on a machine that has no GPU."""
