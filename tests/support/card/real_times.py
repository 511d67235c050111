"""A device on which a config's time depends on the data, with a scripted clock and stopwatch. Configs really run."""

import attrs

from tunefork import kit
from tunefork._online.monitoring import monitor


def cost_us(splits, length):
    """Splitting has a price, which only a long input repays."""
    return splits + length / splits


@attrs.define
class World:
    """What a test sets and reads. `sampled_us` is the time that the stopwatch sees, and None is a call under way."""

    now: float = 0.0
    sampled_us: float | None = 0.0
    capturing: bool = False
    samples: int = 0
    searches: list = attrs.Factory(list)
    """The number of configs of each timed run."""

    def plug_in(self, patch, inner):
        provider = _Provider(inner, self)
        patch.setattr("tunefork._run.plan.pick_provider", lambda device: ("scripted", provider))
        patch.setattr("tunefork._online.background._PROVIDERS", {})
        patch.setattr(monitor, "monotonic", lambda: self.now)
        patch.setattr(monitor._PACE, "next_at", 0.0)
        return self


@attrs.frozen
class _Provider(kit.WrappedProvider):
    world: World = attrs.field(eq=False)

    def open(self, problem, feed):
        if problem.purpose == "tune":
            self.world.searches.append(problem.space.size)
        bench, length = kit.WrappedBench(super().open(problem, feed)), int(problem.arguments["length"])
        bench.sample = lambda config, count: [cost_us(config["splits"], length)] * count
        return bench

    def capturing(self, device):
        return self.world.capturing

    def stopwatch(self, device):
        return _Stopwatch(self.world)


@attrs.define
class _Stopwatch(kit.Stopwatch):
    world: World
    span_us: float | None = None

    def start(self):
        self.world.samples += 1

    def stop(self):
        self.span_us = self.world.sampled_us

    def read_us(self):
        return None if self.span_us is None else (self.span_us, self.span_us)
