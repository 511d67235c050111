"""Small calls of each library's own Python wrappers. A workload is a function that takes no arguments."""

import pkgutil

import torch
import triton.language as tl

BF16, F32, I32, I64 = torch.bfloat16, torch.float32, torch.int32, torch.int64


def ones(*shape, dtype=BF16):
    return torch.ones(shape, dtype=dtype)


def floats(*shape):
    return ones(*shape, dtype=F32)


def ints(*values):
    return torch.tensor(values, dtype=I32)


def forward(name, /, *args, **kwargs):
    return name, lambda: pkgutil.resolve_name(name)(*args, **kwargs)


def both_ways(name, /, *args, **kwargs):
    """A forward and a backward pass."""

    def leaf(value):
        return value.clone().requires_grad_() if torch.is_tensor(value) and value.is_floating_point() else value

    def work():
        result = pkgutil.resolve_name(name)(*map(leaf, args), **kwargs)
        output = result[0] if isinstance(result, tuple) else result
        output.backward(torch.full_like(output, 2))

    return name, work


def within(package, call):
    return lambda name, /, *args, **kwargs: call(f"{package}.{name}", *args, **kwargs)


def fla():
    op, module = within("fla.ops", both_ways), within("fla.modules", both_ways)
    q, gate, x, weight = ones(1, 128, 2, 32), floats(1, 128, 2), ones(64, 256), ones(256)
    yield op("gated_delta_rule:chunk_gated_delta_rule", q, q, q, gate, gate.to(BF16), use_qk_l2norm_in_kernel=True)
    yield forward("fla.ops.gated_delta_rule:fused_recurrent_gated_delta_rule", q, q, q, g=gate, beta=gate)
    yield op("gla:chunk_gla", q, q, q, q)
    yield op("gla:fused_recurrent_gla", q, q, q, q)
    yield op("delta_rule:chunk_delta_rule", q, q, q, gate.to(BF16))
    yield op("delta_rule:fused_recurrent_delta_rule", q, q, q, gate.to(BF16))
    yield op("simple_gla:fused_chunk_simple_gla", q, q, q, gate)
    yield op("simple_gla:parallel_simple_gla", q, q, q, gate)
    yield op("attn:parallel_attn", q, q, q)
    yield op("hgrn:chunk_hgrn", ones(1, 128, 64), ones(1, 128, 64))
    yield op("hgrn:fused_recurrent_hgrn", ones(1, 128, 64), ones(1, 128, 64))
    yield op("rwkv6:fused_recurrent_rwkv6", q, q, q, q, ones(2, 32))
    yield op("attnres:fused_attnres", weight, [x, x.clone(), x.clone()], weight)
    yield op("utils.pooling:mean_pooling", q, 64)
    yield forward("fla.ops.utils:chunk_global_cumsum", gate)
    yield forward("fla.ops.utils:chunk_global_cumsum", q)
    yield forward("fla.ops.utils:logsumexp_fwd", x)
    yield forward("fla.ops.utils:softmax_fwd", x)
    yield forward("fla.ops.utils:matmul", x, ones(256, 64))
    for name in ("sigmoid", "logsigmoid", "swish"):
        yield module(f"activations:{name}", x)
    yield module("activations:swiglu", x, x)
    yield module("norm.layernorm:layer_norm", x, weight, weight)
    yield module("norm.fused_norm_gate:rms_norm_gated", x, x, weight, weight)
    yield module("rotary:rotary_embedding", q, ones(128, 16), ones(128, 16))
    yield module("token_shift:token_shift", ones(1, 128, 64))
    yield module("causal_conv1d:causal_conv1d", ones(1, 128, 64), ones(64, 4))
    yield module("fused_cross_entropy:cross_entropy_loss", x, ones(64, dtype=I64))


