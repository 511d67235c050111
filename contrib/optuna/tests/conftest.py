import math

import attrs
import optuna
import pytest

import tunefork
from tunefork import Space, Trial, pow2


def bowl(config):
    """Its least is 1, at a=64 and b=5."""
    return 1 + abs(math.log2(config["a"] / 64)) + abs(config["b"] - 5)


@attrs.frozen
class Formula(tunefork.Provider):
    """Gives what `outcome` makes of a config: a time, None for a failure, or trials. The latest one finishes first."""

    outcome: object
    width: int

    def run(self, problem, feed):
        feed.set_width(self.width)
        pending = []
        while True:
            pending += iter(feed.take, None)
            if not pending:
                return
            found = self.outcome(config := pending.pop())
            if isinstance(found, list):
                yield from found
            else:
                yield Trial(config, "crash" if found is None else "ok", found)


@pytest.fixture
def tune():
    def tune(strategy="optuna", space=None, outcome=bowl, width=1, **options):
        result = tunefork.tune(
            lambda **config: None,
            space=Space(a=pow2(1, 4096), b=range(20)) if space is None else space,
            strategy=strategy,
            provider=Formula(outcome, width),
            **{"store": False, "heuristics": [], **options},
        )
        assert result.stopped != "error", result.notes
        return result

    return tune


@pytest.fixture
def spy():
    """A random sampler's class, with the trials that it could see at each question as `views`."""

    class Spy(optuna.samplers.RandomSampler):
        def before_trial(self, study, trial):
            self.views.append(study.get_trials()[: trial.number])

    Spy.views = []
    return Spy
