// One step of a three-term recurrence on a few float64 rows:
// previous = (current @ matrix - middle * current) * gain - previous.

constexpr int ROWS = 8;
constexpr int WARPS = 8;

// A block takes 8 rows x 32 columns, and its warps share out the terms of each sum. Small blocks
// keep the whole card busy on a product this small.
extern "C" __global__ void __launch_bounds__(32 * WARPS)
chebyshev_step(const double* current, int rows, int width, const double* matrix, double middle,
               double gain, double* previous) {
  __shared__ double parts[WARPS][ROWS][32];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  int first_row = blockIdx.x * ROWS, column = blockIdx.y * 32 + lane;
  double sums[ROWS] = {};
#pragma unroll 8
  for (int k = warp * width / WARPS; k < (warp + 1) * width / WARPS; ++k) {
    double entry = matrix[size_t(k) * width + min(column, width - 1)];
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
      sums[i] = fma(current[size_t(min(first_row + i, rows - 1)) * width + k], entry, sums[i]);
  }
#pragma unroll
  for (int i = 0; i < ROWS; ++i) parts[warp][i][lane] = sums[i];
  __syncthreads();

  static_assert(ROWS == WARPS, "each warp finishes one row");
  if (first_row + warp >= rows || column >= width) return;
  double sum = 0;
  for (int part = 0; part < WARPS; ++part) sum += parts[part][warp][lane];
  size_t at = size_t(first_row + warp) * width + column;
  previous[at] = (sum - middle * current[at]) * gain - previous[at];
}
