"""Holds the kit's uses of PyTorch's private names, so that a new release of it has one folder to break.

`draws` gives a thread random generators of its own. `torch_operators` carries custom operators to a worker.
`read_only` is the tensor that stands for an argument which is too large to copy.
"""
