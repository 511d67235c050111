"""Remembers a tuner's choices, so that a known key costs a call one look-up."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

import attrs

from .._model.result import Result
from .._online.call import Call, Choice
from .._online.tuner import Tuner
from .._store.sizes import sizes_of
from .._system.slices import slices


class Choices:
    """The choice for each key of one function. An adapter makes it with the tuner, and asks it at every call.

    It asks the tuner about new keys, and about new sizes where each needs a check. It also gives the background its
    time, and puts a winner from there in place of the interim config. It does not watch a winner's real calls, so none
    is tuned again as its data drifts.

    Args:
        size_of: A quicker `kit.sizes_of` for one value. Under any one key, it must tell apart all that that does.
        instead: Gets (args, kwargs) before the tuner is asked. If it gives a choice, that is kept with no search.
    """

    def __init__(
        self,
        tuner: Tuner,
        *,
        size_of: Callable[[Any], Hashable] = sizes_of,
        instead: Callable[[tuple[Any, ...], Mapping[str, Any]], Choice | None] | None = None,
    ) -> None:
        self._tuner, self._size_of, self._instead = tuner, size_of, instead
        self._by_key: dict[Hashable, Choice] = {}
        self._by_size: dict[Hashable, Choice] = {}
        """By key and sizes, for the keys whose choice is `per_size`."""

    @property
    def results(self) -> dict[Hashable, Result]:
        """The `Result` behind each key that was tuned or stored."""
        choices = list(self._by_key.items())  # Another thread may add one.
        return {key: choice.result for key, choice in choices if choice.result and not choice.interim}

    def for_call(
        self, key: Hashable, values: Collection[Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Choice:
        """The choice to launch now. For a new key, it may tune first.

        Args:
            key: Quick to make, and different wherever `Call.key` is. It is kept, so put no array in it.
            values: All the call's run-time values, in an order that is fixed for the key.
            args, kwargs: The call, as `Tuner.describe` takes it.
        """
        tuner = self._tuner
        if slices.wanted:
            tuner.give_slice()
        choice = self._known(key, values)
        if choice is not None and not choice.interim:
            return choice
        while True:
            with tuner.lock:
                choice = self._known(key, values) or self._decide(key, self._sizes(values), args, kwargs)
            if not (choice.interim and tuner.before_interim()):
                return choice

    def _known(self, key: Hashable, values: Collection[Any]) -> Choice | None:
        choice = self._by_key.get(key)
        if choice is not None and choice.per_size:
            choice = self._by_size.get((key, self._sizes(values)))
        return None if choice is None or choice.has_lapsed else choice

    def _sizes(self, values: Collection[Any]) -> Hashable:
        return tuple(map(self._size_of, values))

    def _decide(self, key: Hashable, sizes: Hashable, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Choice:
        tuner = self._tuner
        choice = self._instead(args, kwargs) if self._instead else None
        if choice is None:
            with tuner.deciding():
                call, on_winner = tuner.describe(args, kwargs), functools.partial(self._on_winner, key, sizes)
                choice = tuner.pick(attrs.evolve(call, is_repeat=key in self._by_key, on_winner=on_winner))
        if not choice.provisional:
            self._keep(key, sizes, choice)
        return choice

    def _keep(self, key: Hashable, sizes: Hashable, choice: Choice) -> None:
        if choice.per_size:
            self._by_size[key, sizes] = choice
        earlier = self._by_key.get(key)
        if earlier is None or earlier.interim or not choice.per_size:
            self._by_key[key] = choice

    def _on_winner(self, key: Hashable, sizes: Hashable, call: Call, choice: Choice) -> Callable[[], None]:
        """Hear of the end of a search in the background. See `Call.on_winner`."""

        def change() -> None:
            with self._tuner.lock:
                if choice.provisional:
                    self._withdraw(key, sizes)
                else:
                    self._keep(key, sizes, choice)

        return change

    def _withdraw(self, key: Hashable, sizes: Hashable) -> None:
        """Have the next such call ask again. Its sizes may have an interim config though the key has its winner."""
        self._by_size.pop((key, sizes), None)
        if self._by_key[key].interim:
            self._by_key[key] = self._by_key[key].lapsed()
