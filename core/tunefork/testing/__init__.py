"""Tests for plugin authors: a contract for each extension point, and a scripted device. It needs pytest.

Subclass a contract under a name that starts with `Test`, and give it the one fixture that its docstring names. As a
pytest plugin (`-p tunefork.testing`), this also gives each test an empty store, and skips `gpu` tests without a card.

A contract is a class of tests that every plugin of one kind must pass, and each kind has a file. Read `_strategies`
first, as an example. `_common` has what all contracts share, and `_scripted` a device that is a formula.
"""

import pytest

pytest.register_assert_rewrite(__name__)

from ._adapters import AdapterContract, KernelContract  # noqa: E402
from ._commands import CommandContract  # noqa: E402
from ._handlers import HandlerContract  # noqa: E402
from ._hardware import HardwareContract  # noqa: E402
from ._heuristics import HeuristicContract  # noqa: E402
from ._providers import ProviderContract  # noqa: E402
from ._pytest import pytest_configure as pytest_configure  # noqa: E402
from ._scripted import SCRIPTED_DEVICE, ScriptedProvider  # noqa: E402
from ._strategies import StrategyContract  # noqa: E402

__all__ = [
    "SCRIPTED_DEVICE",
    "AdapterContract",
    "CommandContract",
    "HandlerContract",
    "HardwareContract",
    "HeuristicContract",
    "KernelContract",
    "ProviderContract",
    "ScriptedProvider",
    "StrategyContract",
]
