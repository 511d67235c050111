import json
import os
import random
import time

import attrs
import numpy
import pytest
import torch

import tunefork
from tunefork import Kernel, Space, UsageError, verify

BLOCKS = [4, 8]
# For the tests that go through many shapes, and need no isolation.
HERE = "cpu:isolate=false"


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def make_args(shape, dtype, device):
    return (torch.randn(shape["N"], dtype=getattr(torch, dtype)),)


def double(x, BLOCK, FAULT="none"):
    n, out = len(x), x * 2
    if FAULT == "tail" and n > BLOCK and n % BLOCK:
        out[-1] = 7
    if FAULT == "half" and x.dtype == torch.float16:
        out += 1
    if FAULT == "raise" and n % BLOCK:
        raise IndexError("past the end")
    if FAULT == "crash" and n == 1:
        os._exit(3)
    if FAULT == "hang":
        time.sleep(60)
    if FAULT == "large":
        raise RuntimeError("CUDA out of memory")
    return out


def kernel(*faults, **fields):
    space = Space(BLOCK=BLOCKS, FAULT=["none", "neither", *faults])
    defaults = {"fn": double, "space": space, "make_args": make_args, "reference": lambda x: x * 2}
    return Kernel(**{**defaults, "shape": {"N": 32}, **fields})


def again(command, target):
    return eval(command, {"tunefork": tunefork, "kernel": target})


def test_a_right_kernel_passes_at_every_shape():
    found = verify(kernel(), budget="5m", provider=HERE)
    assert (found.ok, found.checked, found.stopped, found.configs_checked) == (True, "reference", "done", 4)
    assert found.shapes_checked == found.shapes_planned > 15
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["version"] == 1


@pytest.mark.parametrize("fields", [{}, {"reference": None}], ids=["reference", "vote"])
def test_a_wrong_tail_is_found_shrunk_and_repeated(fields):
    target = kernel("tail", **fields)
    found = verify(target, budget="5m", provider=HERE)
    assert not found.ok
    assert sorted((*each.config.values(), each.shape["N"]) for each in found.failures) == [
        (4, "tail", 5),
        (8, "tail", 9),
    ]
    first = found.failures[0]
    assert [(each.config, each.shape) for each in again(first.command, target).failures] == [
        (first.config, first.shape)
    ]


def test_all_declared_dtypes_are_tried_unless_one_is_given():
    target = kernel("half", dtypes=["fp32", "fp16"])
    assert {each.dtype for each in verify(target, shape="N=8").failures} == {"float16"}
    assert verify(target, shape="N=8", dtype="fp32").ok


@pytest.mark.parametrize(("fault", "status"), [("raise", "launch_error"), ("crash", "crash"), ("hang", "timeout")])
def test_an_exception_a_crash_and_a_hang_are_failures(fault, status):
    target = kernel(space=Space(BLOCK=[4], FAULT=["none", fault]))
    (failure,) = verify(target, shape="N=1", timeout=2).failures
    assert (failure.config["FAULT"], failure.status) == (fault, status)
    assert [each.status for each in again(failure.command, target).failures] == [status]


def test_a_config_that_does_not_fit_is_reported_and_is_no_failure():
    found = verify(kernel("large"), shape="N=8")
    assert found.ok
    assert [each.config["FAULT"] for each in found.unusable] == ["large", "large"]


def refusing(function, size):
    def refuse(first, *rest, **config):
        if (first["N"] if isinstance(first, dict) else len(first)) == size:
            raise ValueError("not that size")
        return function(first, *rest, **config)

    return refuse


def test_refused_shapes_are_skipped_with_their_reasons():
    target = kernel(
        make_args=refusing(make_args, 1),
        reference=refusing(lambda x: x * 2, 3),
        fn=refusing(double, 4),
        space=lambda shape: [] if shape["N"] == 5 else [{"BLOCK": 4}],
    )
    found = verify(target, budget="5m", provider=HERE)
    assert found.ok
    assert {each.shape["N"]: each.reason.partition(":")[0] for each in found.skipped} == {
        1: "make_args refuses it",
        3: "the reference failed",
        4: "every config raises",
        5: "the kernel refuses it",
    }


