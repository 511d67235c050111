// C = A B in fp32, all row-major. A block of BX x BY threads makes one tile of C, and each thread TM x TN of that.
constexpr int BM = BY * TM, BN = BX * TN;

extern "C" __global__ void __launch_bounds__(BX * BY)
matmul(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int m, int n, int k) {
  __shared__ float a_tile[BK][BM + 4], b_tile[BK][BN];
  const int thread = threadIdx.y * BX + threadIdx.x, top = blockIdx.y * BM, left = blockIdx.x * BN;
  float sums[TM][TN] = {};
  for (int start = 0; start < k; start += BK) {
#pragma unroll
    for (int base = 0; base < BM * BK; base += BX * BY) {
      const int row = (base + thread) / BK, step = (base + thread) % BK;
      if (row < BM) a_tile[step][row] = top + row < m && start + step < k ? a[(top + row) * k + start + step] : 0;
    }
#pragma unroll
    for (int base = 0; base < BK * BN; base += BX * BY) {
      const int step = (base + thread) / BN, col = (base + thread) % BN;
      if (step < BK) b_tile[step][col] = start + step < k && left + col < n ? b[(start + step) * n + left + col] : 0;
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < BK; step++) {
#pragma unroll
      for (int i = 0; i < TM; i++) {
#pragma unroll
        for (int j = 0; j < TN; j++) {
          sums[i][j] += a_tile[step][threadIdx.y * TM + i] * b_tile[step][j * BX + threadIdx.x];
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < TM; i++) {
#pragma unroll
    for (int j = 0; j < TN; j++) {
      const int row = top + threadIdx.y * TM + i, col = left + j * BX + threadIdx.x;
      if (row < m && col < n) c[row * n + col] = sums[i][j];
    }
  }
}
