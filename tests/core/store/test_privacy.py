"""What a store and a pin file must not hold, and who may read them."""

import json
import os
import shutil
import stat
import sys
from pathlib import Path

import attrs
import numpy
import pytest
import torch

import tunefork
from support.command import tunefork as command
from support.scripted import Meter, tune
from tunefork import Heuristic, Interrupted, Trial
from tunefork._store.causes import storable_error
from tunefork._store.keys import Key, distance

TEXT = "a diagnosis for Ms Okonkwo"
NUMBER = 735193
SPACE = [{"x": 2}, {"x": 1}]
IN_PROCESS = "cpu:isolate=false"


def written(store):
    """All that is in the store and in a pin file made from it."""
    tunefork.write_pins(store / "pins", tunefork.stored(store=store))
    return "".join(path.read_text() for path in store.rglob("*") if path.is_file())


def measured(*args, **settings):
    tune(SPACE, args=args, provider=(meter := Meter()), **settings)
    return meter.measured


@pytest.mark.parametrize(
    "wrap",
    [
        str,
        str.encode,
        Path,
        numpy.str_,
        lambda t: (1, (t,)),
        lambda t: [t],
        lambda t: {t: t},
        lambda t: [torch.ones(1), t],
    ],
)
def test_text_is_stored_as_a_digest_that_tells_calls_apart(store, wrap):
    assert measured(wrap(TEXT)) == [2, 1]
    assert "Okonkwo" not in written(store)
    assert measured(wrap(TEXT)) == measured(wrap(TEXT), store=store / "pins") == []
    assert measured(wrap(TEXT + "?")) == [2, 1]


@pytest.mark.parametrize("wrap", [lambda array: array, lambda array: (1, (array,)), lambda array: [array, array]])
def test_the_value_of_a_0d_array_is_stored_as_a_digest(store, wrap):
    assert measured(wrap(numpy.array(NUMBER * 1001))) == [2, 1]
    assert str(NUMBER * 1001) not in written(store)
    assert measured(wrap(numpy.array(NUMBER * 1001))) == []


@pytest.mark.parametrize("wrap", [numpy.float64, numpy.int64, lambda number: (1, numpy.uint32(number))])
def test_a_numpy_scalar_is_stored_as_a_digest(store, wrap):
    assert measured(wrap(NUMBER * 1001)) == [2, 1]
    assert str(NUMBER * 1001) not in written(store)
    assert measured(wrap(NUMBER * 1001)) == []
    assert measured(wrap(NUMBER * 1001 + 1)) == [2, 1]


def test_a_numpy_size_keeps_its_id_and_its_distance():
    plain = Key("kernel", "source", "device", "toolchain", {"n": 1000})
    hidden = Key.from_json(plain.concealing({"n": numpy.int64(1000)}, (), None).to_json())
    assert (hidden.id, distance(hidden.call, plain.call), distance(hidden.call, {"n": 4096})) == (plain.id, 0, 2)
    assert plain.concealing({"n": numpy.int64(1000)}, ["n"], None) == plain


@pytest.mark.parametrize("mode", ["tune", "record"])
@pytest.mark.parametrize(
    "key", [None, ["kind"], lambda kind, prompt, extra: (kind, prompt)], ids=["default", "names", "function"]
)
def test_only_arguments_named_in_key_keep_their_text(store, mode, key):
    tuned = tunefork.autotune(SPACE, key=key, mode=mode, provider=Meter())(lambda kind, prompt, extra, x: None)
    tuned("summary", TEXT, extra={TEXT: [TEXT]})
    assert list(store.rglob("key.json"))
    assert ("Okonkwo" in written(store), "summary" in written(store)) == (False, key == ["kind"])


def test_choose_keeps_the_text_that_its_key_names(store):
    tunefork.choose({"one": lambda kind, prompt: 1}, key="kind", provider=IN_PROCESS)("summary", TEXT)
    assert [dict(record.key) for record in tunefork.stored()] == [{"kind": "summary"}]


def test_a_constexpr_keeps_its_text(store):
    import triton
    import triton.language as tl

    @triton.jit
    def kernel(label, ACTIVATION: tl.constexpr, x: tl.constexpr):
        pass

    measured(TEXT, "relu", fn=kernel, grid=(1,))
    assert ("Okonkwo" in written(store), '"ACTIVATION": "relu"' in written(store)) == (False, True)


