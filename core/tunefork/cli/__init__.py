"""The `tunefork` command. Its flags are public; its modules are not."""

from ._main import main

__all__ = ["main"]
