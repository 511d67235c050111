"""A provider whose device is a formula, for testing all that surrounds a provider."""

import attrs

import tunefork
from tunefork import Provider, Trial


@attrs.define
class Formula(Provider):
    """`cost(**config)` gives a time, or a failing status. Of `width` pending trials, the newest ends first."""

    cost: object = lambda **config: 1.0
    width: int = 1
    problem: object = None

    def run(self, problem, feed):
        self.problem = problem
        feed.set_width(self.width)
        pending = []
        while True:
            while len(pending) < self.width and (config := feed.take()) is not None:
                pending.append(config)
            if not pending:
                return
            config = pending.pop()
            outcome = self.cost(**config)
            yield Trial(config, outcome, error="scripted") if isinstance(outcome, str) else Trial(config, "ok", outcome)


def tune(space, cost=lambda **config: 1.0, width=1, **settings):
    settings = {"provider": Formula(cost, width), "heuristics": [], **settings}
    return tunefork.tune(settings.pop("fn", lambda *args, **config: None), space=space, **settings)


def tried(result, name="x"):
    return [trial.config[name] for trial in result.trials]


class Meter(Formula):
    """A formula that lists what it measures. To the store, all meters are the same provider."""

    def __init__(self, cost=lambda x, **_: x):
        self.measured = []
        super().__init__(lambda **config: self.measured.append(config.get("x")) or cost(**config))

    def __reduce__(self):
        return Meter, ()