def liger():
    def op(file, name, *args):
        return both_ways(f"liger_kernel.ops.{file}:Liger{name}Function.apply", *args)

    x, weight, labels = ones(64, 256), ones(256), ones(64, dtype=I64)
    q, angles = ones(1, 4, 32, 64), ones(1, 32, 64)
    yield op("attn_res", "AttnRes", ones(4, 1, 16, 256), weight, weight, 1e-6)
    yield op("cross_entropy", "CrossEntropy", x, labels, None)
    yield forward("liger_kernel.ops.dyt:liger_dyt_fwd", x, ones(1), weight, weight)
    yield op("experimental.embedding", "Embedding", x, labels)
    yield op("fused_add_rms_norm", "FusedAddRMSNorm", x, x, weight, 1e-6)
    yield op("fused_neighborhood_attention", "FusedNeighborhoodAttention", q, q, q)
    yield op("geglu", "GELUMul", x, x)
    yield op("group_norm", "GroupNorm", ones(2, 8, 64), ones(8), ones(8), 8, 2, 1e-6)
    yield op("jsd", "JSD", x, x)
    yield op("kl_div", "KLDivLoss", x, x)
    yield op("layer_norm", "LayerNorm", x, weight, weight, 1e-6)
    yield op("llama4_rope", "Llama4Rope", ones(1, 32, 4, 64), ones(1, 32, 4, 64), ones(32, 32, dtype=torch.complex64))
    yield op("mlp", "MLP", ones(1, 128, 256), ones(256, 256), ones(256, 256), ones(256, 256))
    yield op("modulated_rms_norm", "ModulatedRMSNorm", x, weight, x, x, 1e-6)
    yield op("multi_token_attention", "MultiTokenAttention", floats(1, 2, 32, 32), floats(2, 2, 3, 3), None, 1, 1)
    yield op("poly_norm", "PolyNorm", x, ones(3), ones())
    yield op("qwen2vl_mrope", "Qwen2VLMRope", q, q, ones(3, 1, 32, 64), ones(3, 1, 32, 64), [8, 12, 12])
    yield op("relu_squared", "ReLUSquared", x)
    yield op("rms_norm", "RMSNorm", x, weight, 1e-6)
    yield op("rms_norm", "RMSNorm", ones(32768, 64), ones(64), 1e-6)
    yield op("rope", "Rope", q, q, angles, angles)
    yield op("softmax", "Softmax", x)
    yield op("sparsemax", "Sparsemax", x, -1)
    yield op("swiglu", "SiLUMul", x, x)
    yield op("swiglu", "FusedGateUpSiLUMul", x)
    yield op("tvd", "TVDLoss", x, x)


def vllm():
    attention = within("vllm.v1.attention.ops", forward)
    layer = within("vllm.model_executor.layers", forward)
    invariant = within("vllm.model_executor.determinism", forward)
    linear = within("vllm.third_party.flash_linear_attention.ops", forward)
    sample = within("vllm.v1.worker.gpu.sample", forward)
    x, square, q, cache = ones(64, 256), ones(256, 256), ones(32, 8, 64), ones(4, 16, 2, 64)
    starts, lengths, scale, lse = ints(0, 16, 32), ints(32, 32), floats(1), floats(8, 32)
    yield attention(
        "triton_unified_attention:unified_attention",
        *(q, cache, cache, q, starts, 16, lengths, 32, 0.125, True, (-1, -1), ones(2, 2, dtype=I32), 0),
        *(None, None, None),
    )
    yield attention("triton_prefill_attention:context_attention_fwd", q, q, q, q, starts[:2], lengths, 16)
    yield attention("triton_merge_attn_states:merge_attn_states", q, q, lse, q, lse)
    yield attention(
        "triton_reshape_and_cache_flash:triton_reshape_and_cache_flash",
        *(ones(32, 2, 64), ones(32, 2, 64), cache, cache, ones(32, dtype=I64), "auto", scale, scale),
    )
    yield attention("triton_per_tensor_fp8_quant:fused_per_tensor_fp8_quant", q, q.clone())
    yield invariant("batch_invariant:log_softmax", x)
    yield invariant("batch_invariant:mean_dim", x, 1)
    yield invariant("batch_invariant:bmm_batch_invariant", x[None], square[None])
    yield invariant("batch_invariant:rms_norm_batch_invariant", x, ones(256))
    packed = (ones(256, 32, dtype=I32), ones(2, 256, dtype=torch.float16), ones(2, 32, dtype=I32))
    yield layer("quantization.awq_triton:awq_dequantize_triton", *packed)
    yield layer("quantization.awq_triton:awq_gemm_triton", x.half(), *packed, 1)
    yield layer("quantization.utils.int8_utils:per_token_quant_int8", x)
    yield layer(
        "quantization.compressed_tensors.triton_scaled_mm:triton_scaled_mm",
        *(x.to(torch.int8), square.to(torch.int8).t(), floats(64, 1), floats(256, 1), BF16),
        use_td=False,
    )
    yield layer(
        "fused_moe.fused_moe:invoke_fused_moe_triton_kernel",
        *(x, ones(4, 256, 256), ones(64, 2, 256), None, None, floats(64, 2), *_routing(), True, 2, _TILES),
        *(tl.bfloat16, False, False, False, False, False),
    )
    yield layer("mamba.ops.layernorm_gated:_layer_norm_fwd", x, ones(256), None, 1e-6)
    k, gate = ones(1, 128, 2, 32), floats(1, 128, 2)
    yield linear("cumsum:chunk_local_cumsum_scalar", gate, 64)
    yield linear("cumsum:chunk_local_cumsum_vector", k, 64)
    yield linear("chunk_o:chunk_fwd_o", k, k, k, ones(1, 2, 2, 32, 32), gate)
    yield linear("chunk_scaled_dot_kkt:chunk_scaled_dot_kkt_fwd", k, gate, gate)
    yield linear("wy_fast:recompute_w_u_fwd", k, k, gate, gate, ones(1, 128, 2, 64), None)
    logits, rows = floats(4, 1024), ints(0, 1, 2, 3)
    yield sample("min_p:apply_min_p", logits, rows, floats(4))
    yield sample("logprob:compute_token_logprobs", logits, ones(4, 2, dtype=I64))
    yield sample("gumbel:apply_temperature", logits, rows, floats(4))
    yield sample("gumbel:gumbel_sample", logits, rows, floats(4), rows.long(), rows.long(), True, False)


