import json
from pathlib import Path

import pytest
import triton

from tunefork import Device, Handler, Space, UsageError, lookup

STEM = "E=8,N=14336,device_name=NVIDIA_H100_80GB_HBM3"
SGLANG = Path("configs", f"triton_{triton.__version__.replace('.', '_')}")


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
        tiles = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 256, "GROUP_SIZE_M": 1}
        assert json.loads(Path(path).read_text())["1"] == {**tiles, "num_warps": 4, "num_stages": 3}


@pytest.mark.parametrize(
    ("handler", "gpu", "dtype", "ending"),
    [
        ("vllm", "NVIDIA H200 NVL", "float16", "NVIDIA_H200"),
        ("vllm", "NVIDIA GH200 480GB", "float32", "NVIDIA_GH200_480GB,dtype=float32"),
        ("vllm:dtype=fp8_w8a8,block_shape=64x128", "A  B/C", "bf16", "A_B_C,dtype=fp8_w8a8,block_shape=[64,128]"),
        ("vllm:device=AMD Instinct MI300X", "AMD Radeon Graphics", "bf16", "AMD_Instinct_MI300X"),
        ("vllm", "../../\x1b\0x", "bf16", ".._..___x"),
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
    "spelling", ["vllm:dtype=../x", "vllm:block_shape=128", "sglang:triton=../..", "vllm:folder=f/x"]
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
