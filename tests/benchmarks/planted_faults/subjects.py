"""What goes with each planted kernel: its arguments, its fp64 reference, its right configs and its faults.

Each fault is planted in one of the right configs. Whether it shows at the default shape often depends on that config's
tile, as with real faults: a row of 96 has no tail in tiles of 32, and fits in one tile of 128.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import planted_kernels
import torch
import triton

import tunefork

DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}
NO_FAULT = "none"

EPS, HEAD = planted_kernels.EPS.value, planted_kernels.HEAD.value
PADDING_INDEX = planted_kernels.PADDING_INDEX.value

# The output's dtype for each of the inputs'.
SAME = {name: name for name in DTYPES.values()}
WIDE = dict.fromkeys(DTYPES.values(), "float32")
AT_LEAST_BF16 = {**SAME, "float8_e4m3fn": "bfloat16"}

# The default shape comes first. The others are for witness calls.
ROW_SHAPES = [{"M": m, "N": n} for m, n in [(32, 96), (3, 67), (1, 1), (47, 2), (2, 263)]]
MATMUL_SHAPES = [{"M": m, "N": n, "K": k} for m, n, k in [(32, 32, 96), (7, 19, 65), (1, 1, 1), (5, 3, 263)]]


class Draws:
    """Makes one call's tensors. They are drawn on the CPU, so they are the same on every device."""

    def __init__(self, dtype, output_dtype, place, magnitude):
        self._dtype, self._output_dtype = getattr(torch, dtype), getattr(torch, output_dtype)
        self._place, self._magnitude = place, magnitude
        self._generator = torch.Generator().manual_seed(0)

    def normal(self, *size):
        values = self._magnitude * torch.randn(size, generator=self._generator)
        return saturated(values, self._dtype).to(self._dtype).to(self._place)

    def pitched(self, rows, columns):
        """A view whose rows start at multiples of 16, so it is contiguous at the default shape."""
        return self.normal(rows, triton.cdiv(columns, 16) * 16)[:, :columns]

    def indices(self, count, limit, first=()):
        drawn = torch.randint(limit, (count,), generator=self._generator).tolist()
        return torch.tensor([*first, *drawn][:count], dtype=torch.int32, device=self._place)

    def output(self, *size):
        return torch.zeros(size).to(self._output_dtype).to(self._place)


def saturated(values, dtype):
    """fp8 has no infinity, and a kernel's cast gives its largest value in place of one."""
    return values.clamp(-448, 448) if dtype == torch.float8_e4m3fn else values


def row_grid(meta):
    return (triton.cdiv(meta["M"], meta["ROWS"]),)


def square_grid(meta):
    return triton.cdiv(meta["M"], meta["ROWS"]), triton.cdiv(meta["N"], meta["ROWS"])


@attrs.frozen(kw_only=True)
class Subject:
    """One kernel of the benchmark. Its only output is the argument `Y`."""

    fn: Any
    arguments: Callable[..., tuple[Any, ...]]
    """Makes them from a `Draws` and the sizes."""
    reference: Callable[..., torch.Tensor]
    output_dtypes: Mapping[str, str]
    faults: Mapping[int, str]
    """The kinds of fault that are planted in the config with each BLOCK, separated by spaces."""
    rows_by_block: Mapping[int, int] = {32: 32, 64: 64, 128: 32, 256: 16}
    """The right configs. Four of them outnumber any group of faults that agree with each other."""
    shapes: Sequence[Mapping[str, int]] = ROW_SHAPES
    grid: Callable[..., tuple[int, ...]] = row_grid

    @property
    def right_configs(self):
        return [self._config(block, NO_FAULT) for block in self.rows_by_block]

    @property
    def faulty_configs(self):
        return [self._config(block, kind) for block, kinds in self.faults.items() for kind in kinds.split()]

    @property
    def output_position(self):
        return self.fn.arg_names.index("Y")

    def make_args(self, shape, dtype, place, magnitude=1.0):
        return self.arguments(Draws(dtype, self.output_dtypes[dtype], place, magnitude), **shape)

    def kernel(self):
        """All that tunefork is told. Right and faulty configs are mixed, and the first is a right one."""
        configs = sorted([*self.right_configs, *self.faulty_configs], key=lambda config: config["BLOCK"])
        return tunefork.Kernel(
            fn=self.fn,
            space=configs,
            grid=self.grid,
            make_args=self.make_args,
            shape=self.shapes[0],
            dtypes=tuple(DTYPES.values()),
            reference=self.reference,
        )

    def _config(self, block, fault):
        return {"ROWS": self.rows_by_block[block], "BLOCK": block, "FAULT": fault}


