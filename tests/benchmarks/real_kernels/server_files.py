"""Whether vLLM and SGLang find tunefork's files, and launch their kernels with the winners. It needs no GPU.

    python tests/benchmarks/real_kernels/server_files.py vllm      # or sglang

The server must be importable, though it needs none of its compiled parts. Its own loaders and launchers run unedited.
Only the GPU's name is made up, and a launch is checked against the kernel's parameters instead of being run.

For SGLang, `fused_moe:kernel=` is also tuned under Triton's interpreter, with tunefork's routing tables in place of its
CUDA kernel for them. With a recent NumPy, the interpreter of Triton 3.6 cannot run it, and that of 3.8 can.
"""

import argparse
import contextlib
import importlib.machinery
import inspect
import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")

import torch
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction

import tunefork
from tunefork import Device, Handler, Result, Trial
from tunefork_formats.detection import read_file
from tunefork_kernels import moe_routing

GPU = "NVIDIA H200"
TILES = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 4}
WINNER = {**TILES, "num_warps": 2, "num_stages": 5}
LAUNCH_OPTIONS = {"num_warps", "num_stages", "num_ctas", "maxnreg"}
FP8 = "dtype=fp8_w8a8,block_shape=128x128"
FAILED = []


def expect(what, found, wanted):
    holds = found == wanted
    print("ok    " if holds else "FAILED", what, "" if holds else f"is {found}, not {wanted}", flush=True)
    if not holds:
        FAILED.append(what)


def write(handler, shape, *configs, dtype="bfloat16"):
    """Hand the handler a result whose configs come best first."""
    trials = tuple(Trial(config, "ok", 10 + at) for at, config in enumerate(configs))
    device = Device("cuda", GPU, vendor="nvidia", arch="sm_90")
    result = Result(name="kernel", device=device, shape=shape, dtype=dtype, trials=trials, checked="reference")
    tunefork.lookup(Handler, handler).finish(result)


def launched(call, *names):
    """The values of some names at the first launch that `call` makes. It raises where Triton's binder would."""
    launches = []

    def bind(kernel, *args, grid, warmup, **kwargs):
        arguments = {name: value for name, value in kwargs.items() if name not in LAUNCH_OPTIONS}
        launches.append({**kwargs, **inspect.signature(kernel.fn).bind(*args, **arguments).arguments})

    with mock.patch.object(InterpretedFunction, "run", bind):
        call()
    return {name: launches[0].get(name) for name in names or WINNER}


@contextlib.contextmanager
def gemm_folder(module, folder):
    """The servers read GEMM tables only from `configs` beside this module, and the package must stay clean."""
    with mock.patch.object(module, "__file__", f"{folder}/module.py"):
        yield f"{folder}/configs"


