// A 5 x 5 weighted sum. y is m x n, and x has a border of 2 around that. A block of BX x BY threads makes one tile of y,
// and each thread TM x TN of that. With STAGED, the block first copies its part of x to shared memory.
constexpr int SIDE = 5, BM = BY * TM, BN = BX * TN;

extern "C" __global__ void __launch_bounds__(BX * BY)
stencil(const float* __restrict__ x, const float* __restrict__ weights, float* __restrict__ y, int m, int n) {
  const int top = blockIdx.y * BM, left = blockIdx.x * BN, pitch = n + SIDE - 1;
  auto load = [&](int row, int col) {
    return top + row < m + SIDE - 1 && left + col < pitch ? x[(top + row) * pitch + left + col] : 0.0f;
  };
#if STAGED
  __shared__ float tile[BM + SIDE - 1][BN + SIDE - 1];
  for (int row = threadIdx.y; row < BM + SIDE - 1; row += BY) {
    for (int col = threadIdx.x; col < BN + SIDE - 1; col += BX) tile[row][col] = load(row, col);
  }
  __syncthreads();
#endif
#pragma unroll
  for (int j = 0; j < TN; j++) {
    const int first = threadIdx.y * TM, col = j * BX + threadIdx.x;
    float sums[TM] = {};
#pragma unroll
    for (int row = 0; row < TM + SIDE - 1; row++) {
#pragma unroll
      for (int dx = 0; dx < SIDE; dx++) {
#if STAGED
        const float value = tile[first + row][col + dx];
#else
        const float value = load(first + row, col + dx);
#endif
#pragma unroll
        for (int i = 0; i < TM; i++) {
          if (row >= i && row < i + SIDE) sums[i] += value * weights[(row - i) * SIDE + dx];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < TM; i++) {
      if (top + first + i < m && left + col < n) y[(top + first + i) * n + left + col] = sums[i];
    }
  }
}