def swiglu(X, G, Y, M, N):
    return saturated(X.double() * G.double() * G.double().sigmoid(), Y.dtype)


def row_sum(X, Y, M, N, pitch):
    return X.double().sum(1)


def softmax(X, Y, M, N):
    return X.double().softmax(1)


def layernorm(X, W, B, Y, M, N):
    return saturated(torch.nn.functional.layer_norm(X.double(), (N,), W.double(), B.double(), EPS), Y.dtype)


def rmsnorm(X, W, Y, M, N, pitch):
    return X.double() / (X.double().square().mean(1, keepdim=True) + EPS).sqrt() * W.double()


def matmul(A, B, Y, M, N, K):
    return A.double() @ B.double()


def attention(Q, Keys, V, Y, M, N):
    return (Q.double() @ Keys.double().T / HEAD**0.5).softmax(1) @ V.double()


def cumsum(X, Y, M, N):
    return X.double().cumsum(1)


def gather(Table, Indices, Y, M, N, scale):
    return saturated(Table.double()[Indices.long()] * scale * (Indices != PADDING_INDEX)[:, None], Y.dtype)


def cross_entropy(X, Labels, Y, M, N):
    return -X.double().log_softmax(1).gather(1, Labels.long()[:, None])[:, 0]


def _row_sum_arguments(draw, M, N):
    x = draw.pitched(M, N)
    return x, draw.output(M), M, N, x.stride(0)


def _rmsnorm_arguments(draw, M, N):
    x = draw.pitched(M, N)
    return x, draw.normal(N), draw.output(M, N), M, N, x.stride(0)


def _attention_arguments(draw, M, N):
    return draw.normal(M, HEAD), draw.normal(N, HEAD), draw.normal(N, HEAD), draw.output(M, HEAD), M, N


def _gather_arguments(draw, M, N):
    """The table has 3 rows for each index. The indices begin with its last row, the padding and the row after that."""
    indices = draw.indices(M, 3 * M, first=[3 * M - 1, PADDING_INDEX, PADDING_INDEX + 1])
    return draw.normal(3 * M, N), indices, draw.output(M, N), M, N, 0.75


