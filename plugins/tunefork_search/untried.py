"""Draws random configs for the strategies that need fresh ones."""

from collections.abc import Iterator

from tunefork import Config, Search


def untried(search: Search) -> Iterator[Config]:
    """The configs not yet tried by the time that each is drawn, in random order, with the deferred ones last."""
    return (config for config in search.deferred_last(search.space.sample(search.rng)) if not search.tried(config))
