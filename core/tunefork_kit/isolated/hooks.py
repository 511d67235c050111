"""Runs a program's `set_up` and `around` steps, in this process, on the copies that the worker launches on."""

from __future__ import annotations

import contextlib
import functools
import statistics
from collections.abc import Iterator

from tunefork._errors import TuneforkError
from tunefork._model.config import Config
from tunefork._model.program import Program

from ..arguments.arena import Arena
from ..arguments.packed_call import Arguments, PackedCall, unpack
from ..failure import Abandoned, Failure

_SAMPLES = 5


class Hooks:
    """Runs and times one program's `set_up` and `around` steps. The workspace makes it once there is an arena."""

    def __init__(self, program: Program, packed_call: PackedCall, arena: Arena) -> None:
        self._program, self._packed_call, self._arena = program, packed_call, arena
        self._costs_us: dict[Config, float] = {}

    def call(self) -> Arguments:
        """The arguments afresh, as a hook may change the objects that hold the tensors."""
        args, kwargs = unpack(self._packed_call.call, self._arena.copies.view, self._packed_call.kept)
        return args, kwargs

    @contextlib.contextmanager
    def around(self, config: Config) -> Iterator[None]:
        """Memory is left as it was at the end of the block."""
        program, call = self._program, self.call()
        try:
            if program.set_up is not None:
                program.set_up(config, *call)
            with contextlib.ExitStack() as undo, contextlib.ExitStack() as stack:
                if program.around is not None:
                    stack.enter_context(program.around(config, *call))
                self._arena.copies.refuse_foreign_addresses()
                yield
                if program.around is not None:
                    undo.enter_context(self._arena.copies.preserved())
        except (Failure, Abandoned, TuneforkError):
            raise
        except Exception as error:
            raise Failure("launch_error", f"a hook raised {Failure.of('launch_error', error)}") from None

    def cost_us(self, config: Config) -> float:
        """The device time of `set_up`, which every real launch pays: zeroing the output of a split-K config, say."""
        if self._program.set_up is None:
            return 0.0
        if config not in self._costs_us:
            step = functools.partial(self._program.set_up, config, *self.call())
            with self._arena.current() as hardware:
                busy = statistics.median(hardware.spans_us(lambda: step, _SAMPLES))
                idle = statistics.median(hardware.spans_us(lambda: _do_nothing, _SAMPLES))
            # Less than a launch costs is noise, and must not tip the choice.
            self._costs_us[config] = busy - idle if busy - idle > 1 else 0.0
        return self._costs_us[config]


def _do_nothing() -> None:
    pass