@pytest.fixture
def in_clear(monkeypatch):
    """Runs a function with keys that spell out all their text, as format 1 allows."""

    def in_clear(action):
        with monkeypatch.context() as patch:
            patch.setattr(Key, "concealing", lambda self, *_: self)
            action()

    return in_clear


def test_a_record_with_clear_text_answers_and_loses_the_text_when_tuned_again(store, in_clear):
    in_clear(lambda: measured(TEXT))
    assert "Okonkwo" in written(store)
    assert measured(TEXT) == measured(TEXT, store=store / "pins") == []
    assert measured(TEXT, retune=True) == [2, 1]
    assert "Okonkwo" not in written(store)
    assert len(tunefork.stored(store=store / "pins")) == 1


@pytest.mark.parametrize("clear", [True, False])
def test_the_nearest_shape_must_have_the_same_text(in_clear, clear):
    def winner(n, prompt, mode):
        return tunefork.autotune(SPACE, mode=mode, provider=Meter())(lambda n, prompt, x: x)(n, prompt)

    in_clear(lambda: winner(64, TEXT, "tune")) if clear else winner(64, TEXT, "tune")
    assert (winner(128, TEXT, "frozen"), winner(128, "another", "frozen")) == (1, 2)


def test_a_merged_record_with_digests_answers(store, tmp_path):
    measured(TEXT)
    written(store)
    for source, merged in ((store, tmp_path / "a"), (store / "pins", tmp_path / "b")):
        tunefork.merge_store(source, store=merged)
        assert tunefork.stored(store=merged)[0].id == tunefork.stored()[0].id


def test_a_key_id_cannot_lead_out_of_the_store(store, tmp_path):
    measured(TEXT)
    written(store)
    data = json.loads((store / "pins").read_text())
    data["pins"][0]["winners"][0]["key_id"] = "../../../outside"
    (store / "pins").write_text(json.dumps(data))
    with pytest.raises(tunefork.UsageError, match="cannot read"):
        tunefork.merge_store(store / "pins", store=tmp_path / "merged")


def quoting(data, prompt, x):
    if x == 1:
        raise ValueError(f"cannot take {prompt.upper()}\n{data.tolist()}")
    if x == 2:
        print(prompt.upper(), data.tolist(), flush=True)
        os._exit(3)
    wrong = {3: data + 1, 4: data.tolist(), 5: int(data[0]) + 1}
    return {prompt.upper(): wrong.get(x, data)} if x < 7 else (prompt.upper(), data)


def leaks(text):
    return [secret for secret in ("OKONKWO", f" {NUMBER}", f"[{NUMBER}", f" {NUMBER + 1}") if secret in text]


@attrs.frozen
class Nosy(Heuristic):
    def suggest(self, problem):
        raise KeyError(problem.args[1].upper())


def test_errors_and_notes_are_stored_without_the_data_that_they_quote(store):
    result = tunefork.tune(
        quoting,
        (torch.tensor([NUMBER]), TEXT),
        space=[{"x": x} for x in range(1, 8)],
        default={"x": 3},
        reference=lambda data, prompt: {prompt.upper(): data},
        heuristics=[Nosy()],
        provider="cpu",
    )
    assert [bool(leaks(trial.error)) for trial in result.trials if trial.error] == [True] * 6
    assert len([note for note in result.notes if leaks(note)]) == 2
    assert leaks(written(store)) == []
    (record,) = tunefork.stored()
    errors = {trial.config["x"]: trial.error for trial in record.result.trials}
    assert (errors[1], errors[2]) == ("ValueError", "the worker exited with code 3")
    assert "the default config is unusable" in record.result.notes


def test_the_log_of_an_unfinished_search_has_no_data_either(store):
    class CtrlC(tunefork.Handler):
        def trial(self, trial):
            if trial.status == "wrong":
                raise KeyboardInterrupt

    def check(actual, expected):
        assert actual.equal(expected), f"got {actual.item()}"

    with pytest.raises(Interrupted):
        tunefork.tune(
            lambda data, x: data + x,
            (torch.tensor([NUMBER]),),
            space=[{"x": 0}, {"x": 1}],
            reference=lambda data: data + 0,
            check=check,
            provider=IN_PROCESS,
            handlers=[CtrlC()],
        )
    assert ("the return value fails the check" in written(store), leaks(written(store))) == (True, [])