def test_a_config_is_neither_tried_nor_shrunk_where_the_space_lacks_it():
    def space(shape):
        return Space(BLOCK=[4], FAULT=["none", "tail"] if shape["N"] > 10 else ["none"])

    (failure,) = verify(kernel(space=space), budget="5m", provider=HERE).failures
    assert failure.shape["N"] > 10


@pytest.mark.parametrize(
    "fields",
    [{"reference": lambda x: 1 / 0}, {"check": False}, {"reference": None, "space": [{"BLOCK": 4}]}],
    ids=["no reference works", "the check is off", "one voter"],
)
def test_a_run_that_checks_nothing_is_not_ok(fields):
    found = verify(kernel(**fields), shape="N=8")
    assert (found.ok, found.verdict, found.failures, len(found.skipped)) == (False, "inconclusive", (), 1)


@pytest.mark.parametrize("answers", [[0, 1], [0, 0, 1, 1], [0, 1, 1, 2, 3]])
def test_a_vote_with_no_majority_accuses_nobody_and_is_not_ok(answers):
    target = kernel(fn=lambda x, AT: x + answers[AT], space=Space(AT=range(len(answers))), reference=None)
    found = verify(target, shape="N=8")
    assert (found.ok, found.failures, len(found.splits)) == (False, (), 1)
    assert again(found.splits[0].command, target).splits


def test_configs_that_all_drop_the_same_tail_do_not_convict_the_one_that_has_none():
    def total(x, BLOCK):
        return x[: len(x) // BLOCK * BLOCK].sum()

    found = verify(kernel(fn=total, space=Space(BLOCK=[1, 4, 8, 16]), reference=None), budget="5m", provider=HERE)
    assert not found.ok
    assert found.splits
    assert {"BLOCK": 1} not in [each.config for each in found.failures]


def test_a_numbered_variant_is_not_taken_for_a_tile():
    target = kernel(fn=lambda x, WAY: x + (WAY == 1), space=Space(WAY=[1, 2, 3, 4]), reference=None)
    assert [each.config for each in verify(target, shape="N=7").failures] == [{"WAY": 1}]


def test_the_seed_decides_the_arguments_and_the_callers_random_state_stays():
    drawn = []

    def drawing(shape, dtype, device):
        drawn.append((random.random(), numpy.random.rand(), torch.rand(1).item()))
        return make_args(shape, dtype, device)

    def states():
        return random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = states()
    for seed in (0, 0, 1):
        verify(kernel(make_args=drawing), shape="N=8", seed=seed)
    assert states() == before
    assert [len(set(column)) for column in zip(*drawn, strict=True)] == [2, 2, 2]


def test_the_budget_ends_the_run_after_its_first_batch():
    found = verify(kernel(), budget="1ms")
    assert (found.verdict, found.stopped, found.shapes_checked) == ("inconclusive", "budget", 1)
    assert [attrs.evolve(found, shapes_checked=count).ok for count in (9, 10)] == [False, True]
    assert attrs.evolve(found, shapes_planned=1).ok


def test_every_config_of_a_space_of_several_batches_is_checked():
    target = kernel(fn=lambda x, AT: x * 2 + (AT == 17), space=Space(AT=range(40)))
    for each in (target, attrs.evolve(target, reference=None)):
        found = verify(each, shape="N=8")
        assert (found.configs_checked, [failure.config for failure in found.failures]) == (40, [{"AT": 17}])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shape": "M=1"}, "no size 'M'"),
        ({"dtype": "int8"}, "does not support"),
        ({"budget": "soon"}, "positive time"),
        ({"config": "TILE=4"}, "no tunable 'TILE'"),
        ({"config": "BLOCK=5"}, "no config .* has BLOCK=5"),
        ({"max_configs": 0}, "at least 1"),
    ],
)
def test_a_wrong_argument_is_a_usage_error(settings, message):
    with pytest.raises(UsageError, match=message):
        verify(kernel(dtypes=["fp32"]), **settings)
