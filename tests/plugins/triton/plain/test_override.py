"""`tunefork.override`, in code and in pyproject.toml, and the commands around plain launches."""

import importlib
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tunefork
from support.command import tunefork as command
from tunefork import Space, UsageError
from tunefork._online.plain.formulas import GridFormulas

LIBRARY = """
import torch, triton, triton.language as tl

@triton.jit
def scale(X, Y, n, BLOCK: tl.constexpr, factor):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, factor * tl.load(X + at, at < n), at < n)

@triton.jit
def locked(Lock, Y):
    tl.store(Y, tl.atomic_xchg(Lock, 1))

@triton.autotune([triton.Config({"BLOCK": 16})], ["n"])
@triton.jit
def tuned(X, Y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, (3 if BLOCK < 64 else 4) * tl.load(X + at, at < n), at < n)

alias = scale

def triple(x):
    y = torch.empty_like(x)
    scale[(triton.cdiv(len(x), 64),)](x, y, len(x), 64, 3.0)
    assert y.equal(3 * x)

def triple_tuned(x):
    tuned[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y := torch.empty_like(x), len(x))
    assert y.equal(3 * x)

if __name__ == "__main__":
    import library
    library.triple(torch.randn(256))
    library.locked[(1,)](torch.zeros(1, dtype=torch.int32), torch.zeros(1, dtype=torch.int32))
"""
SPACE = Space(BLOCK=[16, 32, 128])


def follows(meta):
    return (-(-meta["n"] // meta["BLOCK"]),)


@pytest.fixture
def load(tmp_path, monkeypatch):
    (tmp_path / "library.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda: importlib.import_module("library")
    sys.modules.pop("library", None)


@pytest.mark.parametrize(("target", "is_early"), [("library:scale", True), ("library:alias", False)])
def test_it_replaces_what_the_call_passes_before_or_after_the_import(device, timed, launched, load, target, is_early):
    provider, x = timed(cost=lambda BLOCK: BLOCK), torch.randn(256, device=device)
    if not is_early:
        load().triple(x)
    tunefork.override(target, SPACE, key=["n"], grid=follows)
    launches = launched(load().scale)
    for size in (256, 256, 250):
        load().triple(x[:size])
    assert (launches, provider.count()) == ([{"BLOCK": 16, "factor": 3.0}] * 3, 2)
    assert {record.result.baseline.config["BLOCK"] for record in tunefork.stored()} == {64}


def test_with_a_finished_grid_a_config_that_leaves_work_undone_loses(device, timed, launched, load):
    timed(cost=lambda BLOCK: BLOCK)
    tunefork.override("library:scale", SPACE)
    launches = launched(load().scale)
    load().triple(torch.randn(256, device=device))
    assert launches == [{}]
    assert [trial.status for trial in tunefork.stored()[0].result.trials] == ["ok", "wrong", "wrong", "ok"]


@pytest.mark.parametrize("is_installed", [False, True])  # With that, it has two configs.
def test_an_autotuners_own_config_is_the_reference_and_the_guess(device, timed, load, monkeypatch, is_installed):
    timed(cost=lambda BLOCK, **_: 1000 / BLOCK)
    library, x = load(), torch.randn(256, device=device)
    if is_installed:
        tunefork.install(summary=False)
        library.tuned.configs.append(library.triton.Config({"BLOCK": 8}))
    library.triple_tuned(x)
    tunefork.override("library:tuned", Space(BLOCK=[128, 256, 32]))
    library.triple_tuned(x)
    assert library.tuned.best_config.kwargs == {"BLOCK": 32}
    for mode in ("frozen", "off"):
        monkeypatch.setenv("TUNEFORK_MODE", mode)
        library.tuned.do_bench = lambda call, quantiles: [1.0] * 3  # Triton has no timer for its interpreter.
        library.triple_tuned(x.double() if mode == "frozen" else x.half())
        assert library.tuned.best_config.kwargs == {"BLOCK": 16}


def test_its_space_sees_the_call_whatever_the_key(device, timed, launched, load):
    space = Space(BLOCK=[16, 32]).where(lambda BLOCK, n: n <= 8 * BLOCK)
    timed(cost=lambda BLOCK: BLOCK)
    tunefork.override("library:scale", space, key=[], grid=follows)
    launches = launched(load().scale)
    for size in (128, 129, 128):
        load().triple(torch.randn(size, device=device))
    assert [launch["BLOCK"] for launch in launches] == [16, 32, 16]


def test_where_its_space_is_empty_the_launch_runs_as_written(device, load, caplog):
    tunefork.override("library:scale", Space(BLOCK=[16, 32]).where(lambda BLOCK, n: n % BLOCK == 0), grid=follows)
    load().triple(torch.randn(250, device=device))
    assert "runs as written at some sizes, as there the space is empty" in caplog.text


def test_an_autotuners_key_holds_what_the_overrides_space_takes(device, timed, load):
    timed(cost=lambda BLOCK, **_: 9 if BLOCK == 16 else 1)
    tunefork.override("library:tuned", lambda n: Space(BLOCK=32 if n > 16 else 8), key=[])
    for size, block in ((16, 8), (17, 32), (16, 8)):
        load().triple_tuned(torch.randn(size, device=device))
        assert load().tuned.best_config.kwargs == {"BLOCK": block}


def test_a_subclass_keeps_its_own_run(device, timed, load):
    timed(cost=lambda BLOCK, **_: 1000 / BLOCK)
    library, calls = load(), []

    class Counting(type(library.tuned)):
        def run(self, *args, **kwargs):
            calls.append(super().run(*args, **kwargs))

    library.tuned.__class__ = Counting
    tunefork.override("library:tuned", SPACE)
    with pytest.raises(UsageError, match=r"call tunefork\.install"):
        library.triple_tuned(x := torch.randn(256, device=device))
    tunefork.install(summary=False)
    library.triple_tuned(x)
    assert (len(calls), library.tuned.best_config.kwargs) == (1, {"BLOCK": 32})


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (("library.scale", SPACE), {}, "takes the name of a kernel"),
        (("library:scales", SPACE), {}, "library has no kernel called scales"),
        (("library:triple", SPACE), {}, "library has no kernel called triple"),
        (("library:scale", SPACE), {"grid": (4,)}, "grid must be a function"),
        (("library:scale", SPACE), {"reference": print}, "no setting 'reference'"),
        (("library:scale", Space(BLOCKS=[16])), {}, "names 'BLOCKS', but its parameters are X, Y, n"),
        (("library:scale", SPACE, ["m"]), {}, "names 'm'"),
        (("library:scale", Space(X=[1])), {}, "cannot replace X"),
        (("library:scale", lambda X: SPACE), {}, "X is a tensor"),
        (("library:scale", lambda m: SPACE), {}, "names 'm'"),
        (("library:tuned", Space(num_warps=[1, 2])), {}, "must set BLOCK too"),
    ],
)
def test_an_override_that_does_not_fit_is_refused(load, monkeypatch, arguments, settings, message):
    monkeypatch.setenv("TRITON_INTERPRET", "1")

    def use(library):
        tunefork.override(*arguments, **settings)
        library.triple(torch.ones(8))
        library.triple_tuned(torch.ones(8))

    with pytest.raises(UsageError, match=message):
        use(load())


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('space = {BLOCK = [16]}\ngrid = ["__import__(1, 2)"]', "a formula is made of"),
        ("space = {BLOCK = [16]}\nprovider = 'ray'", "has no setting 'provider'"),
        ("key = ['n']", "takes a Space or a list"),
    ],
)
def test_a_bad_override_in_pyproject_is_refused_at_the_start(tmp_path, monkeypatch, table, message):
    (tmp_path / "pyproject.toml").write_text(f'[tool.tunefork.override."library:scale"]\n{table}\n')
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=f"the override of library:scale in .*pyproject.toml: .*{message}"):
        tunefork.install()


