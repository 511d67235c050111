"""Ten small Triton kernels. Each is right with `FAULT="none"`, and any other value plants one fault of that kind.

A program takes ROWS rows, and walks along them in tiles of BLOCK. All arithmetic is in fp32, since Triton's interpreter
has none in narrower types. Sizes are not specialised, so a config is compiled once for all shapes.
"""

import triton
import triton.language as tl

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
EPS = tl.constexpr(1e-5)
HEAD = tl.constexpr(16)
PADDING_INDEX = tl.constexpr(0)

kernel = triton.jit(do_not_specialize=["M", "N", "K", "pitch"])


@triton.jit
def narrowed(value, dtype: tl.constexpr):
    """The nearest value of `dtype`, as a GPU gives it.

    The interpreter truncates to bf16, and for fp8 loses a carry into the exponent. So it gets values that are exact.
    """
    if INTERPRETED:
        if dtype == tl.bfloat16:
            bits = value.to(tl.int32, bitcast=True)
            value = ((bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000).to(tl.float32, bitcast=True)
        elif dtype == tl.float8e4nv:
            value = tl.minimum(tl.maximum(value, -448.0), 448.0)
            bits = value.to(tl.int32, bitcast=True)
            normal = ((bits + 0x7FFFF + ((bits >> 20) & 1)) & -0x100000).to(tl.float32, bitcast=True)
            # Near 24576, fp32 has the spacing of fp8's subnormals.
            value = tl.where(tl.abs(value) < 2.0**-6, (value + 24576.0) - 24576.0, normal)
    return value.to(dtype)


@triton.jit
def store(at, value, mask, FAULT: tl.constexpr):
    if FAULT == "adds_to_output":
        value += tl.load(at, mask, 0.0).to(tl.float32)
    tl.store(at, narrowed(value, at.dtype.element_ty), mask)


@kernel
def swiglu(X, G, Y, M, N, ROWS: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    end = N
    if FAULT == "dropped_tail":
        end = N // BLOCK * BLOCK
    if FAULT == "one_tile_only":
        end = tl.minimum(N, BLOCK)
    for start in range(0, end, BLOCK):
        cols = start + tl.arange(0, BLOCK)[None, :]
        at, inside = rows * N + cols, (rows < M) & (cols < N)
        x = tl.load(X + at, inside, 0.0).to(tl.float32)
        if FAULT == "wrong_stride":
            gate = tl.load(G + rows * BLOCK + cols, inside, 0.0).to(tl.float32)
        else:
            gate = tl.load(G + at, inside, 0.0).to(tl.float32)
        if FAULT == "overflow":
            sigmoid = tl.exp(gate) / (1 + tl.exp(gate))
        elif FAULT == "wrong_scale":
            sigmoid = 1 / (1 + tl.exp2(-1.44 * gate))
        else:
            sigmoid = 1 / (1 + tl.exp(-gate))
        if FAULT == "narrow_intermediate":
            sigmoid = sigmoid.to(tl.float16).to(tl.float32)
        y = x * gate * sigmoid
        if FAULT == "writes_input":
            store(G + at, gate * sigmoid, inside, FAULT)
        if FAULT == "off_by_one":
            inside = inside & (cols < N - 1)
        if FAULT == "out_of_bounds":
            inside = (rows < M) & (cols < start + BLOCK)
        store(Y + at, y, inside, FAULT)


@kernel
def row_sum(X, Y, M, N, pitch, ROWS: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    if FAULT == "wrong_stride":
        pitch = N
    end = N
    if FAULT == "dropped_tail":
        end = N // BLOCK * BLOCK
    if FAULT == "one_tile_only":
        end = tl.minimum(N, BLOCK)
    sums = tl.full((ROWS, BLOCK), 0.0, tl.float32)
    for start in range(0, end, BLOCK):
        cols = start + tl.arange(0, BLOCK)[None, :]
        inside = (rows[:, None] < M) & (cols < N)
        if FAULT == "missing_mask":
            inside = (rows[:, None] < M) & (cols >= 0)
        if FAULT == "off_by_one":
            inside = (rows[:, None] < M) & (cols <= N)
        x = tl.load(X + rows[:, None] * pitch + cols, inside, 0.0).to(tl.float32)
        if FAULT == "wrong_padding":
            x = tl.where(inside, x, 1e-3)
        sums += x
        if FAULT == "narrow_accumulator":
            sums = narrowed(sums, tl.bfloat16).to(tl.float32)
    wanted = rows < M
    if FAULT == "skipped_store":
        wanted = rows < M // ROWS * ROWS
    if FAULT == "out_of_bounds":
        wanted = rows <= M
    store(Y + rows, tl.sum(sums, 1), wanted, FAULT)


@kernel
def softmax(X, Y, M, N, ROWS: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    end = N
    if FAULT == "dropped_tail":
        end = N // BLOCK * BLOCK
    top = tl.full((ROWS, 1), -float("inf"), tl.float32)
    total = tl.full((ROWS, 1), 0.0, tl.float32)
    for start in range(0, end, BLOCK):
        cols = start + tl.arange(0, BLOCK)[None, :]
        x = tl.load(X + rows * N + cols, (rows < M) & (cols < N), 0.0).to(tl.float32)
        if FAULT != "wrong_padding":
            x = tl.where(cols < N, x, -float("inf"))
        if FAULT == "missing_max":
            new_top = tl.full((ROWS, 1), 0.0, tl.float32)
        else:
            new_top = tl.maximum(top, tl.max(x, 1)[:, None])
        if FAULT == "one_tile_only":
            total *= 0.0
        elif FAULT != "missing_rescale":
            total *= tl.exp(top - new_top)
        total += tl.sum(tl.exp(x - new_top), 1)[:, None]
        if FAULT == "narrow_accumulator":
            total = narrowed(total, tl.bfloat16).to(tl.float32)
        top = new_top
    if FAULT == "wrong_epsilon":
        total += 1e-3
    if FAULT == "wrong_scale":
        total *= 1.03
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)[None, :]
        at, inside = rows * N + cols, (rows < M) & (cols < N)
        weight = tl.exp(tl.load(X + at, inside, 0.0).to(tl.float32) - top)
        if FAULT == "writes_input":
            store(X + at, weight, inside, FAULT)
        if FAULT == "skipped_store":
            inside = inside & (weight > 1e-12)
        store(Y + at, weight / total, inside, FAULT)


@kernel
def layernorm(X, W, B, Y, M, N, ROWS: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    end = N
    if FAULT == "one_tile_only":
        end = tl.minimum(N, BLOCK)
    sums = tl.full((ROWS, BLOCK), 0.0, tl.float32)
    for start in range(0, end, BLOCK):
        cols = start + tl.arange(0, BLOCK)[None, :]
        inside = (rows < M) & (cols < N)
        if FAULT == "missing_mask":
            inside = (rows < M) & (cols >= 0)
        sums += tl.load(X + rows * N + cols, inside, 0.0).to(tl.float32)
    mean = tl.sum(sums, 1)[:, None] / N
    squares = tl.full((ROWS, BLOCK), 0.0, tl.float32)
    for start in range(0, end, BLOCK):
        cols = start + tl.arange(0, BLOCK)[None, :]
        centred = tl.load(X + rows * N + cols, (rows < M) & (cols < N), 0.0).to(tl.float32) - mean
        if FAULT != "wrong_padding":
            centred = tl.where(cols < N, centred, 0.0)
        squares += centred * centred
        if FAULT == "narrow_accumulator":
            squares = squares.to(tl.float16).to(tl.float32)
    count = N
    if FAULT == "off_by_one":
        count = N - 1
    variance = tl.sum(squares, 1)[:, None] / count
    if FAULT == "missing_epsilon":
        deviation = tl.sqrt(variance)
    elif FAULT == "wrong_epsilon":
        deviation = tl.sqrt(variance) + EPS
    else:
        deviation = tl.sqrt(variance + EPS)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)[None, :]
        at, inside = rows * N + cols, (rows < M) & (cols < N)
        x = tl.load(X + at, inside, 0.0).to(tl.float32)
        weight = tl.load(W + cols, cols < N, 0.0).to(tl.float32)
        bias = tl.load(B + cols, cols < N, 0.0).to(tl.float32)
        if FAULT == "out_of_bounds":
            inside = (rows >= 0) & (cols < N)
        store(Y + at, (x - mean) / deviation * weight + bias, inside, FAULT)


@kernel
def rmsnorm(X, W, Y, M, N, pitch, ROWS: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    if FAULT == "wrong_stride":
        pitch = N
    end = N
    if FAULT == "dropped_tail":
        end = N // BLOCK * BLOCK
    squares = tl.full((ROWS, BLOCK), 0.0, tl.float32)
    for start in range(0, end, BLOCK):
        cols = start + tl.arange(0, BLOCK)[None, :]
        inside = (rows < M) & (cols < N)
        if FAULT == "missing_mask":
            inside = (rows < M) & (cols >= 0)
        x = tl.load(X + rows * pitch + cols, inside, 0.0).to(tl.float32)
        squares += x * x
        if FAULT == "narrow_accumulator":
            squares = narrowed(squares, tl.bfloat16).to(tl.float32)
    count = N
    if FAULT == "wrong_scale":
        count = (N + BLOCK - 1) // BLOCK * BLOCK
    mean_square = tl.sum(squares, 1)[:, None] / count
    if FAULT == "wrong_epsilon":
        mean_square += 1e-6
    elif FAULT != "missing_epsilon":
        mean_square += EPS
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)[None, :]
        inside = (rows < M) & (cols < N)
        unit = tl.load(X + rows * pitch + cols, inside, 0.0).to(tl.float32) / tl.sqrt(mean_square)
        if FAULT == "one_tile_only":
            weight = tl.load(W + cols - start, cols < N, 0.0).to(tl.float32)
        else:
            weight = tl.load(W + cols, cols < N, 0.0).to(tl.float32)
        if FAULT == "writes_input":
            store(X + rows * pitch + cols, unit, inside, FAULT)
        store(Y + rows * N + cols, unit * weight, inside, FAULT)


@kernel
def matmul(A, B, Y, M, N, K, ROWS: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    cols = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[None, :]
    end = K
    if FAULT == "dropped_tail":
        end = K // BLOCK * BLOCK
    if FAULT == "off_by_one":
        end = K - 1
    pitch = N
    if FAULT == "wrong_stride":
        pitch = M
    product = tl.full((ROWS, ROWS), 0.0, tl.float32)
    for start in range(0, end, BLOCK):
        inner = start + tl.arange(0, BLOCK)
        a = tl.load(A + rows * K + inner[None, :], (rows < M) & (inner[None, :] < K), 0.0).to(tl.float32)
        b = tl.load(B + inner[:, None] * pitch + cols, (inner[:, None] < K) & (cols < N), 0.0).to(tl.float32)
        if FAULT == "wrong_padding":
            a = tl.where(inner[None, :] < K, a, 1.0)
            b = tl.where(inner[:, None] < K, b, 1.0)
        if FAULT == "narrow_intermediate":
            a = narrowed(a, tl.bfloat16).to(tl.float32)
        if FAULT == "one_tile_only":
            product *= 0.0
        product += tl.dot(a, b, input_precision="ieee")
        if FAULT == "narrow_accumulator":
            product = product.to(tl.float16).to(tl.float32)
    if FAULT == "wrong_scale":
        product *= 127 / 128
    inside = (rows < M) & (cols < N)
    if FAULT == "skipped_store":
        inside = inside & ((rows < M - 1) | (cols < N - 1))
    if FAULT == "out_of_bounds":
        inside = (rows >= 0) & (cols < N)
    store(Y + rows * N + cols, product, inside, FAULT)


@kernel
def attention(Q, Keys, V, Y, M, N, ROWS: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    head = tl.arange(0, HEAD)
    at = rows * HEAD + head[None, :]
    q = tl.load(Q + at, rows < M, 0.0).to(tl.float32) * 0.25
    if FAULT == "wrong_scale":
        q *= 1.02
    if FAULT == "writes_input":
        store(Q + at, q, rows < M, FAULT)
    end = N
    if FAULT == "dropped_tail":
        end = N // BLOCK * BLOCK
    top = tl.full((ROWS, 1), -float("inf"), tl.float32)
    total = tl.full((ROWS, 1), 0.0, tl.float32)
    mixed = tl.full((ROWS, HEAD), 0.0, tl.float32)
    for start in range(0, end, BLOCK):
        keys = start + tl.arange(0, BLOCK)
        k = tl.load(Keys + keys[None, :] * HEAD + head[:, None], keys[None, :] < N, 0.0).to(tl.float32)
        v = tl.load(V + keys[:, None] * HEAD + head[None, :], keys[:, None] < N, 0.0).to(tl.float32)
        scores = tl.dot(q, k, input_precision="ieee")
        if FAULT == "narrow_intermediate":
            scores = narrowed(scores, tl.bfloat16).to(tl.float32)
        if FAULT == "off_by_one":
            scores = tl.where(keys[None, :] <= N, scores, -float("inf"))
        elif FAULT == "wrong_padding":
            scores = tl.where(keys[None, :] < N, scores, -10.0)
        elif FAULT != "missing_mask":
            scores = tl.where(keys[None, :] < N, scores, -float("inf"))
        if FAULT == "missing_max":
            new_top = tl.full((ROWS, 1), 0.0, tl.float32)
        else:
            new_top = tl.maximum(top, tl.max(scores, 1)[:, None])
        weights, shrink = tl.exp(scores - new_top), tl.exp(top - new_top)
        total = total * shrink + tl.sum(weights, 1)[:, None]
        if FAULT != "missing_rescale":
            mixed *= shrink
        mixed += tl.dot(weights, v, input_precision="ieee")
        if FAULT == "narrow_accumulator":
            mixed = narrowed(mixed, tl.bfloat16).to(tl.float32)
        top = new_top
    store(Y + at, mixed / total, rows < M, FAULT)


@kernel
def cumsum(X, Y, M, N, ROWS: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    end = N
    if FAULT == "dropped_tail":
        end = N // BLOCK * BLOCK
    carry = tl.full((ROWS, 1), 0.0, tl.float32)
    for start in range(0, end, BLOCK):
        cols = start + tl.arange(0, BLOCK)[None, :]
        at, inside = rows * N + cols, (rows < M) & (cols < N)
        x = tl.load(X + at, inside, 0.0).to(tl.float32)
        running = carry + tl.cumsum(x, 1)
        if FAULT == "off_by_one":
            carry += tl.sum(tl.where(cols < start + BLOCK - 1, x, 0.0), 1)[:, None]
        elif FAULT == "lost_carry":
            carry = tl.sum(x, 1)[:, None]
        elif FAULT != "one_tile_only":
            carry += tl.sum(x, 1)[:, None]
        if FAULT == "narrow_accumulator":
            carry = narrowed(carry, tl.bfloat16).to(tl.float32)
        if FAULT == "narrow_intermediate":
            running = running.to(tl.float16).to(tl.float32)
        if FAULT == "writes_input":
            store(X + at, running, inside & (cols == N - 1), FAULT)
        if FAULT == "skipped_store":
            inside = inside & (cols > 0)
        if FAULT == "out_of_bounds":
            inside = inside | ((rows == M - 1) & (cols == N))
        store(Y + at, running, inside, FAULT)


@kernel
def gather(Table, Indices, Y, M, N, scale, ROWS: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    """An embedding: scaled rows of a table, and zeros for the padding index."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    index = tl.load(Indices + rows, rows < M, PADDING_INDEX)
    if FAULT == "narrow_index":
        index = index.to(tl.int8).to(tl.int32)
    if FAULT == "wrong_scale":
        scale *= 1.1
    pitch = N
    if FAULT == "wrong_stride":
        pitch = (N + 15) // 16 * 16
    end = N
    if FAULT == "dropped_tail":
        end = N // BLOCK * BLOCK
    if FAULT == "one_tile_only":
        end = tl.minimum(N, BLOCK)
    for start in range(0, end, BLOCK):
        cols = start + tl.arange(0, BLOCK)[None, :]
        inside = (rows < M) & (cols < N)
        real = inside & (index != PADDING_INDEX)
        if FAULT == "missing_mask":
            real = inside
        if FAULT == "off_by_one":
            real = inside & (index > PADDING_INDEX + 1)
        y = tl.load(Table + index * pitch + cols, real, 0.0).to(tl.float32) * scale
        if FAULT == "skipped_store":
            inside = real
        if FAULT == "out_of_bounds":
            inside = (rows >= 0) & (cols < N)
        store(Y + rows * N + cols, y, inside, FAULT)


@kernel
def cross_entropy(X, Labels, Y, M, N, ROWS: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    end = N
    if FAULT == "dropped_tail":
        end = N // BLOCK * BLOCK
    if FAULT == "one_tile_only":
        end = tl.minimum(N, BLOCK)
    top = tl.full((ROWS,), -float("inf"), tl.float32)
    if FAULT == "wrong_start":
        top = tl.full((ROWS,), 0.0, tl.float32)
    total = tl.full((ROWS,), 0.0, tl.float32)
    for start in range(0, end, BLOCK):
        cols = start + tl.arange(0, BLOCK)[None, :]
        x = tl.load(X + rows[:, None] * N + cols, (rows[:, None] < M) & (cols < N), 0.0).to(tl.float32)
        if FAULT == "off_by_one":
            x = tl.where(cols < N - 1, x, -float("inf"))
        elif FAULT != "wrong_padding":
            x = tl.where(cols < N, x, -float("inf"))
        new_top = tl.maximum(top, tl.max(x, 1))
        if FAULT == "missing_max":
            new_top = tl.full((ROWS,), 0.0, tl.float32)
        if FAULT != "missing_rescale":
            total *= tl.exp(top - new_top)
        total += tl.sum(tl.exp(x - new_top[:, None]), 1)
        if FAULT == "narrow_accumulator":
            total = narrowed(total, tl.bfloat16).to(tl.float32)
        top = new_top
    log_total = tl.log2(total) * 0.693 if FAULT == "wrong_scale" else tl.log(total)
    labelled = X + rows * N + tl.load(Labels + rows, rows < M, 0)
    logit = tl.load(labelled, rows < M, 0.0).to(tl.float32)
    if FAULT == "writes_input":
        store(labelled, logit - 1, rows < M, FAULT)
    store(Y + rows, (top - logit) + log_total, rows < M, FAULT)