@pytest.mark.parametrize(
    ("status", "error", "kept"),
    [
        ("wrong", "Y differs in 3 of 8 elements: at [0] it is 1.5, not 1", "Y differs in 3 of 8 elements"),
        ("wrong", "the return value is 'a: b', not {'c': 1}", "the return value differs"),
        ("wrong", "out is 7 at ['a'][0], not 8", "out differs"),
        (
            "unstable",
            "it varies from run to run, and once Y is 1, not 2",
            "it varies from run to run, and once Y differs",
        ),
        ("wrong", "Y has shape (3,), not (4,)", None),
        ("wrong", "Y is of type torch.int8, not torch.int32", None),
        ("launch_error", "a hook raised KeyError: 'name'", "a hook raised KeyError"),
        ("launch_error", "OutOfResources: out of resource: shared memory, Required: 300000", None),
        ("crash", "an illegal memory access\npid (0, 0, 0) 1.5", "an illegal memory access"),
        ("compile_error", "CompilationError: at 3:4:\n    tl.arange(0, 3)", None),
    ],
)
def test_an_error_keeps_what_went_wrong(status, error, kept):
    assert storable_error(Trial({}, status, error=error), has_arguments=True) == (kept or error)
    assert storable_error(Trial({}, status, error=kept or error), has_arguments=True) == (kept or error)


@pytest.mark.parametrize("cause", ["the worker exited with code 1", "an illegal address (CUDA_ERROR_ILLEGAL_ADDRESS)"])
def test_what_a_closure_printed_before_it_crashed_is_left_out(cause):
    assert storable_error(Trial({}, "crash", error=f"{cause}\n{NUMBER}"), has_arguments=False) == cause


def test_a_tunable_that_is_a_tensor_is_not_spelt_out(store):
    result = tune([{"table": torch.tensor([NUMBER])}])
    assert (bool(leaks(result.snippet)), leaks(written(store))) == (True, [])


PROGRAM = """
import sys
import tunefork

@tunefork.autotune([{{"x": 1}}, {{"x": 2}}], key={key}, provider="cpu:isolate=false")
def score(kind, options, prompt, x):
    return {{"two words": len(prompt)}}[kind] * options["scale"]

if __name__ == "__main__":
    score("two words", dict(scale=2), sys.argv[1])
"""


@pytest.mark.parametrize("key", [[], None])
def test_prepare_finds_text_in_the_program_and_makes_up_only_what_the_key_ignores(store, tmp_path, key):
    (program := tmp_path / "program.py").write_text(PROGRAM.format(key=key))
    command("run", "--mode", "record", "--", sys.executable, program, TEXT, check=True)
    assert [text for text in ("Okonkwo", "two words", "scale") if text in written(store)] == []
    done = command("prepare", program)
    if key is None:
        assert (done.returncode, "name the argument in key=" in done.stderr) == (1, True)
    else:
        assert (done.returncode, "argument prompt was not recorded" in done.stderr) == (0, True)
        assert len(tunefork.stored()) == 1


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def default_store(tmp_path, monkeypatch):
    monkeypatch.delenv("TUNEFORK_STORE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    umask = os.umask(0o022)
    yield tmp_path / "cache" / "tunefork"
    os.umask(umask)


@pytest.mark.parametrize("write", [measured, lambda: tunefork.import_configs([({}, {"x": 1})], origin="notes")])
def test_the_default_store_is_made_for_its_owner_alone(default_store, write):
    write()
    assert mode_of(default_store) == 0o700


def test_a_default_store_that_is_open_is_closed_and_a_named_one_is_not(default_store, tmp_path):
    measured(store=tmp_path / "team")
    shutil.copytree(tmp_path / "team", default_store)
    assert measured() == measured(store=tmp_path / "team") == []
    assert (mode_of(default_store), mode_of(tmp_path / "team")) == (0o700, 0o755)


def test_a_noted_call_is_private_in_any_store(default_store, tmp_path):
    tunefork.autotune(SPACE, mode="record", store=tmp_path / "team")(lambda data, x: None)(torch.arange(4))
    tunefork.merge_store(tmp_path / "team", store=tmp_path / "merged")
    assert [mode_of(path) for path in tmp_path.rglob("call.json")] == [0o600, 0o600]


@pytest.mark.parametrize("damaged", [False, True])
def test_a_record_that_is_written_again_keeps_its_mode(store, damaged):
    measured()
    (record,) = store.rglob("*-*.json")
    record.chmod(0o640)
    if damaged:
        record.write_text("{")
    assert (measured(retune=True), mode_of(record)) == ([2, 1], 0o640)
