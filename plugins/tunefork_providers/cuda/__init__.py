"""The provider `cuda`, for NVIDIA GPUs.

Read `provider`, and then `hardware`. That calls the CUDA driver through `driver`, and launches the small kernels of
`ptx`, so that a worker needs no torch. A *gate* is the kernel that holds the GPU until a whole sample is queued.
`doctor` has the diagnoses, and `stopwatch` times the program's own calls.
"""
