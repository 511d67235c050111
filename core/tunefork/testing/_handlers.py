"""The contract for handlers, which follow a run and receive its result."""

from __future__ import annotations

import contextlib
import copy
import io
from typing import Any

import attrs
import pytest

from .._model.contracts import Handler
from .._model.device import Device
from .._model.result import BaselineRun, Result, Trial
from ._common import Contract
from ._scripted import SCRIPTED_DEVICE

_NASTY = "\x1b[2J</script>=1+1\n'\"\udc80"
_TRIALS = (
    Trial({"x": 1}, "ok", 20.0, samples_us=(19.0, 20.0, 21.0), timer="scripted", device="scripted:0", final_rank=2),
    Trial({"x": 2}, "ok", 10.0, samples_us=(10.0,), compile_s=0.5, metrics={"regs": 40}, final_rank=1),
    Trial({"x": 3}, "duplicate", 10.0, error="the same binary as x=2"),
    Trial({"x": 4, "y": None}, "crash", error="an illegal access\nand its last words"),
    Trial({"x": 5}, "rejected", error="too large"),
)
_DONE = Result(name="kernel", device=SCRIPTED_DEVICE, shape={"M": 8}, space_size=5, trials=_TRIALS, elapsed_s=1.0)
_RESULTS = {
    "a winner": attrs.evolve(_DONE, checked="vote", baseline_runs=(BaselineRun("scripted:0", 20.0),), flops=1e6),
    "an objective": attrs.evolve(_DONE, objective="regs"),
    "no usable config": attrs.evolve(_DONE, trials=_TRIALS[3:]),
    "no trial": attrs.evolve(_DONE, trials=(), stopped="interrupted", elapsed_s=0.0),
    "a bare device": attrs.evolve(_DONE, device=Device("other"), shape={}, trials=(Trial({}, "ok", 1.0),)),
    "odd text": attrs.evolve(
        _DONE,
        name=_NASTY,
        notes=(_NASTY,),
        trials=(Trial({_NASTY: _NASTY}, "ok", 1.0), Trial({"x": (1, 2)}, "wrong", error=_NASTY)),
    ),
}


class _Terminal(io.StringIO):
    """A text buffer that claims to be a terminal."""

    def isatty(self) -> bool:
        return True


class HandlerContract(Contract):
    """The tests that every handler must pass.

    Give it a fixture `handler`: a spelling or an instance. It runs in an empty folder.
    """

    _kind = Handler

    @pytest.fixture
    def make(self, handler: str | Handler) -> Any:
        return self._maker(handler)

    @pytest.fixture(autouse=True)
    def _in_an_empty_folder(self, tmp_path: Any, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.chdir(tmp_path)

    def _hand(self, handler: Handler, result: Result) -> None:
        handler.start(attrs.evolve(result, trials=()))
        for trial in result.trials:
            handler.trial(Trial(trial.config, "ok", 5.0))  # It is revised at once.
            handler.trial(trial)
        handler.finish(result)

    @pytest.mark.parametrize("name", _RESULTS)
    def test_it_takes_any_result_and_leaves_it_as_it_was(self, make: Any, name: str) -> None:
        result = copy.deepcopy(_RESULTS[name])
        self._hand(make(), result)
        assert result == _RESULTS[name]

    def test_one_instance_serves_all_the_runs_of_a_sweep(self, make: Any) -> None:
        handler, results = make(), copy.deepcopy(list(_RESULTS.values()))
        for result in results:
            self._hand(handler, result)
        assert results == list(_RESULTS.values())

    def test_a_kernels_text_cannot_drive_the_terminal(self, make: Any, capfd: pytest.CaptureFixture[str]) -> None:
        with contextlib.redirect_stdout(_Terminal()) as terminal:
            self._hand(make(), _RESULTS["odd text"])
        shown = terminal.getvalue() + "".join(capfd.readouterr())
        assert "\x1b[2J" not in shown, "pass such text through tunefork.kit.printable"
