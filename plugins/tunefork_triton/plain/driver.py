"""What a kernel with no autotuner does for a launch: find the config, and else launch as it is written."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import attrs

from tunefork import TuneforkError, UsageError
from tunefork.kit import Call, Choice, Override, boundary, in_boundary, sizes_of, slices, warn_once, why_untunable

from ..internals import jit
from ..internals.plain_cache import PlainCache, Sorting
from .tuner import LaunchTuner
from .written import Written

_MAX_REMEMBERED = 100_000


class PlainDriver:
    """tunefork's side of one such kernel. It is made at the first launch, and is kept on the kernel."""

    def __init__(self, kernel: Any, override: Override | None) -> None:
        self._kernel, self.tuner = kernel, LaunchTuner(kernel, override)
        self._cache = PlainCache(kernel, self._launch)
        self.launch: Callable[..., Any] = self._cache.launch
        """`kernel[grid](...)`, with the grid first."""
        self._widen = self.tuner.widen
        self._choices: dict[Hashable, Choice] = {}
        """The first choice for each key."""
        self._confirmed: dict[tuple[Hashable, Hashable], Choice] = {}
        """Where that is not the launch as written: the choice for each kind of call under the key."""

    def _launch(self, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A launch that the cache does not know."""
        kernel, tuner = self._kernel, self.tuner
        if slices.wanted:
            tuner.give_slice()
        if (written := self._read(grid, args, kwargs)) is None:
            return kernel.run(*args, grid=grid, warmup=False, **kwargs)
        choice, depth = self._choose(written)
        if choice is not None and choice.interim and tuner.before_interim():
            return self._launch(grid, args, kwargs)
        is_settled = choice is None or not (choice.interim or choice.provisional)
        config = self._launchable(written, choice)
        replaced, grid = written.replaced_by(config), written.finished_grid
        function = tuner.grid_function(written) if replaced else None
        if function is not None:
            grid = tuple(function({**written.named, **replaced}))
        if config:
            args, kwargs = written.by_keyword()
            kwargs.update(config)
        tuner.await_binary(args, kwargs)
        binary = kernel.run(*args, grid=grid, warmup=False, **kwargs)
        if is_settled and depth is not None:
            tuner.note_binary(binary, args, kwargs)
            leeway, regrids = written.leeway, function is not None
            own_grid = function if regrids and function is not written.grid else None
            sorting = Sorting(leeway.sizes, leeway.exact, leeway.counts_programs)
            call = (written.grid, written.args, written.kwargs, written.finished_grid)
            self._cache.remember(call, sorting, binary, replaced, own_grid, by_shapes=depth == "shapes")
        return binary

    def _read(self, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Written | None:
        """None for a launch that is not the program's own, has no data, or is amiss. Triton deals with it."""
        if in_boundary() or getattr(self._kernel, "pre_run_hooks", None) or why_untunable(args, kwargs):
            return None
        try:
            written = self.tuner.reader.read(args, kwargs, grid, self._widen)
            hash(tuple(written.key().values()))
        except UsageError:
            raise
        except Exception:
            return None
        return written

    def _choose(self, written: Written) -> tuple[Choice | None, str | None]:
        """The choice, or None for the launch as written. Then what it holds for: its "key", its "shapes", or None."""
        leeway = written.leeway
        if leeway.obstacle is not None:
            _report(self.tuner, leeway.obstacle)
            return None, "key"
        if not math.prod(written.finished_grid):
            return None, "key" if leeway.counts_programs else None
        key = (leeway, *written.key().items())
        if (first := self._choices.get(key)) is None or first.has_lapsed:
            first = self._decide(written, key, None)
        if first.config == leeway.default or first.interim or first.provisional:
            return first, "key"
        likeness = _likeness(written, first)
        if (choice := self._confirmed.get((key, likeness))) is None or choice.has_lapsed:
            choice = self._decide(written, key, likeness)
        replaces = written.replaced_by(first.config) or written.replaced_by(choice.config)
        return choice, None if first.per_size else "shapes" if replaces else "key"

    def _decide(self, written: Written, key: Hashable, likeness: Hashable) -> Choice:
        tuner = self.tuner
        with tuner.deciding(), boundary():
            known = self._choices.get(key) if likeness is None else self._confirmed.get((key, likeness))
            if known is not None and not known.has_lapsed:  # Another thread has just decided it.
                return known
            call = attrs.evolve(tuner.call_of(written), on_winner=functools.partial(self._forget, key))
            try:
                choice = tuner.pick(call)
            except TuneforkError as error:
                if tuner.must_raise(error):
                    raise
                warn_once(f"{self._kernel.fn.__name__} runs as written: {error}")
                choice = tuner.fixed(call, call.default)
            # Only a check can tell whether other arguments are right at these sizes, and some modes make none.
            is_in_doubt = likeness is not None and written.replaced_by(choice.config) and not choice.interim
            if is_in_doubt and not tuner.is_confirmed(call, choice):
                choice = attrs.evolve(choice, config=written.leeway.default, result=None)
            if not choice.provisional:
                if len(self._confirmed) >= _MAX_REMEMBERED:
                    self._confirmed.clear()
                if likeness is None:
                    self._choices[key] = choice
                else:
                    self._confirmed[key, likeness] = choice
            return choice

    def _forget(self, key: Hashable, call: Call, choice: Choice) -> Callable[[], None]:
        """Hear of the end of a search in the background. The key's next launch then finds its outcome."""

        def change() -> None:
            with self.tuner.lock:
                if key in self._choices and self._choices[key].interim:
                    del self._choices[key]
                self._confirmed = {at: c for at, c in self._confirmed.items() if not (at[0] == key and c.interim)}

        return change

    def _launchable(self, written: Written, choice: Choice | None) -> Mapping[str, Any]:
        """The choice's config. It is empty for the launch as written, which also stands in until a choice is sure."""
        if choice is None or choice.config == written.leeway.default or choice.interim:
            return {}
        if choice.provisional and written.replaced_by(choice.config):
            return {}
        if jit.is_interpreted(self._kernel):
            return choice.config
        # Arguments that are aligned otherwise get another binary, which may not fit.
        return choice.config if self.tuner.usable(self.tuner.call_of(written), choice) else {}


@functools.lru_cache(maxsize=4096)
def _report(tuner: LaunchTuner, obstacle: str) -> None:
    tuner.report_left_alone(tuner.owner, obstacle)


def _likeness(written: Written, winner: Choice) -> Hashable:
    """What calls under one key must share for one check of its winner to hold for them all."""
    if winner.per_size:
        return sizes_of(dict(written.named)), written.finished_grid
    if written.replaced_by(winner.config):
        return _classes((sizes_of(tuple(written.named.values())), written.finished_grid))
    # Triton compiles anew when one of these changes.
    return tuple((value == 1, value % 16 == 0) for value in written.named.values() if type(value) is int)


def _classes(sizes: Any) -> Hashable:
    if isinstance(sizes, tuple):
        return tuple(map(_classes, sizes))
    return ((sizes - 1).bit_length(), sizes & -sizes) if type(sizes) is int else sizes
