"""Searches with the real compiler, pool, worker and judge, on the scripted card."""

import attrs
import kernels
import pytest
import tilelang
import torch
import tunefork_tilelang
from kernels import CRASH, IDLE, OVERRUN, WRONG, arguments, eager_scale, matmul, reference, scale
from scripted_card import STREAM
from tunefork_tilelang import cache
from tunefork_tilelang.bundles import BUNDLES

import tunefork
from tunefork import Space, kit, testing

SPACE = Space(rows=[WRONG, 1, 2])
TARGET = tunefork.Kernel(
    fn=scale, space=SPACE, shape={"n": 200}, make_args=lambda shape, dtype, place: arguments(shape["n"])
)


@pytest.mark.usefixtures("nvcc")
class TestAdapter(testing.AdapterContract):
    @pytest.fixture
    def adapter(self):
        return "tilelang"

    @pytest.fixture
    def kernel(self):
        return TARGET

    @pytest.fixture
    def device(self):
        return attrs.evolve(testing.SCRIPTED_DEVICE, arch="sm_90")


@pytest.fixture
def compiled(launches):
    """Spares two workers the same compile at once."""
    tunefork_tilelang.build(scale)


def test_each_fault_costs_one_trial(launches, compiled):
    expected = {
        1: ("ok", ""),
        WRONG: ("wrong", "Y"),
        CRASH: ("crash", ""),
        IDLE: ("wrong", ""),
        OVERRUN: ("wrong", "out of bounds"),
        0: ("compile_error", "AssertionError: it needs a row"),
        2: ("ok", ""),
    }
    result = tunefork.tune(scale, arguments(), space=Space(rows=list(expected)), reference=reference)
    assert len(result.trials) == len(expected)
    for trial in result.trials:
        status, cause = expected[trial.config["rows"]]
        assert (trial.status, cause in (trial.error or "")) == (status, True), trial
    assert result.checked == "reference"
    assert not [note for note in result.notes if not note.endswith("disturbed the run")]  # As on a busy host.


def test_the_winner_runs_from_the_checked_library_and_a_plain_call_finds_its_cubin(launches, compiled, no_compiles):
    result = tunefork.tune(scale, arguments(), space=SPACE)
    assert [trial.config["rows"] for trial in result.trials if trial.status == "wrong"] == [WRONG]
    folder = cache.Cache.default().folder
    before = sorted(folder.iterdir())
    kernel = tunefork_tilelang.build(scale, **result.best.config)
    assert isinstance(kernel, tilelang.JITKernel)
    assert kernel.adapter.libpath.startswith(str(folder))
    assert sorted(folder.iterdir()) == before
    assert not scale.func.p1_cache
    assert not list(folder.parent.glob("*/*/kernels/*"))
    plain = tilelang.compile(
        scale.func.orig_func(**result.best.config), [-1], target={"kind": "cuda", "arch": "sm_90a"}
    )
    assert (plain.get_kernel_source(), plain.get_host_source()) == (
        kernel.get_kernel_source(),
        kernel.get_host_source(),
    )


def test_a_matmul_takes_its_sizes_from_the_shape_and_one_that_is_too_large_never_reaches_nvcc(launches):
    def make_args(shape, dtype, place):
        return torch.ones(shape["M"], shape["K"]).half(), torch.ones(shape["K"], shape["N"]).half()

    space = Space(num_stages=[2, 16])
    target = tunefork.Kernel(fn=matmul, space=space, shape={"M": 128, "N": 256, "K": 2048}, make_args=make_args)
    cubins = cache.Cache.default().folder.parent.glob
    before = len(list(cubins("**/*.cubin")))
    trials = {each.config["num_stages"]: each for each in tunefork.tune(target, check=False, heuristics=[]).trials}
    assert (trials[2].status, trials[2].metrics["shared"]) == ("ok", 32768)
    assert trials[16].error == "it needs 262144 bytes of shared memory, and the device has 232448"
    assert len(list(cubins("**/*.cubin"))) == before + 1
    assert [line.split()[-1] for line in launches()[:2]] == ["2048,128", "256,2048"]
    assert launches()[2].startswith("launch main_kernel grid 4,2 block 256 shared 32768")
    kernel = tunefork_tilelang.build(matmul, 128, 256, 2048)
    assert "wgmma" in kernel.get_kernel_source()
    assert (kernel.pass_configs["tl.enable_fast_math"], kernel.compile_flags) == (True, ["-DTUNED=1"])