@given(st.text("n1+-*/(), cdivmax.[]_", max_size=14), st.integers(1, 99))
def test_a_formula_is_refused_or_gives_what_python_would(text, n):
    try:
        value = GridFormulas.read(text)({"n": n})
    except (UsageError, ZeroDivisionError):
        return
    assert value == (eval(text.strip(), {"n": n, "cdiv": lambda a, b: -(-a // b)}),)


def test_formulas_give_a_grid():
    assert GridFormulas.read(["cdiv(n, B) * 2 - 1", "max(n // B, 9) + min(n, 1)", 3])({"n": 9, "B": 4}) == (5, 10, 3)


def test_run_prepare_and_check_find_plain_launches_and_overrides(tmp_path, monkeypatch, load):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    table = 'space = {BLOCK = [32, 128]}\nkey = ["n"]\ngrid = ["cdiv(n, BLOCK)"]'
    (tmp_path / "pyproject.toml").write_text(f'[tool.tunefork.override."library:scale"]\n{table}\n')
    here = ("--provider", "cpu:isolate=false")

    recorded = command("run", "--all", "--mode", "record", "--", "library.py", cwd=tmp_path)
    assert "locked runs as written: it waits on or signals other programs or ranks" in recorded.stderr
    prepared = command("prepare", *here, cwd=tmp_path)
    assert prepared.returncode == 0, prepared.stderr
    (record,) = tunefork.stored()
    assert [(trial.config["BLOCK"], trial.status) for trial in record.result.trials] == [
        (block, "ok") for block in (64, 32, 128)
    ]
    assert command("check", *here, "--tolerance", "100000%", cwd=tmp_path).returncode == 0
