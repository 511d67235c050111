import itertools

import numpy as np
import pytest

import tunefork
from support.problems import make_problem
from tunefork import kit

CALLS = itertools.count()


class Board(kit.HostBench):
    def compile(self, config):
        if config["how"] == "unbuildable":
            raise ValueError("no such circuit")
        return super().compile(config)

    def run(self, program, args, kwargs):
        return program(*args, **kwargs), {"flaky": 1.0, "short": 2.0}.get(program.keywords["how"], 9.0)


class Boards(kit.BenchProvider):
    def open(self, problem, feed):
        return Board(problem)


def doubled(x, out, how):
    out[:] = {"raises": None}.get(how, x) * (2 + 1e-7 * (how == "rounds"))
    if how == "short" or (how == "flaky" and next(CALLS) > 0):
        out[-1] = 0


@pytest.mark.parametrize("reference", [None, lambda x, out: 2 * x, lambda x, out: np.multiply(x, 2, out=out)])
def test_it_checks_by_vote_or_by_what_the_reference_returns_or_writes(reference, monkeypatch):
    monkeypatch.setitem(globals(), "CALLS", itertools.count())
    hows = ["plain", "rounds", "unbuildable", "raises", "short", "flaky"]
    args = (np.arange(1, 9, dtype="f"), np.zeros(8, "f"))
    result = tunefork.tune(doubled, args, space={"how": hows}, reference=reference, provider=Boards(), store=False)
    statuses = [trial.status for trial in result.trials]
    assert statuses == ["ok", "ok", "compile_error", "launch_error", "wrong", "unstable"]
    assert (result.checked, args[1].any()) == ("reference" if reference else "vote", False)


def test_a_function_with_no_output_is_unchecked():
    result = tunefork.tune(lambda how: None, space={"how": "plain"}, reference=lambda: None, provider=Boards())
    assert result.checked is None


def checked(actual, expected, check=True):
    """What a board's check says of a config that returns `actual`, or None if it passes."""
    problem = make_problem(fn=lambda how: actual, reference=lambda: expected, check=check)
    board, config = Board(problem), tunefork.Config(how="plain")
    board.build(config, {})
    try:
        board.check(config)
    except kit.Failure as failure:
        return failure.message.removeprefix("the return value ")
    return None


@pytest.mark.parametrize(
    ("actual", "expected", "check", "problem"),
    [
        ([1.0, float("nan")], np.array([1.00001, np.nan]), True, None),
        ([1.0], np.array([1.001]), True, "[0] is 1.0, not 1.001"),
        ({"a": [100_000]}, {"a": [100_001]}, True, "['a'][0] is 100000, not 100001"),
        ([1.0], [1.0, 2.0], True, "has another structure: [1.0], not [1.0, 2.0]"),
        (float("inf"), 1e300, True, "is inf, not 1e+300"),
        (1.0, 1.4, {"atol": 0.5}, None),
        (np.ones(2), np.arange(2), lambda a, b: a == b, "fails the check"),
        ([1, 1], [1, 2], lambda a, b: [x == y for x, y in zip(a, b, strict=True)], "fails the check"),
        ([1, 2], [1, 2], lambda a, b: [x == y for x, y in zip(a, b, strict=True)], None),
    ],
)
def test_values_are_compared_element_by_element(actual, expected, check, problem):
    assert checked(actual, expected, check) == problem


@pytest.mark.parametrize("buffer", [[0], bytearray(1)])
def test_a_changed_container_is_an_output(buffer):
    def fill(out, how):
        out[0] = 2 if how == "short" else 1

    space = {"how": ["plain", "rounds", "short"]}
    result = tunefork.tune(fill, (buffer,), space=space, provider=Boards(), store=False)
    assert ([trial.status for trial in result.trials], buffer[0]) == (["ok", "ok", "wrong"], 0)


@pytest.mark.parametrize(("fault", "cause"), [(None, "finds no device"), (OSError("no SDK"), "OSError: no SDK")])
def test_a_named_provider_without_its_device_does_not_pass_for_the_cpu(fault, cause):
    class Absent(Boards):
        def find_device(self, place):
            if fault:
                raise fault

    with pytest.raises(tunefork.TuneforkError, match=cause):
        tunefork.tune(lambda how: None, space={"how": "plain"}, provider=Absent())
