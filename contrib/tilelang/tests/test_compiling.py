"""Libraries, the cache, and what is read from compiled code."""

import shutil

import attrs
import pytest
import tilelang
import tilelang.language as T
from kernels import arguments, scale
from scripted_card import CARD
from tilelang.contrib import nvcc
from tilelang.engine.lower import device_codegen_without_compile
from tunefork_tilelang._internals import compiling, settings, tracing
from tunefork_tilelang.cache import Cache
from tunefork_tilelang.library import LIBRARY
from tunefork_tilelang.precision import read_precision
from tunefork_tilelang.runtime import TileLaunch, TileRuntime

import tunefork
from tunefork import kit

pytestmark = pytest.mark.usefixtures("nvcc")


def unit_of(jit, **constants):
    return tracing.trace(jit, constants).unit(settings.target_of(jit, "f", "sm_90"))


@tilelang.jit
def product(dtype, sums_dtype, out_dtype, store):
    @T.prim_func
    def main(A: T.Tensor((64, 64), dtype), C: T.Tensor((64, 64), out_dtype)):
        with T.Kernel(1, threads=128):
            tile, sums = T.alloc_shared((64, 64), dtype), T.alloc_fragment((64, 64), sums_dtype)
            T.copy(A, tile)
            T.gemm(tile, tile, sums, transpose_B=True, clear_accum=True)
            if store == "atomic":
                T.atomic_add(C, sums)
            else:
                staged = T.alloc_shared((64, 64), out_dtype)
                T.copy(sums, staged)
                T.atomic_add(C, staged, use_tma=True)

    return main


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (("float32", "float32", "float32", "atomic"), ("tfloat32", None, 8e-3, False)),
        (("float8_e4m3fn", "float32", "bfloat16", "atomic"), ("float8_e4m3fn", "bfloat16", 3e-2, True)),
        (("float16", "float16", "float16", "tma"), ("float16", "float16", 1e-3, True)),
    ],
)
def test_precision_is_read_from_the_code(given, expected):
    constants = dict(zip(["dtype", "sums_dtype", "out_dtype", "store"], given, strict=True))
    context = compiling._context(unit_of(product, **constants))
    with tilelang.tvm.transform.PassContext(opt_level=3), context.target:
        _, device, *_ = compiling.lower_to_host_device_ir(tracing.trace(product, constants).func, context)
        source = device_codegen_without_compile(device, context).inspect_source()
    assert tuple(read_precision(compiling.usage_of(device), source).values()) == expected


def test_an_error_of_nvccs_comes_without_the_source(tmp_path):
    broken = tilelang.jit(scale.func.orig_func, out_idx=[-1], compile_flags="--pre-include=absent.h")
    launch = TileLaunch({}, unit=unit_of(broken), cache=Cache(tmp_path, None))
    with pytest.raises(kit.Failure, match=r"^\S+ fatal error: absent\.h: No such file or directory$") as raised:
        TileRuntime("", CARD).compile((), {}, launch)
    assert (raised.value.status, list(tmp_path.iterdir())) == ("compile_error", [])


def test_a_damaged_library_is_not_found_and_can_be_replaced(tmp_path):
    unit, cache = unit_of(scale), Cache(tmp_path, None)
    whole = Cache.default().find_or_compile(unit, None)
    shutil.copytree(whole.folder, tmp_path / unit.key)
    assert cache.find(unit.key).digest == whole.digest
    (tmp_path / unit.key / LIBRARY).write_bytes(b"")
    assert cache.find(unit.key) is None
    assert cache.keep(unit.key, whole.files()).digest == whole.digest


def test_a_library_travels_to_another_host(launches, monkeypatch, tmp_path):
    adapter, space = tunefork.lookup(tunefork.Adapter, "tilelang"), tunefork.Space(rows=[1])
    unit = unit_of(scale)
    whole = Cache.default().find_or_compile(unit, None)
    problem = tunefork.Problem(name="f", fn=scale, adapter=adapter, space=space, device=CARD, args=arguments())
    package = tunefork.lookup(tunefork.Provider, "cuda").precompiler(problem)({"rows": 1})()
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path))
    adapter.adopt(package)
    assert Cache.default().find(unit.key) == attrs.evolve(whole, folder=tmp_path / "tunefork" / unit.key)


def test_another_compiler_than_the_callers_is_refused(monkeypatch, tmp_path):
    unit = unit_of(scale)
    monkeypatch.setattr(nvcc, "toolchain_stamp", lambda: {"nvcc": "1.0"})
    with pytest.raises(tunefork.TuneforkError, match=r"but this process has tilelang \S+ nvcc 1\.0"):
        Cache(tmp_path, None).find_or_compile(unit, None)


def test_with_tilelangs_cache_off_nothing_is_kept_there(monkeypatch):
    usual = Cache.default()
    monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    assert Cache.default().tilelangs is None
    assert usual.folder.parent not in Cache.default().folder.parents
