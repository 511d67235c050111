import json
from pathlib import Path

import pytest
import triton

from tunefork import Device, Handler, Result, Space, Trial, UsageError, lookup

STEM = "E=8,N=14336,device_name=NVIDIA_H100_80GB_HBM3"
SGLANG = Path("configs", f"triton_{triton.__version__.replace('.', '_')}")
TILES = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 1}
FP8 = "dtype=fp8_w8a8,block_shape=128x128"


def write(handler, *changes, shape=None, name="NVIDIA H200 NVL", arch="sm_90", tied=()):
    """Hand the handler a result whose configs, best first, are TILES with these changes."""
    trials = tuple(Trial({**TILES, **change}, "ok", 1 + at) for at, change in enumerate(changes))
    device, shape = Device("cuda", name, arch=arch), shape or {"M": 4, "E": 8, "N": 512}
    result = Result(name="k", device=device, shape=shape, dtype="bfloat16", trials=trials, tied=tied)
    lookup(Handler, handler).finish(result)


def rows(path):
    return json.loads(Path(path).read_text())


@pytest.fixture
def ship(tmp_path_factory, monkeypatch):
    """Puts a table in a package that stands in for a server, and that must not be imported."""
    site = tmp_path_factory.mktemp("site")

    def ship(name, table):
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(json.dumps(table))
        (site / name.partition("/")[0] / "__init__.py").write_text("raise SystemExit")
        monkeypatch.syspath_prepend(site)

    return ship


def loaded(path, name="BLOCK_SIZE_M"):
    """Both servers put every key through int()."""
    return {int(tokens): config[name] for tokens, config in json.loads(Path(path).read_text()).items()}


def written():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file())


def test_a_sweep_writes_both_servers_files_in_rising_order(sweep_moe):
    sweep_moe("M=1,8,128", "vllm:folder=v", "sglang:folder=s")
    assert written() == [f"s/{SGLANG}/{STEM}.json", f"v/{STEM}.json"]
    for path in written():
        assert list(loaded(path).items()) == [(1, 16), (8, 16), (128, 64)]
        assert rows(path)["1"] == {**TILES, "BLOCK_SIZE_K": 256, "num_warps": 4, "num_stages": 3}


@pytest.mark.parametrize(
    ("handler", "gpu", "dtype", "ending"),
    [
        ("vllm", "NVIDIA H200 NVL", "float16", "NVIDIA_H200"),
        ("vllm", "NVIDIA GH200 480GB", "float32", "NVIDIA_GH200_480GB,dtype=float32"),
        ("vllm:dtype=fp8_w8a8,block_shape=64x128", "A  B/C", "bf16", "A_B_C,dtype=fp8_w8a8,block_shape=[64,128]"),
        ("vllm:device=AMD Instinct MI300X", "AMD Radeon Graphics", "bf16", "AMD_Instinct_MI300X"),
        ("vllm", "../../\x1b\0x", "bf16", ".._..___x"),
        ("vllm:dtype=int4_w4a16,block_shape=1x128", "X", "bf16", "X,dtype=int4_w4a16"),
        ("sglang", "NVIDIA H200 NVL", "bf16", "NVIDIA_H200_NVL"),
        (
            "sglang:dtype=fp8_w8a8,block_shape=128x128,per_channel_quant=true",
            "X",
            "bf16",
            "X,dtype=fp8_w8a8,block_shape=[128, 128],per_channel_quant=True",
        ),
    ],
)
def test_the_file_is_named_as_the_server_names_it(sweep_moe, handler, gpu, dtype, ending):
    sweep_moe("M=1", handler, device=Device("scripted", gpu), dtype=dtype)
    folder = SGLANG if handler.startswith("sglang") else Path()
    assert written() == [str(folder / f"E=8,N=14336,device_name={ending}.json")]


def test_the_fastest_of_a_tied_vote_is_not_written(caplog):
    write("vllm", {}, {"BLOCK_SIZE_M": 32}, tied=("out",))
    assert (written(), "its configs disagree on out" in caplog.text) == ([], True)


def test_a_step_along_k_never_crosses_a_quantised_block(sweep_moe):
    sweep_moe("M=1", "vllm:block_shape=128x128")
    assert loaded(*written(), "BLOCK_SIZE_K") == {1: 64}


def test_other_token_counts_stay_and_a_file_that_is_not_understood_is_left(sweep_moe, run, caplog):
    path = Path(f"{STEM}.json")
    path.write_text('{"triton_version": "3.4.0", "1": {"BLOCK_SIZE_M": 8}, "9": {"BLOCK_SIZE_M": 8}}')
    sweep_moe("M=1", "vllm")
    assert loaded(path) == {1: 16, 9: 8}
    path.write_text('{"1": ')
    sweep_moe("M=2", "vllm")
    assert (path.read_text(), "left as it is" in caplog.text) == ('{"1": ', True)
    run("export", "vllm", "--replace")
    assert loaded(path) == {1: 16, 2: 16}


