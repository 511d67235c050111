"""The least `autotune` that a language can write, on a provider whose times are a formula."""

from unittest import mock

import pytest
import torch

import tunefork
from tunefork import Space, TuneforkError, TuningError, UsageError, kit, testing
from tunefork._model.adapter_jobs import AutotuneOptions

SPACE = Space(tile=[1, 2, 3])


def kernel(x, n, tile):
    return tile


class SizeTuner(kit.CompiledTuner):
    unloadable = ()

    def key_of(self, args, kwargs, space):
        return {"n": args[1]}

    def load(self, args, kwargs, config):
        assert config["tile"] not in self.unloadable


class Tuned:
    def __init__(self, space=SPACE, cost=lambda tile: 10 - tile, options=(), **settings):
        options = {**dict.fromkeys(AutotuneOptions.__annotations__), **dict(options)}
        self.tuner = SizeTuner(kernel, space, options, {"provider": testing.ScriptedProvider(cost), **settings})
        self.choices = kit.Choices(self.tuner)

    def __call__(self, n):
        args = (torch.ones(n), n)
        return kernel(*args, **self.choices.for_call(n, args, args, {}).with_derived(args, {}))


def test_a_known_key_does_not_reach_the_tuner():
    tuned = Tuned()
    assert tuned(4) == 3
    with mock.patch.object(tuned.tuner, "describe", side_effect=AssertionError):
        assert tuned(4) == 3
    assert list(tuned.choices.results) == [4]


def test_in_the_background_the_winner_follows_an_interim_config():
    tuned = Tuned(mode="background")
    assert (tuned(4), tuned.choices.results) == (1, {})
    tunefork.wait()
    assert (tuned(4), list(tuned.choices.results)) == (3, [4])


def test_after_a_failed_search_a_config_that_loads_runs_and_with_none_it_raises(caplog):
    tuned = Tuned(cost=lambda tile: "compile_error")
    tuned.tuner.unloadable = (1,)
    assert tuned(4) == 2
    assert "kernel runs untuned" in caplog.text
    tuned.tuner.unloadable = (1, 2, 3)
    with pytest.raises(TuningError):
        tuned(400)


def test_where_the_vote_is_tied_only_the_default_runs():
    space = Space.of([{"tile": 1}, {"tile": 2}, {"tile": 3}])
    with pytest.raises(TuneforkError, match="disagree on return"):
        Tuned(space, provider="cpu:isolate=false")(4)
    tuned = Tuned(space, provider="cpu:isolate=false", default={"tile": 2})
    assert tuned(4) == 2
    assert [(result.tied, len(result.ranked)) for result in tuned.choices.results.values()] == [(("return",), 1)]


def test_the_default_does_not_run_where_the_space_forbids_it():
    tuned = Tuned(SPACE.where(lambda tile, n: tile <= n), mode="off", default={"tile": 3})
    assert (tuned(4), tuned(1)) == (3, 1)


def test_the_users_timer_comes_before_use_cuda_graph():
    timers = [Tuned(options={"use_cuda_graph": True}, timer=timer).tuner.timer for timer in (None, "events")]
    assert timers == ["graph", "events"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"restore_value": ["x"]}, "trials run on copies"), ({"key": len}, "is a list"), ({"key": ["m"]}, "names 'm'")],
)
def test_options_that_it_cannot_honour_are_refused(options, cause):
    with pytest.raises(UsageError, match=cause):
        Tuned(options=options)


def test_a_copy_has_no_handlers():
    assert SizeTuner(*Tuned(handlers=["table"], budget=5).tuner.recipe).settings.keys() == {"provider", "budget"}
