"""Every use of PyTorch's private names. These modules import PyTorch only if the program already has."""
