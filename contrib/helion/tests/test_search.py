"""Helion's space as tunefork sees it, and the search of it, on made-up times."""

import functools
import itertools
import math
import random

import helion
import pytest
import raced
import samples
import torch
from tunefork_helion._internals import Binding, to_helion
from tunefork_helion.configs import from_fields, to_fields
from tunefork_helion.searching.openings import usual_tiles
from tunefork_helion.searching.pace import Pace
from tunefork_helion.searching.views import CoarseView
from tunefork_helion.space import HelionSpace

import tunefork

pytestmark = pytest.mark.usefixtures("as_h100")
MATRICES = (torch.empty(2048, 2048, dtype=torch.float16),) * 2
MATMUL = samples.kernel(raced.matmul)


def space_of(kernel, *args):
    return HelionSpace(Binding.of(kernel, args))


def test_lists_become_tunables_and_back():
    fields = {"block_sizes": [64, 32], "loop_orders": [[1, 0]], "num_warps": 8, "reduction_loops": [None]}
    config = from_fields(fields)
    assert config["block_sizes[1]"] == 32
    assert config["loop_orders[0]"] == (1, 0)
    assert to_fields(config) == fields
    with pytest.raises(tunefork.UsageError, match="every item of block_sizes"):
        to_fields({"block_sizes[1]": 32})


def test_the_space_is_as_large_as_helions_and_starts_where_helion_does():
    spec, space = MATMUL.bind(MATRICES).config_spec, space_of(MATMUL, *MATRICES)
    assert space.size == math.prod(each.cardinality() for each in spec.create_config_generation().flat_spec)
    starts = [spec.normalized_config(to_helion(each)) for each in space.starts]
    assert starts[0] == spec.default_config()
    assert len(spec.compiler_seed_configs) > 1
    assert {spec.normalized_config(seed) for seed in spec.compiler_seed_configs} <= set(starts)


def test_a_repaired_config_is_in_the_space_and_means_what_helion_makes_of_it():
    kernel, args = samples.kernel(raced.layer_norm), (MATRICES[0], MATRICES[0][0])
    spec, space = kernel.bind(args).config_spec, space_of(kernel, *args)
    generation = spec.create_config_generation()
    assert None in space.tunables["reduction_loops[0]"]
    for config in itertools.islice(space.sample(random.Random(0)), 30):
        canonical = space.binding.canonical(config)
        assert canonical in space
        assert spec.normalized_config(to_helion(canonical)) == spec.normalized_config(
            generation.unflatten(generation.flatten(to_helion(config)))
        )


def test_helions_overrides_seeds_and_filter_hold():
    kernel = samples.kernel(
        samples.double,
        autotune_config_overrides={"indexing": "pointer", "num_stages": 2},
        autotune_seed_configs=[helion.Config(block_sizes=[512], num_warps=2)],
        autotune_config_filter=lambda config: config if config.num_warps < 16 else None,
    )
    space = space_of(kernel, torch.empty(4096))
    assert [list(space.tunables[name]) for name in ("indexing", "num_stages")] == [["pointer"], [2]]
    assert (512, 2) in [(each["block_sizes[0]"], each["num_warps"]) for each in space.starts]
    assert space.binding.objection(space.default) is None
    assert "filter" in space.binding.objection({**space.default, "num_warps": 16})
    assert space.binding.canonical({**space.default, "num_warps": 16}) is None


class MadeUpTimes(tunefork.Provider):
    """The best is far from every seed. Descriptors gain only if all loads use them, and one fine tunable counts too."""

    width = 8

    def run(self, problem, feed):
        feed.set_width(self.width)
        pending = []
        while True:
            while len(pending) < 32 and (config := feed.take()) is not None:
                pending.append(config)
            if not pending:
                return
            config = pending.pop(0)
            best = {"block_sizes[0]": 128, "block_sizes[1]": 128, "block_sizes[2]": 128, "l2_groupings[0]": 8}
            time_us = 100 + sum(5 * abs(math.log2(config[name] / value)) for name, value in best.items())
            time_us += 20 * ("pointer" in to_fields(config)["indexing"]) + 4 * (config["range_flattens[1]"] is not True)
            yield tunefork.Trial(config, "ok", time_us)


def test_the_search_starts_from_the_seeds_finds_the_best_and_tries_no_config_under_two_names():
    result = tunefork.tune(MATMUL, MATRICES, provider=MadeUpTimes(), strategy="helion:patience=25", store=False)
    space, spec = space_of(MATMUL, *MATRICES), MATMUL.bind(MATRICES).config_spec
    configs = [trial.config for trial in result.trials]
    assert configs[: len(space.starts)] == space.starts
    assert result.best.time_us == 100
    assert len({spec.normalized_config(to_helion(config)) for config in configs}) == len(configs)
    assert result.stopped == "done"