def gemm_arguments(width):
    a, b = (torch.zeros(rows, 256).to(torch.float8_e4m3fn) for rows in (4, width))
    return a, b, torch.ones(4, 2), torch.ones(width // 128, 2), [128, 128]


def shipped_tables_import(*folders):
    files = [path for folder in folders for path in Path(folder).rglob("*device_name=*.json")]
    empty = [path.name for path in files if not read_file(path)[1].configs]
    expect(f"of {len(files)} shipped tables, those that import as nothing", empty, [])


def check_vllm(folder):
    os.environ["VLLM_TUNED_CONFIG_FOLDER"] = folder
    moe = importlib.import_module("vllm.model_executor.layers.fused_moe.fused_moe")
    gemm = importlib.import_module("vllm.model_executor.layers.quantization.utils.fp8_utils")
    mamba = importlib.import_module("vllm.model_executor.layers.mamba.ops.mamba_ssm")
    for module in (moe, gemm, mamba):
        module.get_device_name_as_file_name = lambda: GPU.replace(" ", "_")
    handler, shape = f"vllm:folder={folder}", {"M": 4, "E": 2, "N": 256}
    variants = [{**WINNER, "BLOCK_SIZE_N": 64, "SPLIT_K": 4}, {**WINNER, "SPLIT_K": 1, "USE_TMA": False}]

    def layer(dtype, block, packing=1):
        config = moe.try_get_optimal_moe_config((2, 512, 256), (2, 256, 256 // packing), 1, dtype, 4, block)
        x, weights, out = torch.zeros(4, 256), torch.zeros(2, 512, 256), torch.zeros(4, 1, 512)
        routing = (torch.ones(4, 1), *(torch.zeros(size, dtype=torch.int32) for size in (32, 2, 1)), False, 1)
        scales, modes = torch.ones(2, 512, 2), (dtype == "int8_w8a16", dtype == "int4_w4a16")
        if any(modes):
            return moe.invoke_fused_moe_wna16_triton_kernel(
                x, weights, out, scales, None, *routing, config, tl.float32, *modes, block
            )
        return moe.invoke_fused_moe_triton_kernel(
            x, weights, out, None, None, *routing, config, tl.float32, *[False] * 5
        )

    write(handler, shape, *variants)
    expect("the MoE launch", launched(lambda: layer(None, None)), WINNER)
    for dtype, packing in (("int4_w4a16", 2), ("int8_w8a16", 1)):
        write(f"{handler},dtype={dtype},block_shape=1x128", shape, *variants)
        expect(f"the {dtype} launch", launched(lambda: layer(dtype, [0, 128], packing)), WINNER)  # noqa: B023

    write(f"{handler},{FP8}", shape, *variants)
    write(f"{handler},{FP8}", {**shape, "M": 512}, WINNER)
    write(f"{handler},{FP8},down=true", {**shape, "M": 512}, {**WINNER, "USE_TMA": True})
    expect("USE_TMA", moe.get_moe_configs(2, 256, "fp8_w8a8", 128, 128)[4]["USE_TMA"], False)
    down = moe.get_moe_configs(2, 256, "fp8_w8a8", 128, 128, down_moe=True)
    expect("the _down table", down, {4: {"USE_TMA": False}, 512: {**WINNER, "USE_TMA": True}})

    def mixtral(tokens):
        moe.get_moe_configs.cache_clear()
        config = moe.try_get_optimal_moe_config((8, 28672, 4096), (8, 4096, 14336), 2, None, tokens)
        return {name: config[name] for name in WINNER}

    for name in (GPU, "A GPU with no file"):
        with mock.patch.object(moe, "get_device_name_as_file_name", return_value=name.replace(" ", "_")):
            kernel = tunefork.lookup(tunefork.KernelSource, "fused_moe").build(Device("cuda", name))
            differing = [m for m in range(1, 5000, 7) if kernel.default({**kernel.shape, "M": m}) != mixtral(m)]
        expect(f"token counts where fused_moe's default is not vLLM's on {name}", differing, [])
    before = mixtral(4096)
    write(handler, {"M": 1, "E": 8, "N": 14336}, WINNER)
    expect("a tuned row beside a shipped one", [mixtral(1), mixtral(4096)], [WINNER, before])

    with gemm_folder(gemm, folder) as configs:
        write(f"vllm:folder={configs},table=gemm,{FP8}", {"M": 4, "N": 384, "K": 256}, *variants)
        expect("the GEMM launch", launched(lambda: gemm.w8a8_triton_block_scaled_mm(*gemm_arguments(384))), WINNER)

    for batch, warps in ((1, 1), (64, 8)):
        sizes = {"batch": batch, "nheads": 8, "headdim": 48, "dstate": 96}
        write(f"{handler},table=mamba", sizes, {"BLOCK_SIZE_M": 16, "num_warps": warps})
    chosen = [mamba.try_get_optimal_ssm_config(48, 96, batch, 8, "bfloat16", False) for batch in (2, 40)]
    expect("Mamba's configs", chosen, [(16, 1), (16, 8)])
    shipped_tables_import(*(Path(module.__file__).with_name("configs") for module in (moe, gemm, mamba)))


def sorted_tables(choices, height, experts, **_):
    slots, block_experts, padded = moe_routing.tables(choices, experts)
    row = moe_routing.HEIGHTS.index(height)
    return slots[row], block_experts[row], padded[row : row + 1]


def check_sglang(folder):
    sys.modules["vllm"] = None  # Without a GPU, SGLang would borrow its compiled operators.
    # Its operators are registered for CUDA alone, so they stay plain functions.
    operators = importlib.import_module("sglang.srt.utils.custom_op")
    operators.register_custom_op = lambda fn=None, **_: fn or (lambda fn: fn)
    home = "sglang.srt.layers.moe.moe_runner.triton_utils"
    layer, loader = (importlib.import_module(f"{home}.{name}") for name in ("fused_moe", "fused_moe_triton_config"))
    gemm = importlib.import_module("sglang.kernels.ops.gemm.fp8_kernel")
    runtime = importlib.import_module("sglang.srt.runtime_context")
    loader.get_device_name = gemm.get_device_name = lambda: GPU
    layer.moe_align_block_size = sorted_tables

    target, sizes = f"fused_moe:kernel={home}:fused_experts", {"M": 4, "E": 2, "N": 32, "K": 64, "TOPK": 2}
    settings = {"dtype": "float16", "provider": "cpu:isolate=false", "store": False, "timeout": 120}
    result = tunefork.tune(target, shape=sizes, space=[WINNER], **settings)
    expect("tuning SGLang's own kernel", [(trial.status, trial.error) for trial in result.trials], [("ok", None)] * 2)
    expect("what is left of its context", runtime.get_context().is_config_namespace_published("exec"), False)

    runtime.get_context().override_server_args().install()
    own = loader.try_get_optimal_moe_config((2, 64, 64), (2, 64, 32), 2, None, 4)
    expect("the default of that run", result.default, own)

    def tables(experts, width, dtype=None, *block, **options):
        loader.get_moe_configs.cache_clear()
        return loader.get_moe_configs(experts, width, dtype, *block, **options)

    def all_shipped():
        names = Path(loader.__file__).with_name("configs").glob(f"*/*={GPU.replace(' ', '_')}.json")
        sizes = sorted({tuple(int(part[2:]) for part in path.name.split(",")[:2]) for path in names})
        return json.dumps([tables(*each, down_moe=down) for each in sizes for down in (False, True)])

    before = all_shipped()
    os.environ["SGLANG_MOE_CONFIG_DIR"] = folder
    handler, shape = f"sglang:folder={folder}", {"M": 4, "E": 2, "N": 256}
    with_tma = {**WINNER, "USE_TMA": True}
    write(handler, shape, {**with_tma, "SPLIT_K": 1})
    write(f"{handler},down=true", shape, {**with_tma, "BLOCK_SIZE_M": 64}, {**WINNER, "USE_TMA": False})
    expect("the MoE table", tables(2, 256), {4: with_tma})
    expect("the _down table", tables(2, 256, down_moe=True), {4: {**WINNER, "USE_TMA": False}})
    expect("whether the shipped tables still load", len(before) > 1000 and all_shipped() == before, True)

    write(f"{handler},dtype=int4_w4a16,block_shape=1x128", shape, WINNER)
    found = loader.try_get_optimal_moe_config((2, 512, 128), (2, 256, 128), 1, "int4_w4a16", 4, block_shape=[0, 128])
    expect("the int4 config", found, WINNER)
    write(f"{handler},{FP8},per_channel_quant=true", shape, WINNER)
    expect("the fp8 table", tables(2, 256, "fp8_w8a8", 128, 128, per_channel_quant=True), {4: WINNER})

    with gemm_folder(gemm, folder) as configs, runtime.override_platform(is_sm90=True):
        for width, split in ((384, 1), (640, 2)):
            config = {**WINNER, "SPLIT_K": split, "SWAP_AB": False}
            write(f"sglang:folder={configs},table=gemm,{FP8}", {"M": 4, "N": width, "K": 256}, config)
            found = launched(lambda: gemm.w8a8_block_fp8_matmul_triton(*gemm_arguments(width)), *WINNER, "SPLIT_K")  # noqa: B023
            expect(f"the GEMM launch with SPLIT_K={split}", found, {**WINNER, "SPLIT_K": split if split > 1 else None})
    shipped_tables_import(*(Path(module.__file__).with_name("configs") for module in (loader, gemm)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("server", choices=["vllm", "sglang"])
    parser.add_argument("--without", nargs="*", default=[], help="packages that it imports but that are not installed")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        stand_in_for(options.without)
        (check_vllm if options.server == "vllm" else check_sglang)(folder)
    sys.exit(bool(FAILED))


def stand_in_for(packages):
    """Make up these packages, and every module and name in them."""

    class Finder:
        def find_spec(self, name, path, target=None):
            is_missing = name.partition(".")[0] in packages
            return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_missing else None

        def create_module(self, spec):
            return mock.MagicMock(__path__=[], __spec__=spec)

        def exec_module(self, module):
            pass

    if packages:
        importlib.import_module("transformers")  # It must not take them for real.
        sys.meta_path.append(Finder())


if __name__ == "__main__":
    main()