def sglang():
    op = within("sglang.kernels.ops", forward)
    invariant = within("sglang.srt.batch_invariant_ops", forward)
    x, square, weight, q, kv = ones(64, 256), ones(256, 256), ones(256), ones(32, 8, 64), ones(32, 2, 64)
    starts, lengths, slots = ints(0, 16, 32), ints(16, 16), ones(32, dtype=I32)
    yield op(
        "attention.extend_attention:extend_attention_fwd",
        *(q, kv, kv, q, kv, kv, starts, starts, slots, None, True, None, 16, 1.0, 1.0),
        score_mod=pkgutil.resolve_name("sglang.kernels.ops.attention.score_mod:relative_bias_score_mod"),
        aux_tensors=[floats(32, 8, 16)],
    )
    yield op(
        "attention.decode_attention:decode_attention_fwd",
        *(q[:2], kv, kv, q[:2], starts, slots, floats(2, 8, 8, 64), floats(2, 8, 8), ints(8, 8), 8, 0.125, 1.0, 1.0),
        enable_lean=False,
    )
    yield op("attention.prefill_attention:context_attention_fwd", q, kv, kv, q, starts[:2], lengths, 16)
    yield op("attention.merge_state:merge_state_triton", q, floats(32, 8), q, floats(32, 8))
    yield op("attention.position:compute_position_triton", lengths, lengths, 32)
    k, gate = ones(1, 128, 2, 32), floats(1, 128, 2)
    yield op("attention.fla.cumsum:chunk_local_cumsum_scalar", gate, 64)
    yield op("attention.fla.cumsum:chunk_local_cumsum_vector", k, 64)
    yield op("attention.fla.l2norm:l2norm_fwd", x)
    yield op("attention.fla.chunk_o:chunk_fwd_o", k, k, k, ones(1, 2, 2, 32, 32), gate)
    yield op("elementwise.elementwise:fused_sigmoid_mul", x, x)
    yield op("elementwise.inkling2_residual_add:residual_add", x, x.clone(), x.clone())
    yield op("attention.kda_input_pack:contiguous_kda_inputs", *ones(1, 64, 2, 128).split(32, -1), gate)
    yield op("diffusion.layout.joint_qkv_cat_triton:joint_qkv_cat", *[k] * 6)
    yield op("activation.softcap:_softcap_logits", floats(4, 1024), 30.0)
    yield op("quantization.int8_kernel:per_token_quant_int8", x)
    yield op("quantization.int8_kernel:per_token_group_quant_int8", x, 128)
    yield op("layernorm.gemma4_fused_ops:gemma_rmsnorm_residual_scalar", x, weight, x, ones(1))
    yield op("mamba.triton_ops.ssd_bmm:_bmm_chunk_fwd", k, k, 64)
    yield op("moe.router:fused_moe_router_cudacore", x, ones(8, 256), 2, 30.0)
    yield op("moe.fused_moe_triton_kernels:moe_sum_reduce_triton", ones(64, 2, 256), x, 1.0)
    yield op(
        "moe.fused_moe_triton_kernels:invoke_fused_moe_kernel",
        *(x, ones(4, 256, 256), None, ones(64, 2, 256), None, None, None, floats(64, 2), ones(64, 2, dtype=I32)),
        *(*_routing(), True, 2, _TILES, tl.bfloat16, False, False, False, False, False),
        b_use_tma=True,
    )
    yield invariant("batch_invariant_ops:_matmul_persistent_triton", x, square, BF16)
    yield invariant("batch_invariant_ops:log_softmax", x)
    yield invariant("batch_invariant_ops:mean_dim", x, 1)
    yield invariant("batch_invariant_ops:rms_norm", x, weight)


_TILES = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1}


def _routing():
    """A mixture of experts' sorted tokens, each block's expert, and the padded count."""
    return ones(192, dtype=I32), ones(12, dtype=I32), ints(192)


WORKLOADS = {"fla": fla, "liger_kernel": liger, "vllm": vllm, "sglang": sglang}
