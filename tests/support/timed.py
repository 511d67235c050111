"""A provider that really runs and checks each config, and makes up only its time."""

import attrs

from tunefork import kit


@attrs.frozen
class Timed(kit.WrappedProvider):
    """`cost(**config)` gives the time. Each problem that it gets is appended to `problems`."""

    inner: object = "cpu:isolate=false"
    cost: object = lambda num_warps=4, **_: 100 / num_warps
    problems: list = attrs.Factory(list)

    def open(self, problem, feed):
        self.problems.append(attrs.evolve(problem, args=(), kwargs={}))
        bench = kit.WrappedBench(super().open(problem, feed))
        bench.sample = lambda config, count: [self.cost(**config)] * count
        return bench

    def count(self, purpose="tune"):
        return sum(problem.purpose == purpose for problem in self.problems)