def test_autotune_tunes_a_lazy_kernel_at_its_first_launch_and_the_store_serves_the_next(
    launches, compiled, no_compiles
):
    tuned = tunefork.autotune(SPACE, reference=reference)(scale)
    kernel = tuned(128)
    assert (launches(), tuned(width=128), tuned()) == ([], kernel, kernel)
    with pytest.raises(AttributeError, match="first launch"):
        kernel.get_kernel_source()
    for n in (1000, 77):
        assert torch.equal(kernel(*arguments(n)), reference(*arguments(n)))
    assert (
        launches()[-1] == f"launch scale_kernel grid 1,{tuned.best_config['rows']} block 128 shared 0 stream {STREAM}"
    )
    assert "scale_kernel" in kernel.get_kernel_source()
    ((_, result),) = tuned.results.items()
    assert (result.best.config, result.checked) == (kernel.config, "reference")

    count, frozen = (
        len(launches()),
        tunefork.autotune(SPACE, reference=reference, mode="frozen", on_miss="error")(scale),
    )
    frozen(128)(*arguments())
    assert (frozen.best_config, len(launches())) == (tuned.best_config, count + 1)
    with pytest.raises(tunefork.Miss):
        frozen(64)(*arguments())


def test_an_eager_function_is_tuned_in_the_background_for_each_key(launches, compiled, monkeypatch):
    # That would start a second fork server, and so cost another import of TileLang.
    monkeypatch.setattr(type(tunefork.lookup(tunefork.Provider, "cpu")), "compile_ahead", lambda *args: None)
    tuned = tunefork.autotune(Space(rows=[1, 2]), key=["X"], mode="background")(eager_scale)
    for n in (300, 500, 300):
        X, factor = arguments(n)
        assert torch.equal(tuned(X, factor=factor), X * factor)
    tunefork.wait()
    assert [sorted(each.status for each in result.trials) for result in tuned.results.values()] == [["ok", "ok"]] * 2
    assert torch.equal(tuned(X, 3.0), X * 3)


def test_a_kernel_keeps_the_globals_of_the_time_when_it_was_made(launches, compiled, monkeypatch, caplog):
    kernel = tunefork.autotune(Space(rows=[1, 2]))(scale)()
    monkeypatch.setattr(kernels, "OFFSET", 5)
    kernel(*arguments(128))
    assert launches() == [f"launch scale_kernel grid 1,1 block 128 shared 0 stream {STREAM}"]
    assert "what it reads has changed" in caplog.text


def test_verify_finds_the_wrong_config(launches, compiled):
    found = tunefork.verify(attrs.evolve(TARGET, reference=reference), shape={"n": 130})
    assert [dict(each.config) for each in found.failures] == [{"rows": WRONG}]


def test_a_bundle_spares_the_compile_and_a_strict_one_refuses_any_other(launches, compiled, monkeypatch, tmp_path):
    entries, adapter = {}, tunefork.lookup(tunefork.Adapter, "tilelang")
    for name in ("keep", "served", "strict"):
        monkeypatch.setattr(BUNDLES, name, getattr(BUNDLES, name))
    adapter.collect_binaries(entries.__setitem__)
    tunefork_tilelang.build(scale)
    about = {name: each.about for name, each in entries.items()}
    adapter.serve_binaries(kit.Binaries(origin="app.bundle", about=about, files=lambda name: entries[name].files), True)
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path))
    assert tunefork_tilelang.build(scale).adapter.libpath.startswith(str(tmp_path))
    with pytest.raises(tunefork.Miss, match=r"app\.bundle has no binary for scale"):
        tunefork_tilelang.build(scale, rows=2)
