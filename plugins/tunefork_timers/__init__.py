"""The timers that ship with tunefork: the ways to turn a call into times in microseconds.

A *timer* is made in the caller's process from its spelling, fitted to the hardware by `for_hardware`, and pickled to
the timing worker. There it makes one *sampler* for each config. A *span* is the time of one call, and `prepare` puts
memory back before each span. How many samples to take is not a timer's concern.

Read `events` first, which is the simplest. `clock`, `graph` and `inductor` are the others, and `cache` and `spans` hold
what they share. The class of the timer `user` is in the kit, whose benches run it in the caller's process.

Every timing worker imports this package, so it must stay quick to import.
"""

from tunefork import Timer, hookimpl, kit

from .clock import Clock
from .events import Events
from .graph import Graph
from .inductor import Inductor


@hookimpl
def tunefork_timers() -> dict[str, type[Timer]]:
    return {"events": Events, "graph": Graph, "clock": Clock, "inductor": Inductor, "user": kit.UserTimer}
