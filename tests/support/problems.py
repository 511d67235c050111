"""Problems built without the loop, a card that tests can compile for without having it, and quick providers."""

from typing import ClassVar

import attrs

from tunefork import Adapter, Device, Problem, Space, kit, lookup, tune

H100 = Device(
    "cuda", "H100", vendor="nvidia", arch="sm_90", processors=132, warp_size=32, shared_bytes=232448, l2_bytes=50 << 20
)


def make_problem(space=None, adapter="python", **fields):
    defaults = {"name": "kernel", "fn": None, "device": H100}
    return Problem(adapter=lookup(Adapter, adapter), space=space or Space(x=[1]), **{**defaults, **fields})


def tune_over(tunable, fn, args, values, **settings):
    """A real search over the values of one tunable, in this process and with no store."""
    space = [{tunable: value} for value in values]
    return tune(fn, args, space=space, **{"provider": "cpu:isolate=false", "store": False, **settings})


def barred_values(tunable, result):
    return [trial.config[tunable] for trial in result.trials if trial.status != "ok"]


class _OnHost(kit.HostBench):
    def run(self, program, args, kwargs):
        return program(*args, **kwargs), 1000 / program.keywords.get("width", 1)


@attrs.frozen
class Boards(kit.BenchProvider):
    """Really runs and checks, in this process. Only the times are scripted: a wider `width` is faster."""

    def open(self, problem, feed):
        return _OnHost(problem)


@attrs.frozen
class Checking(Boards):
    """The same, and it lists the purpose of each run."""

    runs: ClassVar[list] = []

    def __tunefork_identity__(self):
        return None

    def open(self, problem, feed):
        self.runs.append(problem.purpose)
        return super().open(problem, feed)
