"""Each thing that `Program.compiled` implies can be had without the others."""

import os

import pytest
import torch

import tunefork
from support.languages.toy_language import ToyProvider
from tunefork import Program, kit
from tunefork_kit.isolated import workspace

REFERENCES = pytest.mark.parametrize("reference", [None, lambda x, y: 2 * x], ids=["vote", "reference"])


@pytest.fixture
def tune(tmp_path):
    def run(sources, reference=None, linger_s=0, **traits):
        inner = kit.HardwareProvider(
            hardware="tunefork_providers.cpu.hardware:CpuHardware", workers=1, linger_s=linger_s
        )
        x, y = torch.rand(64), torch.zeros(64)
        provider = ToyProvider(inner, str(tmp_path), traits)
        space = {"source": sources}
        result = tunefork.tune(lambda x, y, source: 0, (x, y), space=space, reference=reference, provider=provider)
        assert not y.any()
        return result

    return run


def statuses(result):
    return [trial.status for trial in result.trials]


@pytest.mark.parametrize("compiled", [False, True])
def test_compiled_is_the_default_of_the_other_three(compiled):
    program = Program(fn=None, runtime="", compiled=compiled)
    assert {program.torch_free, program.writes_only_arguments, program.takes_turns} == {compiled}


@REFERENCES
def test_a_language_that_needs_torch_compiles_in_the_pool_on_meta_tensors(tune, reference):
    sources = ["y.copy_(2 * x)", "y.copy_(", "os.abort()", "y.copy_(3 * x)", "y.copy_(x + x)", "y.add_(x, alpha=2)"]
    result = tune(sources, reference, torch_free=False)
    assert statuses(result) == ["ok", "compile_error", "crash", "wrong", "ok", "ok"]
    metrics = result.best.metrics
    assert (metrics["on_meta"], metrics["rows"], metrics["torch"]) == (True, 64, True)
    assert len({metrics["compiler"], metrics["launcher"], os.getpid()}) == 3


@REFERENCES
def test_what_a_compiled_function_returns_is_checked(tune, reference):
    result = tune(["2 * x", "3 * x", "x + x"], reference, torch_free=False, writes_only_arguments=False)
    assert (statuses(result), result.checked) == (["ok", "wrong", "ok"], "reference" if reference else "vote")


def test_the_reference_of_a_function_that_returns_without_torch_gets_tensors(tune):
    result = tune(["x.shape[0]", "0"], lambda x, y: len(x + y), writes_only_arguments=False)
    assert (statuses(result), result.best.metrics["torch"]) == (["ok", "wrong"], False)


@pytest.mark.parametrize("writes_only_arguments", [False, True])
def test_only_a_worker_in_which_nothing_can_be_left_serves_the_next_run(tune, writes_only_arguments):
    traits = {"torch_free": False, "writes_only_arguments": writes_only_arguments}
    first, second = tune(["y.copy_(x)"], linger_s=600, **traits), tune(["y.add_(x)"], **traits)
    assert (first.best.metrics["launcher"] == second.best.metrics["launcher"]) == writes_only_arguments


@pytest.mark.parametrize("takes_turns", [False, True])
def test_the_device_lock_is_taken_only_if_the_program_asks(tune, monkeypatch, takes_turns):
    names, lock = [], workspace.DeviceLock
    monkeypatch.setattr(kit.Hardware, "identity", lambda device: "toy")
    monkeypatch.setattr(workspace, "DeviceLock", lambda name, wait_s: names.append(name) or lock(None, wait_s))
    tune(["0"], takes_turns=takes_turns)
    assert names == ["toy" if takes_turns else None]


def test_what_a_launch_needs_beside_its_binary_is_prepared_once_for_each_signature(tmp_path):
    x, y = torch.rand(64), torch.zeros(64)

    def launch(config):
        return tunefork.Launch(config, call=((x, y, 1) if "add" in config["source"] else (x, y), {}))

    inner = kit.HardwareProvider(hardware="tunefork_providers.cpu.hardware:CpuHardware", workers=1, linger_s=0)
    provider = ToyProvider(inner, str(tmp_path), {"torch_free": False, "launch": launch})
    space = {"source": ["y.copy_(2 * x)", "y.copy_(x + x)", "y.add_(x, alpha=2)", "y.add_(2 * x)"]}
    result = tunefork.tune(lambda x, y, source: 0, (x, y), space=space, provider=provider)
    assert (statuses(result), sorted((tmp_path / "anticipated").read_text().split())) == (["ok"] * 4, ["2", "3"])
