"""The tests and helpers that all contracts share."""

from __future__ import annotations

import copy
import logging
from abc import ABC
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import attrs

from .._model.config import Config
from .._model.result import Result
from .._plugins.registry import lookup
from .._run.tune import tune
from .._spelling import option_fields


class Contract(ABC):
    """The base of the contracts, with the tests that hold for a plugin of any kind."""

    _kind: ClassVar[type[Any]]

    def _maker(self, choice: object) -> Callable[[], Any]:
        """Gives a fresh instance of the plugin at each call."""
        return lambda: lookup(self._kind, choice) if isinstance(choice, str) else copy.deepcopy(choice)

    def test_it_is_an_attrs_class_that_explains_itself_and_its_options(self, make: Any) -> None:
        cls = type(make())
        assert issubclass(cls, self._kind)
        assert attrs.has(cls), "its fields are its options"
        assert cls.__doc__, "`tunefork plugins` shows the docstring's first line"
        assert [name for name, field in option_fields(cls).items() if not field.metadata.get("help")] == []


class _Faults(logging.Handler):
    """Collects the warnings that a plugin failed, during one `tune_strictly`."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if " failed" in record.getMessage():
            self.messages.append(record.getMessage())


def tune_strictly(*args: Any, **settings: Any) -> Result:
    """Tune with no store, and fail if a plugin raises. An ordinary run would go on with a warning."""
    log, faults = logging.getLogger("tunefork"), _Faults()
    log.addHandler(faults)
    try:
        return tune(*args, **{"store": False, **settings})
    finally:
        log.removeHandler(faults)
        assert faults.messages == []


def tried(result: Result) -> Iterator[Config]:
    return (trial.config for trial in result.trials)
