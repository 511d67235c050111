"""Code that is named by import path, so that only the process that runs it imports it."""

from __future__ import annotations

import functools
import importlib
from typing import Any


def resolve(path: str) -> Any:
    """The object at `module` or `module:attribute.attribute`."""
    module, _, attributes = path.partition(":")
    return functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