SUBJECTS = {
    "swiglu": Subject(
        fn=planted_kernels.swiglu,
        arguments=lambda draw, M, N: (draw.normal(M, N), draw.normal(M, N), draw.output(M, N), M, N),
        reference=swiglu,
        output_dtypes=SAME,
        faults={
            32: "dropped_tail off_by_one out_of_bounds",
            64: "wrong_stride overflow writes_input",
            128: "one_tile_only wrong_scale",
            256: "narrow_intermediate adds_to_output",
        },
    ),
    "row_sum": Subject(
        fn=planted_kernels.row_sum,
        arguments=_row_sum_arguments,
        reference=row_sum,
        output_dtypes=WIDE,
        faults={
            32: "missing_mask narrow_accumulator skipped_store",
            64: "dropped_tail off_by_one wrong_stride",
            128: "wrong_padding out_of_bounds adds_to_output",
            256: "one_tile_only",
        },
    ),
    "softmax": Subject(
        fn=planted_kernels.softmax,
        arguments=lambda draw, M, N: (draw.normal(M, N), draw.output(M, N), M, N),
        reference=softmax,
        output_dtypes=AT_LEAST_BF16,
        faults={
            32: "missing_rescale narrow_accumulator dropped_tail",
            64: "one_tile_only missing_max",
            128: "wrong_padding wrong_scale skipped_store",
            256: "wrong_epsilon writes_input",
        },
    ),
    "layernorm": Subject(
        fn=planted_kernels.layernorm,
        arguments=lambda draw, M, N: (draw.normal(M, N), draw.normal(N), draw.normal(N), draw.output(M, N), M, N),
        reference=layernorm,
        output_dtypes=SAME,
        faults={
            32: "narrow_accumulator",
            64: "missing_mask out_of_bounds",
            128: "one_tile_only off_by_one missing_epsilon",
            256: "wrong_padding wrong_epsilon adds_to_output",
        },
    ),
    "rmsnorm": Subject(
        fn=planted_kernels.rmsnorm,
        arguments=_rmsnorm_arguments,
        reference=rmsnorm,
        output_dtypes=AT_LEAST_BF16,
        faults={
            32: "narrow_accumulator wrong_scale",
            64: "dropped_tail one_tile_only wrong_stride",
            128: "missing_mask missing_epsilon",
            256: "wrong_epsilon writes_input",
        },
    ),
    "matmul": Subject(
        fn=planted_kernels.matmul,
        arguments=lambda draw, M, N, K: (draw.normal(M, K), draw.normal(K, N), draw.output(M, N), M, N, K),
        reference=matmul,
        output_dtypes=WIDE,
        rows_by_block={16: 32, 32: 32, 64: 16, 128: 32},
        shapes=MATMUL_SHAPES,
        grid=square_grid,
        faults={
            16: "narrow_accumulator off_by_one",
            32: "wrong_padding wrong_stride wrong_scale skipped_store out_of_bounds",
            64: "dropped_tail",
            128: "one_tile_only narrow_intermediate adds_to_output",
        },
    ),
    "attention": Subject(
        fn=planted_kernels.attention,
        arguments=_attention_arguments,
        reference=attention,
        output_dtypes=AT_LEAST_BF16,
        rows_by_block={32: 32, 64: 32, 128: 32, 256: 16},
        faults={
            32: "missing_rescale narrow_accumulator dropped_tail",
            64: "missing_mask off_by_one missing_max",
            128: "wrong_padding wrong_scale narrow_intermediate writes_input",
        },
    ),
    "cumsum": Subject(
        fn=planted_kernels.cumsum,
        arguments=lambda draw, M, N: (draw.normal(M, N), draw.output(M, N), M, N),
        reference=cumsum,
        output_dtypes=WIDE,
        faults={
            32: "off_by_one narrow_accumulator",
            64: "lost_carry dropped_tail out_of_bounds",
            128: "one_tile_only narrow_intermediate skipped_store",
            256: "writes_input adds_to_output",
        },
    ),
    "gather": Subject(
        fn=planted_kernels.gather,
        arguments=_gather_arguments,
        reference=gather,
        output_dtypes=SAME,
        faults={
            32: "dropped_tail wrong_stride",
            64: "one_tile_only missing_mask",
            128: "out_of_bounds off_by_one wrong_scale",
            256: "narrow_index skipped_store adds_to_output",
        },
    ),
    "cross_entropy": Subject(
        fn=planted_kernels.cross_entropy,
        arguments=lambda draw, M, N: (draw.normal(M, N), draw.indices(M, N), draw.output(M), M, N),
        reference=cross_entropy,
        output_dtypes=WIDE,
        faults={
            32: "narrow_accumulator wrong_padding",
            64: "missing_rescale dropped_tail missing_max",
            128: "one_tile_only off_by_one wrong_start",
            256: "wrong_scale writes_input adds_to_output",
        },
    ),
}
