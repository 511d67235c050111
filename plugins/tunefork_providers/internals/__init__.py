"""Every use that the providers make of private names of PyTorch."""
