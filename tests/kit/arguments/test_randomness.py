"""What tuning draws is not taken from the program's random numbers."""

import importlib.util
import random
import sys
import threading
from random import uniform

import numpy as np
import pytest
import torch
from numpy.random import permutation
from torch import manual_seed

import tunefork
import tunefork.kit

DRAWS = {
    "random": lambda: random.random(),
    "numpy": lambda: np.random.rand(),
    "torch": lambda: torch.rand(()).item(),
    "dropout": lambda: torch.nn.functional.dropout(torch.arange(64.0)).sum().item(),
}


def seed():
    for each in (random.seed, np.random.seed, torch.manual_seed):
        each(7)


def states():
    return (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
        torch.get_rng_state().tolist(),
    )


def noisy(x, library, step):
    return x + DRAWS[library]()


@pytest.mark.parametrize("isolate", [True, False], ids=["worker", "caller"])
@pytest.mark.parametrize("library", DRAWS)
def test_a_thread_that_draws_during_tuning_gets_its_own_sequence(library, isolate):
    draw, drawn = DRAWS[library], []

    def reference(x, library):
        return x + DRAWS[library]()

    def check(actual, expected):
        (other := threading.Thread(target=lambda: drawn.append(draw()))).start()
        other.join()
        return actual == expected

    seed()
    (idle := threading.Thread(target=(done := threading.Event()).wait)).start()
    try:
        drawn.append(draw())
        result = tunefork.tune(
            noisy,
            (torch.zeros(4), library),
            space={"step": [1, 2]},
            reference=reference,
            check=check,
            provider=f"cpu:isolate={isolate}",
        )
        drawn.append(draw())
    finally:
        done.set()
        idle.join()
    seed()
    assert len(drawn) > 2
    assert drawn == [draw() for _ in drawn]
    assert [trial.status for trial in result.trials] == ["ok", "ok"]


@pytest.mark.parametrize("library", DRAWS)
def test_a_tuned_call_draws_what_a_plain_one_does(library):
    fn = tunefork.autotune(tunefork.Space(step=[1, 2]), reference=lambda x, library: noisy(x, library, 1))(noisy)
    seed()
    tuned = fn(torch.zeros(1), library).item(), DRAWS[library]()
    seed()
    assert tuned == (noisy(torch.zeros(1), library, 1).item(), DRAWS[library]())


@pytest.mark.parametrize(
    "step", [lambda: uniform(0, 1), lambda: permutation(9), lambda: manual_seed(1), torch.seed], ids=range(4)
)
def test_functions_that_were_imported_by_name_leave_the_state_alone_beside_another_thread(step):
    (idle := threading.Thread(target=(done := threading.Event()).wait)).start()
    before = states()
    try:
        with tunefork.kit.Randomness().apart():
            step()
    finally:
        done.set()
        idle.join()
    assert states() == before


def test_so_do_those_of_a_module_that_was_loaded_lazily_in_between(tmp_path, monkeypatch):
    (path := tmp_path / "noise.py").write_text("from numpy.random import normal")
    spec = importlib.util.spec_from_file_location("noise", path)
    spec.loader = importlib.util.LazyLoader(spec.loader)
    monkeypatch.setitem(sys.modules, "noise", noise := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(noise)
    for step in (lambda: None, lambda: None):
        test_functions_that_were_imported_by_name_leave_the_state_alone_beside_another_thread(step)
    assert noise.normal
    test_functions_that_were_imported_by_name_leave_the_state_alone_beside_another_thread(lambda: noise.normal())


def test_dropout_beside_another_thread_never_touches_the_default_generator(monkeypatch):
    torch.manual_seed(0)
    wanted = torch.native_dropout(torch.arange(64.0), 0.25, True)
    (idle := threading.Thread(target=(done := threading.Event()).wait)).start()
    monkeypatch.setattr(torch, "default_generator", None)
    try:
        with tunefork.kit.Randomness().apart():
            found = torch.native_dropout(torch.arange(64.0), 0.25, True)
    finally:
        done.set()
        idle.join()
    torch.testing.assert_close(found, wanted)
