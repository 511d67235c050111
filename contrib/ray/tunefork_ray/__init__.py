"""The provider `ray`: compiles on the CPUs of a Ray cluster, and times on all of its devices."""

from tunefork import Provider, hookimpl

from ._provider import Ray

__all__ = ["Ray"]


@hookimpl
def tunefork_providers() -> dict[str, type[Provider]]:
    return {"ray": Ray}
