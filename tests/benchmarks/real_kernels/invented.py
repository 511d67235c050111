"""Makes up a call of a kernel from its signature and source, for kernels whose wrappers need a running server.

The guesses are rough. Triton refuses some of the calls, and the benchmark leaves those out.
"""

import ast
import importlib
import inspect
import re

import torch
import triton
import triton.language as tl
from capture import Call, layers

# Modules whose kernels get an invented call, unless a workload launches them.
MODULES = {
    "vllm": [
        "model_executor.determinism.batch_invariant",
        "model_executor.layers.fused_moe.deep_gemm_utils",
        "model_executor.layers.lightning_attn",
        "model_executor.layers.mamba.ops.causal_conv1d",
        "model_executor.layers.mamba.ops.ssd_bmm",
        "model_executor.layers.mamba.ops.ssd_chunk_state",
        "model_executor.layers.mamba.ops.ssd_state_passing",
        "model_executor.layers.quantization.utils.fp8_utils",
        "model_executor.layers.quantization.utils.int8_utils",
        "model_executor.layers.rotary_embedding.mrope",
        "third_party.flash_linear_attention.ops.fused_recurrent",
        "third_party.flash_linear_attention.ops.l2norm",
        "v1.attention.ops.triton_decode_attention",
        "v1.worker.gpu.input_batch",
        "v1.worker.gpu.sample.bad_words",
        "v1.worker.gpu.sample.logit_bias",
        "v1.worker.gpu.sample.logprob",
        "v1.worker.gpu.sample.penalties",
        "v1.worker.gpu.spec_decode.rejection_sampler_utils",
    ],
    "sglang": [
        "kernels.ops.attention.kv_indices",
        "kernels.ops.attention.pad",
        "kernels.ops.kvcache.cache_move",
        "kernels.ops.kvcache.mla_buffer",
        "kernels.ops.memory.allocator",
        "kernels.ops.memory.common",
        "kernels.ops.moe.ep_moe_kernels",
        "kernels.ops.quantization.fp8_kernel",
        "kernels.ops.sampling.renorm_triton",
        "kernels.ops.sampling.softmax_triton",
        "kernels.ops.speculative.cache_locs",
        "kernels.ops.speculative.eagle",
    ],
}
_POINTER = re.compile(r"(?<!stride_)ptrs?$", re.IGNORECASE)
_WHOLE = re.compile(
    r"ind(ex|ices|ptr)|idx|(^|_)(ids?|pos|cu|num|req)(_|$)|lens?(_|$)|loc|table|map|offs|start|slot|count|page|seed"
    r"|position|sampled|bitmask|src2dst|masked_m|psum",
    re.IGNORECASE,
)
_FRACTION = re.compile(r"(eps|scale|scaling|fp8_(min|max)|alpha|beta|limit|cap|factor)$", re.IGNORECASE)
_SWITCH = re.compile(r"(is|has|use|do|apply|enable)_", re.IGNORECASE)


def invented_calls(package):
    """A call for each kernel that a listed module defines and launches."""
    for name in MODULES.get(package, ()):
        module = importlib.import_module(f"{package}.{name}")
        source = inspect.getsource(module)
        for attribute, value in vars(module).items():
            if isinstance(value, triton.KernelInterface) and re.search(rf"\b{attribute}\[", source):
                jitted = layers(value)[-1]
                tree = jitted.parse()
                arguments = {each.name: _invent(each, tree) for each in jitted.params if not each.has_default}
                yield Call(jitted, (), arguments, {}, arguments, invented=True)


def _invent(parameter, tree):
    name = parameter.name
    if parameter.is_constexpr:
        return _constant(name, tree)
    if "stride" not in name.lower() and (_POINTER.search(name) or name in _pointers(tree)):
        return torch.ones(64, dtype=torch.int32 if _WHOLE.search(name) else torch.float32)
    return 0.5 if _FRACTION.search(name) and "stride" not in name else 64


def _constant(name, tree):
    if name.lower().endswith(("dtype", "compute_type")):
        return tl.bfloat16
    tests = [node.test for node in ast.walk(tree) if isinstance(node, ast.If | ast.IfExp)]
    if _SWITCH.match(name) or any(isinstance(test, ast.Name) and test.id == name for test in tests):
        return False
    if _FRACTION.search(name):
        return 0.5
    # An unrolled loop is slow to compile.
    return 2 if re.search(rf"static_range\([^)]*\b{name}\b", ast.unparse(tree)) else 16


def _pointers(tree):
    """The names from which the address of a load, a store or an atomic starts."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and re.match(r"tl\.(load|store|atomic_|make_block_ptr)", ast.unparse(node.func)):
            names.add(_leftmost(node.args[0] if node.args else node.keywords[0].value))
    assignments = [node for node in ast.walk(tree) if isinstance(node, ast.Assign)]
    for node in sorted(assignments, key=lambda node: -node.lineno):
        if _leftmost(node.targets[0]) in names:
            names.add(_leftmost(node.value))
    return names - {None}


def _leftmost(node):
    while isinstance(node, ast.BinOp | ast.Subscript):
        node = node.left if isinstance(node, ast.BinOp) else node.value
    return getattr(node, "id", None)
