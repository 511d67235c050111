"""Packs functions and their arguments for a process that must not import the user's modules."""

from __future__ import annotations

import collections
import functools
import pickle
from collections.abc import Callable, Collection, Mapping
from typing import Any

from tunefork._model.problem import Adapter
from tunefork._plugins.registry import installed
from tunefork._system.packages import own_packages

from .code_pickler import CodePickler
from .ledger import Ledger
from .origins import package_of
from .pickler import Reference
from .sharing import is_changed_by_use
from .stand_ins import Table, Unpacker
from .value_picklers import ReplyPickler, ValuePickler

_MAX_KEPT = 200


class Packer:
    """Packs what one run sends to its workers: first the code, once, and then any number of values.

    The user's functions, classes, modules and constants are defined once in the other process, and numbered in a table.
    Values refer to them by number, so they keep their identity in every `Unpacker`, and the rest is fresh each time.
    Each method takes a `reference`, which gives a key for an object that travels another way, such as an array.
    These pickles are only for a process's own workers.
    """

    def __init__(self, *adapters: Adapter, trusted: Collection[str] = ()) -> None:
        """`adapters` need not be installed. The other process keeps its own state of the `trusted` packages."""
        known = [*installed(Adapter).values(), *adapters]
        hosts = {"numpy", "torch", *(each.host for each in known if each.host)}
        # pytest rewrites each `assert` to name its own state, which holds only for the process that runs the tests.
        tools = {*own_packages(), "_pytest", *trusted, *(package_of(type(each).__module__) for each in known)}
        self._ledger = Ledger(known, frozenset(hosts), frozenset(hosts | tools))
        self._surveyed: list[Any] = []
        self.obstacle: str | None = None
        """Why only this process can unpack them: they have a part that cannot be pickled, such as a thread."""
        self.refusal: str | None = None
        """Why the code must not be run twice: such a part is changed by use, as an iterator or a file is."""
        self.refusal_here: str | None = None
        """Why it must not be run twice in this process: it may reach such an object, which workers do not get."""

    @property
    def table(self) -> Table:
        """The table that unpacks in this process, with the user's own functions and classes."""
        return self._ledger.table

    @property
    def trusted(self) -> frozenset[str]:
        """The packages that count as installed wherever they lie."""
        return self._ledger.trusted

    def survey(self, what: str, value: object, reference: Reference) -> None:
        """Look through a value that will be packed later, so that its functions and classes go with the code."""
        pickler = self._leniently(what, value, lambda: ValuePickler(self._ledger, reference, surveying=True))
        self._surveyed += pickler.wanted

    def pack_code(self, what: str, value: object, reference: Reference) -> bytes:
        """A function, with all that it names and the state of its modules. It is the first pickle to unpack.

        Source text in place of a function means that no Python code will run, so nothing else goes with it.
        """
        if isinstance(value, str):
            self._ledger.with_state = False
            return _join(None, ValuePickler(self._ledger, reference).run(value))
        wanted = [*self._surveyed, value]
        definitions = self._leniently(what, wanted, lambda: CodePickler(self._ledger, reference))
        self._ledger.settle(definitions.defined, definitions.assigned, definitions.described)
        if (hazard := definitions.hazard) is not None:
            self.refusal_here = _refusal(what, hazard)
        return _join(definitions, ValuePickler(self._ledger, reference).run(value))

    def pack(self, value: object, reference: Reference, what: str | None = None) -> bytes:
        """A part that cannot be pickled raises, unless `what` names the value. Then it becomes an `obstacle`."""
        body = self._leniently(what, value, functools.partial(ValuePickler, self._ledger, reference))
        if not body.wanted:
            return _join(None, body)
        start = functools.partial(CodePickler, self._ledger, reference)
        return _join(self._leniently(what, body.wanted, start), body)

    def copy(self, reference: Reference, resolve: Callable[[Any], Any]) -> Table:
        """A table for trials in this process. Functions have copies of their globals, and classes are the user's."""
        ledger = self._ledger
        code = [value for number, value in ledger.table.items() if number in ledger.settled]
        table = collections.ChainMap({}, ledger.table)
        try:
            definitions = self._leniently("the code", code, lambda: CodePickler(ledger, reference, here=True))
            Unpacker(_join(definitions, ValuePickler(ledger, reference).run(None)), table, resolve).unpack(anew=True)
        except Exception:  # One of the globals can be pickled, but not unpickled.
            table.maps[0].clear()
        return table

    def _leniently(self, what: str | None, value: Any, start: Callable[[], Any]) -> Any:
        """Set aside each part that cannot be pickled, and only that part: the arrays around it must still be copied."""
        ledger = self._ledger
        while True:
            pickler = start()
            try:
                return pickler.run(value)
            except Exception as error:
                part = pickler.latest
                changes = is_changed_by_use(part, pickler.assigned)
                if pickler.leave_out(part if changes else None):
                    continue
                whole = value if isinstance(pickler, CodePickler) else [value]
                if what is None or all(id(each) in ledger.kept for each in whole):
                    raise
                if id(part) in ledger.kept or len(ledger.kept) >= _MAX_KEPT:
                    changes = True
                    ledger.keep(*whole)
                ledger.keep(part)
                self.obstacle = self.obstacle or f"{what} cannot be sent to a worker ({error})"
                self.refusal = self.refusal or (_refusal(what, part) if changes else None)


def pack_reply(value: object, table: Mapping[int, Any], reference: Reference) -> bytes:
    """A value on its way back to the packer's process, where an `Unpacker` with the packer's table opens it."""
    return _join(None, ReplyPickler(table, reference).run(value))


def _refusal(what: str, part: object) -> str:
    kind = type(part).__name__
    return f"{what} cannot be copied, so tuning could change it or use it up: it is or uses an object of type {kind}"


def _join(definitions: CodePickler | None, body: ValuePickler | ReplyPickler) -> bytes:
    code, numbers = (definitions.data(), tuple(definitions.defined)) if definitions else (b"", ())
    return pickle.dumps((numbers, len(code))) + code + body.data()
