"""The provider `ray`: compiles on the CPUs of a Ray cluster, and times on all of its devices.

Its words are:

- inner provider: the provider that runs on each device, inside a timing actor.
- slot: the caller's handle on one actor, with the work that the actor has.
- heat: one run of the inner provider on one device. Only times of one heat compare, so the best meet in a final.
- entry: one config of the search, with the trial that counts for it.
- payload: a pickled object, with its arrays beside it.

Read `_provider` first, then `_race`, which is the caller's loop. That drives `_compilers` and `_fleet`, and keeps the
results in `_ledger`. `_timing_actor` is the node's side, and `_messages` is what passes between the two.
"""

from tunefork import Provider, hookimpl

from ._provider import Ray

__all__ = ["Ray"]


@hookimpl
def tunefork_providers() -> dict[str, type[Provider]]:
    return {"ray": Ray}