class WithIdleStages(MadeUpTimes):
    """No loop is pipelined, so the count of stages never changes the binary."""

    width = 1

    def run(self, problem, feed):
        seen = {}
        for trial in super().run(problem, feed):
            rest = tuple(value for name, value in trial.config.items() if name != "num_stages")
            time_us = seen.get(rest) or trial.time_us + len(seen) * 1e-6
            yield tunefork.Trial(trial.config, "duplicate" if rest in seen else "ok", time_us)
            seen[rest] = time_us


def test_once_two_counts_of_stages_give_the_leaders_binary_the_others_are_not_tried():
    result = tunefork.tune(MATMUL, MATRICES, provider=WithIdleStages(), strategy="helion", store=False)
    twins = [each for each in result.trials if each.time_us == result.best.time_us]
    assert len(twins) == 2


@pytest.fixture
def host_descriptors(monkeypatch):
    spec = helion.autotuner.config_spec.ConfigSpec
    supports = spec.supports_config_key
    monkeypatch.setattr(spec, "supports_config_key", lambda self, key: "host_tensor" in key or supports(self, key))


def test_a_config_with_one_descriptor_from_the_host_is_itself_in_the_coarse_view_around_it(host_descriptors):
    space = space_of(samples.kernel(raced.matmul), *MATRICES)
    base = tunefork.Config({**space.default, "indexing[0]": "tensor_descriptor", "host_tensor_descriptors": True})
    view = CoarseView(space, base)
    assert view.widen(view.narrow(base)) == base


def test_descriptors_are_tried_for_all_loads_at_once_right_after_the_seeds_and_are_made_on_the_host(host_descriptors):
    kernel = samples.kernel(raced.matmul)
    space = space_of(kernel, *MATRICES)
    count = len({*space.starts, *usual_tiles(space)}) + 1
    result = tunefork.tune(kernel, MATRICES, provider=MadeUpTimes(), strategy="helion", max_trials=count, store=False)
    fields = to_fields(result.trials[-1].config)
    assert ({*fields["indexing"]}, fields["host_tensor_descriptors"]) == ({"tensor_descriptor"}, True)


def test_the_usual_tiles_are_tried_for_the_sides_of_products_and_for_no_others():
    def tiles(name):
        space = space_of(samples.kernel(raced.RACED[name].function), *raced.RACED[name].arguments("cpu"))
        return [(*fields["block_sizes"], fields["num_warps"]) for fields in map(to_fields, usual_tiles(space))]

    assert tiles("attention") == [(1, 128, 128, 8), (1, 128, 64, 8), (1, 64, 128, 8), (1, 64, 64, 4)]
    assert tiles("layer_norm") == []


def test_the_search_runs_one_compile_ahead_of_the_caller_and_does_not_wait_for_stragglers(monkeypatch):
    clocks = {"thread_time": 0.0, "monotonic": 0.0}
    for name in clocks:
        monkeypatch.setattr(f"tunefork_helion.searching.pace.{name}", lambda name=name: clocks[name])
    search = tunefork.Search(space=tunefork.Space(x=range(99)))
    pace, search.width = Pace(search), 16
    search.history.append(tunefork.Trial({"x": 98}, "ok", 1, compile_s=1))
    for config in search.space:
        search.pending.add(config)
        clocks["thread_time"] += 0.25
        if pace.is_ahead():
            break
    assert len(search.pending) == 4 + 2
    clocks["monotonic"] += 5
    assert not pace.is_ahead()


@pytest.mark.parametrize("overrides", [{"num_sm_multiplier": 2}, {"maxnreg": 64}])
def test_an_override_that_only_persistent_configs_take_gets_those(overrides):
    kernel = samples.kernel(raced.matmul, autotune_config_overrides=overrides)
    result = tunefork.tune(kernel, MATRICES, provider=MadeUpTimes(), strategy="helion", max_trials=30, store=False)
    assert {trial.config["pid_type"].partition("_")[0] for trial in result.trials} == {"persistent"}
    assert overrides.items() <= result.best.config.items()


def test_a_filter_may_rewrite_a_value_to_one_that_helion_would_not_draw_and_is_in_the_stores_key(tmp_path):
    def winner(stages):
        kernel = samples.kernel(raced.matmul, autotune_config_filter=functools.partial(with_stages, stages))
        settings = {"provider": MadeUpTimes(), "strategy": "helion", "max_trials": 20, "store": tmp_path}
        return tunefork.tune(kernel, MATRICES, **settings).best.config["num_stages"]

    assert [winner(stages) for stages in (11, 2, 3)] == [11, 2, 3]


def with_stages(stages, config):
    return helion.Config(**{**config.config, "num_stages": stages})