def test_a_down_file_always_agrees_with_its_partner(sweep_moe, caplog):
    main, down = (SGLANG / f"{STEM}{ending}.json" for ending in ("", "_down"))
    sweep_moe("M=128", "sglang:down=true")
    assert (written(), "write that first" in caplog.text) == ([], True)
    main.parent.mkdir(parents=True)
    main.write_text(json.dumps({tokens: {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_K": 32} for tokens in (1, 128)}))
    sweep_moe("M=128", "sglang:down=true")
    assert (loaded(down), loaded(down, "BLOCK_SIZE_K")) == (loaded(main), {1: 32, 128: 256})
    sweep_moe("M=64,128", "sglang")
    assert loaded(down) == loaded(main) == {1: 16, 64: 64, 128: 64}


def test_what_the_file_cannot_hold_is_said(sweep_moe, caplog):
    tiles = dict.fromkeys(["BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M"], 16)
    sweep_moe("M=1", "vllm", dtype="float8_e4m3fn")
    sweep_moe("M=1", "vllm", space=Space(BLOCK_SIZE_M=16, BLOCK_SIZE_K=16))
    assert written() == []
    sweep_moe("M=1,K=64,128", "vllm", space=Space(**tiles, UNROLL=2))
    assert json.loads(Path(*written()).read_text()) == {"1": tiles}
    for words in ("does not tell its quantisation", "needs the tunables", "has no UNROLL", "room for one kernel, K"):
        assert words in caplog.text


@pytest.mark.parametrize(
    "spelling",
    [
        *("vllm:dtype=../x", "vllm:block_shape=128", "sglang:triton=../..", "vllm:folder=f/x"),
        *("sglang:table=mamba", "vllm:table=gemm", "vllm:down=true", f"sglang:table=gemm,{FP8},down=true"),
    ],
)
def test_a_bad_option_is_refused_before_any_tuning(spelling):
    Path("f").touch()
    with pytest.raises(UsageError, match=r"must be|written as|cannot write"):
        lookup(Handler, spelling)


@pytest.mark.parametrize("server", ["vllm", "sglang"])
def test_the_export_is_the_handlers_file_and_comes_back(sweep_moe, run, imported, server):
    results = sweep_moe("M=1,128", f"{server}:folder=a,dtype=fp8_w8a8").results
    run("export", f"{server}:dtype=fp8_w8a8", "-o", "b")
    first, second = map(Path, written())
    assert (first.parts[1:], first.read_text()) == (second.parts[1:], second.read_text())
    keys = [{"E": 8, "N": 14336, "dtype": "fp8_w8a8", "M": tokens} for tokens in (1, 128)]
    entries = [(key, [result.best.config]) for key, result in zip(keys, results, strict=True)]
    assert imported(second) == (None, "NVIDIA_H100_80GB_HBM3", entries)


def test_an_imported_file_leads_the_search_of_the_nearest_token_count(sweep_moe, run):
    tiles = {"1": {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_K": 64}, "512": {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_K": 256}}
    Path(f"{STEM}.json").write_text(json.dumps({m: {**config, "SPLIT_K": 1} for m, config in tiles.items()}))
    run("import", f"{STEM}.json")
    (result,) = sweep_moe("M=300").results
    assert tiles["512"].items() <= result.trials[0].config.items()


@pytest.mark.parametrize(
    ("handler", "more"),
    [
        ("sglang", {"USE_TMA": True}),
        (f"vllm:{FP8}", {"USE_TMA": True}),
        # This kernel raises on USE_TMA, and without SPLIT_K.
        ("vllm:dtype=int4_w4a16", {"BLOCK_SIZE_N": 64, "SPLIT_K": 1}),
        ("vllm:dtype=int8_w8a16", {"BLOCK_SIZE_N": 64, "SPLIT_K": 1}),
    ],
)
def test_the_row_is_the_fastest_variant_that_the_server_has(handler, more):
    split = {"BLOCK_SIZE_N": 128, "SPLIT_K": 2, "USE_TMA": False}
    write(handler, split, {"SPLIT_K": 1, "USE_TMA": 1}, {"BLOCK_SIZE_N": 64, "SPLIT_K": 1, "USE_TMA": False})
    assert json.dumps(rows(*written())) == json.dumps({"4": {**TILES, **more}})


def test_vllms_int4_rows_take_whole_groups_and_all_get_split_k():
    path = Path("E=8,N=512,device_name=NVIDIA_H200,dtype=int4_w4a16.json")
    path.write_text(json.dumps({"1": TILES}))
    write("vllm:dtype=int4_w4a16,block_shape=1x128", {"BLOCK_SIZE_K": 64}, {})
    assert rows(path) == {tokens: {**TILES, "SPLIT_K": 1} for tokens in ("1", "4")}


def test_sglangs_int4_file_is_named_by_the_packed_width_and_comes_back_unpacked(imported):
    write("sglang:dtype=int4_w4a16,triton=3.8.0+git1a2b", {})
    assert written() == ["configs/triton_3_8_0/E=8,N=256,device_name=NVIDIA_H200_NVL,dtype=int4_w4a16.json"]
    assert imported(*written())[2] == [({"E": 8, "N": 512, "dtype": "int4_w4a16", "M": 4}, [TILES])]


def test_vllms_down_file_has_a_config_only_where_tma_won():
    shapes = [{"M": tokens, "E": 8, "N": 512} for tokens in (1, 64, 512)]
    for shape in shapes:
        write(f"vllm:{FP8}", {}, shape=shape)
    write(f"vllm:{FP8},down=true", {"USE_TMA": False}, {"USE_TMA": True}, shape=shapes[1])
    write(f"vllm:{FP8},down=true", {"BLOCK_SIZE_M": 64, "USE_TMA": False}, {"USE_TMA": True}, shape=shapes[2])
    down = rows("E=8,N=512,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128,128]_down.json")
    assert down == {"1": {"USE_TMA": False}, "64": {"USE_TMA": False}, "512": {**TILES, "USE_TMA": True}}


@pytest.mark.parametrize(
    ("server", "arch", "block", "more"),
    [
        ("vllm", "sm_90", "128,128", {}),
        ("sglang", "sm_80", "128, 128", {}),
        ("sglang", "sm_90", "128, 128", {"SPLIT_K": 4}),
    ],
)
def test_a_gemm_table_has_variants_only_for_the_kernel_that_has_them(server, arch, block, more):
    variants = [{"BLOCK_SIZE_K": 256}, {"SPLIT_K": 4, "SWAP_AB": False}, {"SPLIT_K": 1, "SWAP_AB": False}]
    write(f"{server}:table=gemm,{FP8}", *variants, shape={"M": 4, "N": 512, "K": 256}, arch=arch)
    write(f"{server}:table=gemm,{FP8}", {}, shape={"M": 4, "E": 8, "N": 64, "K": 256})
    assert written() == [f"N=512,K=256,device_name=NVIDIA_H200_NVL,dtype=fp8_w8a8,block_shape=[{block}].json"]
    assert rows(*written()) == {"4": {**TILES, **more}}


def test_mambas_rows_go_by_sequences_times_heads():
    write("vllm:table=mamba", {"num_warps": 2}, shape={"batch": 4, "nheads": 8, "headdim": 64, "dstate": 128})
    table = rows("headdim=64,dstate=128,device_name=NVIDIA_H200_NVL,cache_dtype=float16.json")
    assert table == {"32": {"BLOCK_SIZE_M": 16, "num_warps": 2}}


@pytest.mark.parametrize(("handler", "counts"), [("vllm", ["4", "4096"]), ("vllm:shipped=false", ["4"])])
def test_a_new_file_keeps_the_shipped_rows_that_were_not_tuned(ship, handler, counts):
    table = {"triton_version": "3.8.0", "4": {"BLOCK_SIZE_M": 8}, "4096": TILES}
    ship("vllm/model_executor/layers/fused_moe/configs/E=8,N=512,device_name=NVIDIA_H200.json", table)
    write(handler, {})
    assert rows(*written()) == dict.fromkeys(counts, TILES)


def test_sglangs_folder_gets_the_shipped_files_that_it_would_hide(ship):
    home = "sglang/srt/layers/moe/moe_runner/triton_utils/configs"
    for version, experts, gpu in [(4, 1, "A"), (6, 1, "A"), (10, 1, "A"), (9, 2, "A"), (10, 2, "A"), (6, 1, "A_B")]:
        ship(f"{home}/triton_3_{version}_0/E={experts},N=64,device_name={gpu}.json", {"1": {"BLOCK_SIZE_M": version}})
    write("sglang:triton=3.6.0", {}, name="A")
    assert {path: loaded(path) for path in written()} == {
        "configs/triton_3_6_0/E=1,N=64,device_name=A.json": {1: 6},
        "configs/triton_3_6_0/E=2,N=64,device_name=A.json": {1: 10},
        "configs/triton_3_6_0/E=8,N=512,device_name=A.json": {4: 16},
    }


def test_rows_without_a_config_are_passed_over_and_nested_ones_are_read(imported):
    path = Path("N=512,K=64,device_name=X.json")
    path.write_text(json.dumps({"1": None, "2": {"USE_TMA": False}, "4": {"tile_m": 8}, "8": {"fc1": TILES}}))
    key = {"N": 512, "K": 64}
    assert imported(path)[2] == [({**key, "M": 4}, [{"tile_m": 8}]), ({**key, "M": 8, "part": "fc1"}, [TILES])]
