"""Other tuners' search strategies, run by their own code on a recorded space.

`PEERS[name](times, count, seed)` returns the times of the first `count` distinct configs that the peer evaluates, in
order. `times` maps every config of the space to its time in us, or to inf if it fails. Failures count; repeats and
proposals outside the space are free. A peer that stalls is topped up with random configs, with a warning.

Needs `optuna` and `kernel_tuner` (written against 5.1 and 1.5).
"""

import contextlib
import io
import math
import random
import warnings
from collections.abc import Callable, Hashable
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np


class _Replay:
    """A space with configs as tuples of values, and what one run has seen of it."""

    def __init__(self, times, count):
        self.values = {name: sorted({config[name] for config in times}) for name in next(iter(times))}
        self.times = {tuple(config[name] for name in self.values): time for config, time in times.items()}
        self.count = min(count, len(times))
        self.seen = {}
        self.proposals = 0

    def evaluate(self, point):
        self.proposals += 1
        if point in self.times:
            self.seen[point] = self.times[point]
        return self.times.get(point, math.inf)

    def done(self, proposals_per_config):
        return len(self.seen) >= self.count or self.proposals >= proposals_per_config * self.count


def _run(search, times, count, seed, **options):
    replay = _Replay(times, count)
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        search(replay, seed, **options)
    found = list(replay.seen.values())[: replay.count]
    if missing := replay.count - len(found):
        warnings.warn(f"the peer stalled: the last {missing} of {replay.count} configs are random", stacklevel=2)
        found += random.Random(seed).sample([t for p, t in replay.times.items() if p not in replay.seen], missing)
    return found


def _tpe(replay, seed, **options):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    indices = {name: optuna.distributions.IntDistribution(0, len(v) - 1) for name, v in replay.values.items()}
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, **options))
    # TPE's own random start would be spent mostly outside a sparse space, so it gets as many configs from inside.
    for point in random.Random(seed).sample(list(replay.times), min(10, replay.count)):
        study.enqueue_trial({name: v.index(x) for (name, v), x in zip(replay.values.items(), point, strict=True)})
    while not replay.done(20):
        trial = study.ask(indices)
        study.tell(trial, replay.evaluate(tuple(v[trial.params[name]] for name, v in replay.values.items())))


def _kernel_tuner(replay, seed, strategy, **options):
    from kernel_tuner.interface import Options, strategy_map
    from kernel_tuner.searchspace import Searchspace
    from kernel_tuner.util import TuningBudget
    from scipy.stats.qmc import LatinHypercube

    def run(points, tuning):
        results = []
        for point in map(tuple, points):
            if replay.done(200):
                results.append(None)  # How a runner says that the budget is spent.
                continue
            tuning.budget.add_evaluations(int(point in replay.times and point not in replay.seen))
            # In ms. bayes_opt takes exactly 1e20 for a failure; the cost of an error result would overflow its model.
            results.append({"time": min(replay.evaluate(point) / 1000, 1e20)})
        return results

    rows = {point: dict(zip(replay.values, point, strict=True)) for point in replay.times}
    space = Searchspace(None, None, None, from_cache={"tune_params": replay.values, "cache": rows})
    runner = SimpleNamespace(run=run, add_strategy_time=lambda seconds: None, dev=SimpleNamespace(max_threads=None))
    tuning = Options(
        tune_params=replay.values,
        objective=["time"],
        objective_higher_is_better=[False],
        budget=TuningBudget(max_fevals=replay.count),
        strategy_options=Options(max_fevals=replay.count, **options),
        verbose=False,
    )
    # Kernel Tuner draws from the global generators, except for the Latin hypercube, which it leaves unseeded.
    random.seed(seed)
    np.random.seed(seed)
    with mock.patch("kernel_tuner.strategies.bayes_opt.LatinHypercube", partial(LatinHypercube, seed=seed)):
        while not replay.done(200):  # A strategy that ends with budget left starts again.
            strategy_map[strategy].tune(space, runner, tuning)


# The defaults suit larger budgets; these scored better at 50 to 100 evaluations. The default method of bayes_opt refits
# less often when evaluations are instant, as in a replay: "multi-fast" is what it does when they take time.
_KERNEL_TUNER_OPTIONS = {
    "bayes_opt": {"method": "multi-fast", "popsize": 10},
    "genetic_algorithm": {"popsize": 16},
    "dual_annealing": {},
    "pso": {"popsize": 20, "constraint_aware": True},
    "simulated_annealing": {},
    "greedy_ils": {"neighbor": "adjacent"},
    "greedy_mls": {},
    "hybrid_vndx": {},
    "adaptive_tabu_greywolf": {},
}

PEERS: dict[str, Callable[[dict[Hashable, float], int, int], list[float]]] = {
    "optuna/tpe": partial(_run, _tpe, multivariate=True),
    **{
        f"kernel_tuner/{name}": partial(_run, _kernel_tuner, strategy=name, **options)
        for name, options in _KERNEL_TUNER_OPTIONS.items()
    },
}
