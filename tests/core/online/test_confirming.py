"""A config runs only where it is known to be right: at other sizes, in every mode, and from old records."""

import gc
import json
import os
import subprocess
import sys
import textwrap
import types
import weakref

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction

import tunefork
from support.command import tunefork as command
from support.problems import Checking
from tunefork import Space, TuneforkError, TuningError, UsageError, kit


def summer(provider, widths=(64, 8, 4), **settings):
    """Sums by tiles and drops what is left over. The wider the tile, the faster it is said to be."""

    @tunefork.autotune([{"width": width} for width in widths], key=[], provider=provider, **settings)
    def total(x, width):
        return x[: len(x) // width * width].sum()

    return total


def data(length):
    return torch.arange(1.0, length + 1)


def is_right(fn, length):
    return fn(data(length)) == data(length).sum()


@pytest.fixture
def provider():
    Checking.runs.clear()
    return Checking()


@pytest.mark.parametrize("mode", ["tune", "frozen", "record"])
def test_with_a_reference_each_size_under_one_key_gets_a_config_that_is_right_for_it(provider, mode):
    total = summer(provider, reference=torch.sum, mode=mode)
    assert [is_right(total, length) for length in (128, 72, 12, 128, 72)] == [True] * 5
    assert total.best_config["width"] == 8
    Checking.runs.clear()
    assert is_right(total, 12)
    assert Checking.runs == []
    with pytest.raises(TuningError, match="3 wrong"):
        total(data(3))


def test_frozen_checks_a_stored_winner_at_a_new_size_and_writes_nothing(provider, tmp_path):
    store = tmp_path / "winners"
    summer(provider, reference=torch.sum, store=store)(data(128))
    before = {path: path.read_bytes() for path in store.rglob("*.json")}
    Checking.runs.clear()
    frozen = summer(provider, reference=torch.sum, store=store, mode="frozen")
    assert is_right(frozen, 128)
    assert Checking.runs == []
    assert is_right(frozen, 256)
    assert is_right(frozen, 72)
    assert set(Checking.runs) == {"check"}
    assert {path: path.read_bytes() for path in store.rglob("*.json")} == before


def test_with_no_reference_a_stored_winner_is_confirmed_once_at_sizes_unlike_its_own(provider):
    def restart(length):
        Checking.runs.clear()
        assert is_right(summer(provider), length)
        return list(Checking.runs)

    assert restart(640) == ["tune"]
    assert restart(640) == restart(896) == []
    assert (restart(128), restart(128)) == (["check"], [])
    assert restart(72) == ["check", "tune"]
    assert restart(72) == []


def test_another_size_in_a_bucket_is_confirmed_too(provider):
    @tunefork.autotune(Space(width=[64, 8, 4]), bucket="pow2", provider=provider, store=False)
    def total(x, width):
        return x[: len(x) // width * width].sum()

    assert is_right(total, 128)
    assert is_right(total, 72)


def test_a_record_of_the_first_release_is_confirmed_and_replaced_if_it_is_wrong(provider, tmp_path):
    def restart_on_an_old_record(length):
        for path in (tmp_path / "winners").rglob("*-*.json"):
            content = json.loads(path.read_text())
            path.write_text(json.dumps({k: v for k, v in content.items() if k not in ("depends", "confirmed")}))
        Checking.runs.clear()
        assert is_right(summer(provider, store=tmp_path / "winners"), length)
        return list(Checking.runs)

    assert [restart_on_an_old_record(length) for length in (128, 128, 72)] == [["tune"], ["check"], ["check", "tune"]]


def test_during_capture_an_unchecked_size_is_an_error_that_says_what_to_do(provider, monkeypatch):
    total = summer(provider, reference=torch.sum)
    total(data(128))
    monkeypatch.setattr(Checking, "capturing", lambda self, device: True)
    assert is_right(total, 128)
    assert is_right(summer(provider, reference=torch.sum), 128)
    with pytest.raises(UsageError, match="during graph capture: first call it once outside, with the same sizes"):
        total(data(72))


def test_a_new_size_under_a_known_key_is_not_zeroed_again(provider):
    def add(x, total, width=None):
        total += x.sum()

    tuned = tunefork.autotune(Space(width=[1, 2]), key=[], reset_to_zero=["total"], reference=add, provider=provider)(
        add
    )
    total = torch.full((1,), 99.0)
    tuned(data(2), total)
    tuned(data(3), total)
    assert total == 9


@pytest.mark.parametrize("mode", ["tune", "frozen"])
def test_with_bits_every_size_gets_the_defaults_numbers(provider, mode, monkeypatch):
    def total(x, width):
        return sum(part.sum(0) for part in x.split(width))

    def tuned(**settings):
        return tunefork.autotune(Space(width=[8, 64]), key=[], check="bits", provider=provider, **settings)(total)

    short, long = torch.randn(8, 256), torch.randn(200, 256)
    first = tuned()
    first(short)
    assert first.best_config["width"] == 64
    later = tuned(mode=mode)
    assert [torch.equal(later(x), total(x, 8)) for x in (short, long)] == [True, True]
    monkeypatch.setattr(Checking, "capturing", lambda self, device: True)
    assert torch.equal(later(long[:99]), total(long[:99], 8))


def test_what_a_function_imports_in_its_body_is_part_of_what_is_stored(tmp_path):
    """Neither the folder's name nor the package's makes it a library."""
    tmp_path /= "ml-packages"
    (tmp_path / "tunefork_tools").mkdir(parents=True)
    (tmp_path / "tunefork_tools/__init__.py").touch()
    (tmp_path / "tunefork_tools/scaling.py").write_text("from .constants import FACTOR\n")
    program = """
        import tunefork

        def scale(x, way):
            from tunefork_tools import scaling
            return x * scaling.FACTOR

        print(tunefork.tune(scale, (2,), space={"way": [1, 2]}, provider="cpu:isolate=false", store="store").reused)
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(program))

    def reused(constants):
        (tmp_path / "tunefork_tools/constants.py").write_text(constants)
        return int(subprocess.check_output([sys.executable, "-B", "program.py"], cwd=tmp_path))

    assert [reused(text) for text in ("FACTOR = 2", "FACTOR = 2  # A remark.", "FACTOR = 30")] == [0, 2, 0]


def in_processes(folder, program, seeds):
    (folder / "program.py").write_text(textwrap.dedent(program))
    command = [sys.executable, "-B", "program.py"]
    return [int(subprocess.check_output(command, cwd=folder, env={**os.environ, "PYTHONHASHSEED": s})) for s in seeds]


IMPORTS_FOUR = """
    import tunefork

    tunefork._store.imports._MAX_MODULES = 2

    def scale(x, way):
        import first, second, third, fourth
        return x

    print(tunefork.tune(scale, (2,), space={"way": [1, 2]}, provider="cpu:isolate=false", store="store").reused)
"""


def test_a_function_that_imports_more_modules_than_are_read_is_found_again(tmp_path):
    for name in ("first", "second", "third", "fourth"):
        (tmp_path / f"{name}.py").touch()
    assert in_processes(tmp_path, IMPORTS_FOUR, "1234") == [0, 2, 2, 2]


def test_a_library_that_was_installed_into_a_folder_counts_by_its_releases(tmp_path):
    (tmp_path / "third").mkdir()
    for name in ("first", "second", "fourth"):
        (tmp_path / f"{name}.py").touch()

    def reused(version, source):
        """As pip does, it leaves the records of earlier versions."""
        (about := tmp_path / f"third-{version}.dist-info").mkdir(exist_ok=True)
        (about / "RECORD").write_text(f"third/__init__.py,sha256={version},5\n")
        (tmp_path / "third/__init__.py").write_text(source)
        return in_processes(tmp_path, IMPORTS_FOUR, "1")

    assert [reused(2, "A = 1"), reused(2, "A = 2"), reused(3, "A = 2"), reused(1, "A = 2")] == [[0], [2], [0], [0]]


class Interrupting(Checking):
    """Its search breaks down before the checks on other data."""

    def open(self, problem, feed):
        bench = super().open(problem, feed)
        if problem.purpose == "tune":
            bench.end_search = lambda: 1 / 0
        return bench


def first_twice(x, width):
    return x[0] + x[0 if width == 64 else 1]


def test_a_search_that_ends_before_its_last_checks_claims_none_and_a_reference_still_holds():
    settings = {"reference": lambda x: x[0] + x[1], "provider": Interrupting()}
    configs = [{"width": 8}, {"width": 64}]
    result = tunefork.tune(first_twice, (torch.ones(2),), space=configs, **settings)
    assert (result.stopped, result.checked) == ("error", None)
    tuned = tunefork.autotune(configs, key=[], **settings)(first_twice)
    assert (tuned(torch.ones(2)), tuned(data(2))) == (2, 3)


def test_so_does_a_vote():
    tuned = tunefork.autotune([{"width": width} for width in (8, 4, 64)], key=[], provider=Interrupting())(first_twice)
    assert (tuned(torch.ones(2)), tuned(data(2))) == (2, 3)
    assert [result.best.config for result in tuned.results.values()] == [tuned.best_config]


def test_and_choose_goes_on_with_the_implementation_that_is_right():
    class Breaking(tunefork.kit.WrappedProvider):
        def open(self, problem, feed):
            bench = tunefork.kit.WrappedBench(super().open(problem, feed))
            bench.sample = lambda config, count: [len(config["implementation"])] * count
            if problem.purpose == "tune":
                bench.end_search = lambda: 1 / 0
            return bench

    ways = {"right": lambda x: x[0] + x[1], "bad": lambda x: 2 * x[0]}
    chosen = tunefork.choose(ways, reference=ways["right"], provider=Breaking("cpu:isolate=false"))
    assert (chosen(torch.ones(2)), chosen(data(2))) == (2, 3)


@pytest.mark.parametrize(("widths", "tuned_at", "fails_at"), [((4, 8, 64), 128, 72), ((64, 8, 4), 72, 88)])
def test_after_a_failed_search_the_first_config_runs_unless_it_has_been_wrong(widths, tuned_at, fails_at):
    class Refusing(Checking):
        def open(self, problem, feed):
            if len(problem.args[0]) == fails_at:
                raise TuneforkError("no memory")
            return super().open(problem, feed)

    @tunefork.autotune([{"width": width} for width in widths], provider=Refusing())
    def total(x, width):
        return x[: len(x) // width * width].sum()

    assert [is_right(total, length) for length in (tuned_at, fails_at)] == [True, True]


@pytest.mark.parametrize("space", [[{"width": width} for width in (64, 8, 4)], Space(width=[4, 8, 64])])
@pytest.mark.parametrize("store", [True, False])
def test_nor_does_one_run_that_has_just_failed_its_check_on_this_call(space, store):
    class Refusing(Checking):
        def open(self, problem, feed):
            if problem.purpose == "tune" and len(problem.args[0]) == 72:
                raise TuneforkError("no memory")
            return super().open(problem, feed)

    @tunefork.autotune(space, bucket="pow2", store=store, provider=Refusing())
    def total(x, width):
        return x[: len(x) // width * width].sum()

    assert [is_right(total, length) for length in (128, 72)] == [True, True]


def test_with_no_store_a_transformed_call_gets_the_newest_winner_of_its_bucket(provider):
    @tunefork.autotune([{"width": width} for width in (4, 8, 64)], bucket="pow2", store=False, provider=provider)
    def total(x, width):
        return x[: x.shape[0] // width * width].sum()

    assert [is_right(total, length) for length in (128, 72)] == [True, True]
    assert torch.vmap(total)(data(88)[None])[0] == data(88).sum()


def test_a_config_that_fails_after_its_search_was_broken_off_is_reported_as_wrong():
    def make(**settings):
        @tunefork.autotune([{"width": each} for each in (64, 8, 4)], key=[], provider=Interrupting(), **settings)
        def pair(x, width):
            return x[0] * 2 if width == 64 else x[0] + x[1]

        return pair

    (pair := make())(torch.ones(2))
    (result,) = pair.results.values()
    assert [trial.status for trial in result.trials] == ["wrong", "ok", "ok"]
    with pytest.raises(TuneforkError, match="1 of 3 configs of pair are faulty"):
        make(fail_on="wrong")(torch.ones(2))


def test_if_it_cannot_be_checked_again_the_first_config_runs_and_not_the_fastest():
    class Failing(Interrupting):
        def open(self, problem, feed):
            if problem.purpose != "tune":
                raise TuneforkError("no memory")
            return super().open(problem, feed)

    tuned = tunefork.autotune([{"width": width} for width in (8, 4, 64)], key=[], provider=Failing())(first_twice)
    assert (tuned(torch.ones(2)), tuned(data(2))) == (2, 3)


def test_nor_is_a_kernel_then_tuned_in_place_on_time_alone(caplog):
    class Failing(kit.WrappedProvider):
        def open(self, problem, feed):
            if problem.purpose != "tune":
                raise TuneforkError("no memory")
            bench = kit.WrappedBench(super().open(problem, feed))
            if problem.timer is None:
                bench.end_search = lambda: 1 / 0
            return bench

    def twice(X, Out, width: tl.constexpr):
        for _ in range(1 if width == 64 else 200):
            tl.store(Out, tl.load(X) + tl.load(X + (width != 64)))

    configs = [triton.Config({"width": width}) for width in (8, 4, 64)]
    kernel = tunefork.autotune(configs, [], provider=Failing("cpu:isolate=false"))(InterpretedFunction(twice))
    for x in (torch.ones(2), data(2)):
        kernel[(1,)](x, out := torch.zeros(1))
        assert out == x.sum()
    assert "is launched with its first config" in caplog.text


def test_such_a_winner_is_still_confirmed_at_other_sizes_in_its_bucket():
    @tunefork.autotune(Space(width=[64, 8, 4]), bucket="pow2", provider=Interrupting())
    def total(x, width):
        return x[: len(x) // width * width].sum()

    assert [is_right(total, length) for length in (128, 72)] == [True, True]


def test_fail_on_wrong_raises_for_a_faulty_config_also_from_the_store(provider):
    assert is_right(summer(provider, fail_on="wrong"), 128)
    for _ in range(2):
        with pytest.raises(TuneforkError, match="1 of 3 configs of total are faulty: width=64: wrong"):
            summer(provider, fail_on="wrong")(data(72))
    with pytest.raises(UsageError, match="fail_on can only be wrong"):
        summer(provider, fail_on="slow")


@pytest.mark.parametrize(("length", "status"), [(128, 0), (72, 1)])
def test_run_with_fail_on_wrong_fails_even_if_the_program_catches_the_error(tmp_path, length, status):
    program = f"""
        import contextlib, tunefork

        @tunefork.autotune(tunefork.Space(width=[64, 8, 4]))
        def count(n, width):
            return n // width * width

        with contextlib.suppress(Exception):
            count({length})
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    done = command("run", "--fail-on", "wrong", "--", "program.py", cwd=tmp_path)
    assert (done.returncode, "configs of count are faulty" in done.stderr) == (status, bool(status))


def test_a_call_is_let_go_without_the_cycle_collector():
    total, x = summer("cpu", reference=torch.sum), data(128)
    gone = weakref.ref(x)
    gc.disable()
    try:
        total(x)
        del x
        assert gone() is None
    finally:
        gc.enable()


def test_a_transposed_input_is_checked_apart(provider):
    @tunefork.autotune(Space(width=[2, 1]), key=[], reference=lambda x: x[0], provider=provider)
    def first_row(x, width):
        return x.as_strided([4], [1]) if width == 2 else x[0]

    square = torch.randn(4, 4)
    assert [torch.equal(first_row(x), x[0]) for x in (square, square.T)] == [True, True]


def test_a_config_that_is_checked_alone_does_not_excuse_its_own_error():
    space = [{"width": width} for width in (64, 8, 4)]

    @tunefork.autotune(space, key=[], reference=lambda x: x.double().sum(0), mode="frozen")
    def total(x, width):
        return x[: len(x) // width * width].float().sum(0)

    inputs = [(1 + torch.rand(length, 4)).bfloat16() for length in (1024, 1032)]
    assert [torch.allclose(total(x), x.float().sum(0)) for x in inputs] == [True, True]


@pytest.mark.parametrize("reference", [None, lambda x: x * 2], ids=["vote", "reference"])
def test_an_empty_batch_settles_nothing_and_is_searched_once(provider, reference):
    @tunefork.autotune(Space(width=[64, 8, 4]), key=[], reference=reference, provider=provider)
    def double(x, width):
        return x * (3 if width == 64 else 2)

    assert [len(double(data(0))) for _ in range(3)] == [0] * 3
    assert (Checking.runs.count("tune"), double.results) == (1, {})
    assert double(data(2)).tolist() == [2, 4]


def test_an_objects_integers_are_sizes(provider):
    def first_sum(batch, width=1):
        return batch.x[: batch.length // width * width].sum()

    tuned = tunefork.autotune(Space(width=[64, 4]), key=[], reference=first_sum, provider=provider)(first_sum)
    assert [tuned(types.SimpleNamespace(x=torch.ones(128), length=length)) for length in (128, 72)] == [128, 72]


def test_fail_on_wrong_tries_each_size_under_a_key(provider):
    total = summer(provider, fail_on="wrong")
    assert is_right(total, 128)
    with pytest.raises(TuneforkError, match="configs of total are faulty"):
        total(data(72))
