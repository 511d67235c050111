"""A start with an empty cache: from a store alone, and from a bundle."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import attrs
import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from support.command import tunefork
from tunefork._store.bundles import Bundle, write_bundle
from tunefork.kit import Unrepeatable
from tunefork_triton import private_folder
from tunefork_triton.internals import source_keys
from tunefork_triton.internals.cache import specialisation
from tunefork_triton.internals.jit import HASHES_CONSTANTS
from tunefork_triton.last_launches import LastLaunch

TESTS = Path(__file__).parents[2]
HOPPER, FACTOR = GPUTarget("cuda", 90, 32), tl.constexpr(2)


@pytest.fixture(params=["scripted", pytest.param("real", marks=pytest.mark.gpu)])
def start(request, tmp_path, monkeypatch):
    """Runs `support.card.model` under a command of tunefork's, with a cache of Triton's in a folder of this name."""
    if request.param == "scripted":
        request.getfixturevalue("library")
        monkeypatch.setenv("DRIVER_LOG", str(tmp_path / "log"))

    def start(cache, *command, value=7):
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / cache))
        return tunefork(*command, "--", sys.executable, "-m", "support.card.model", value, cwd=TESTS)

    return start


def compiled(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_start_with_an_empty_cache_waits_for_fewer_compiles_with_a_store_and_none_with_a_bundle(
    start, store, tmp_path, monkeypatch
):
    bundle = tmp_path / "app.bundle"
    assert compiled(start("build", "bundle", "-o", bundle)) == ["plain"]
    about = Bundle(bundle).listing()
    assert sorted(each["name"] for each in about if each["kind"] == "kernel") == ["first", "plain", "second"]

    before = {path: path.read_bytes() for path in store.rglob("*.json")}
    late = [] if HASHES_CONSTANTS else ["first", "second"]
    assert compiled(start("fresh", "run", "--mode", "frozen")) == [*late, "plain"]
    assert len(list((tmp_path / "fresh").rglob("*.cubin"))) == 3
    assert {path: path.read_bytes() for path in store.rglob("*.json")} == before

    # No store, no C compiler, no program `file`, and a cache that cannot be made.
    shutil.rmtree(store)
    (tmp_path / "file").touch()
    strictly = ["run", "--mode", "frozen", "--no-store", "--on-miss", "error", "--bundle", bundle]
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path / "nothing"))
        done = start("file/cache", *strictly)
        assert (compiled(done), "0 tuned, 2 stored, 0 guessed" in done.stderr) == ([], True)
        # With the variables alone, and a kernel that runs before any decorator of tunefork's.
        patch.setenv("TUNEFORK_BUNDLE", str(bundle))
        patch.setenv("TUNEFORK_ON_MISS", "error")
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path / "build"))
        source = "import tunefork; from support.card.model import *; plain[(1,)](torch.zeros(1, device=set_up()), 8)"
        missed = subprocess.run([sys.executable, "-c", source], cwd=TESTS, capture_output=True, text=True)
    assert (
        "has no binary for plain, and on_miss is error: against the closest, the argument VALUE is 8, not 7"
        in missed.stderr
    )

    contents = Bundle(bundle).contents()
    entries = {
        (adapter, f"0{key}"): attrs.evolve(entry, about={**entry.about, "target": "sm_70, triton 3.0.0"})
        for (adapter, key), entry in contents.entries.items()
    }
    pins = contents.pins.replace(f"triton {triton.__version__}", "triton 3.0.0")
    write_bundle(bundle, attrs.evolve(contents, pins=pins, entries=entries))
    foreign = start("build", "run", "--mode", "frozen", "--no-store", "--bundle", bundle, value=9)
    assert "plain" in compiled(foreign)
    assert "triton 3.0.0, and none for" in foreign.stderr
    assert "it was made for sm_70, triton 3.0.0, not for sm_" in foreign.stderr


def test_a_folder_that_a_killed_process_has_left_is_removed_and_a_living_ones_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(private_folder, "_SHARED_MEMORY", str(tmp_path))
    (left := tmp_path / f"tunefork-bundle-{os.getuid()}-left" / "entry").mkdir(parents=True)
    paths = private_folder._Folder().unpack("entry", {"add.cubin": b"code"})
    private_folder._Folder()
    assert (left.exists(), Path(paths["add.cubin"]).read_bytes()) == (False, b"code")


def test_a_module_loads_from_a_folder_that_allows_no_code(tmp_path, monkeypatch):
    monkeypatch.setattr(private_folder, "_SHARED_MEMORY", str(tmp_path))
    monkeypatch.setattr(os, "statvfs", lambda path: os.statvfs_result([0] * 8 + [os.ST_NOEXEC, 0]))
    path = Path(private_folder._Folder().unpack("entry", {"launcher.so": b"code"})["launcher.so"])
    assert (path.read_bytes(), os.readlink(os.readlink(path)).startswith("/memfd:")) == (b"code", True)


@triton.jit
def helper(value):
    return FACTOR * value


@triton.jit
def flagged(X, FLAG: tl.constexpr):
    if FLAG:
        tl.store(X, helper(1))


def test_a_hash_that_is_worked_out_early_is_tritons_and_fixes_nothing():
    kernel = triton.jit(flagged.fn)
    with source_keys.Copies().in_use():
        early = kernel.cache_key
    assert (kernel.hash, helper.hash) == (None, None)
    assert kernel.cache_key == early


@triton.jit
def also_helped(X):
    tl.store(X, helper(2))


def test_an_early_hash_of_a_shared_function_does_not_outlast_a_change_to_what_that_reads(monkeypatch):
    with (copies := source_keys.LastingCopies()).in_use():
        _ = flagged.cache_key
    assert not copies.are_outdated_for(also_helped)
    monkeypatch.setitem(globals(), "FACTOR", tl.constexpr(3))
    assert copies.are_outdated_for(also_helped)


KIND = tl.float16


@triton.jit
def typed(X):
    tl.store(X, tl.load(X).to(KIND))


def test_a_kernel_is_not_compiled_early_if_its_hash_leaves_out_a_value_that_it_reads():
    def is_early(name):
        return LastLaunch.find("0" * 64, {"module": __name__, "name": name}) is not None

    assert (is_early("typed"), is_early("flagged")) == (False, HASHES_CONSTANTS)


def test_a_late_compile_notices_a_change_that_the_hash_leaves_out(monkeypatch):
    source_keys.remember(typed)
    source_keys.refuse_if_changed(typed)
    monkeypatch.setitem(globals(), "KIND", tl.float32)
    with pytest.raises(Unrepeatable, match="has changed"):
        source_keys.refuse_if_changed(typed)


@pytest.mark.parametrize("constant", ["0", "False", "None", "fp16", "1-2", {"dtype": "0"}, [[0]]])
def test_a_stored_constant_that_reads_like_another_is_refused(constant):
    data = {"signature": [["X", "*fp32"], ["FLAG", "constexpr"]], "attributes": [], "options": {"num_warps": 2}}
    source, options = specialisation.from_data({**data, "constants": [[[1], 0]]}, flagged, HOPPER)
    assert specialisation.to_data(source, options)["constants"] == [[[1], 0]]
    with pytest.raises(ValueError, match="a constant is of type"):
        specialisation.from_data({**data, "constants": [[[1], constant]]}, flagged, HOPPER)


def test_a_bundle_takes_over_the_plain_launches_that_it_was_made_with(start, tmp_path):
    bundle = tmp_path / "app.bundle"
    compiled(start("build", "bundle", "-o", bundle, "--all", "--only", "plain", "--max-trials", "2"))
    done = start("fresh", "run", "--mode", "frozen", "--no-store", "--on-miss", "error", "--bundle", bundle)
    assert (compiled(done), "0 tuned, 3 stored, 0 guessed" in done.stderr) == ([], True)
