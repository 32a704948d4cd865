// Each column's sum, least and greatest value, added up in a fixed order.
#include "columns.cuh"
#include "reduce.cuh"

// Block (x, y) takes 128 columns over share y of the rows. `parts` is shares x 3 x width.
extern "C" __global__ void __launch_bounds__(128)
column_totals(const void* values, int rows, int width, const unsigned* valid, double* parts) {
  int column = blockIdx.x * blockDim.x + threadIdx.x;
  if (column >= width) return;
  double sum = 0;
  Real least = infinity(), greatest = -infinity();
  Share share(rows, blockIdx.y, gridDim.y);
  for (int index = share.first; index < share.end; ++index) {
    Stage stage;
    stage.load(static_cast<const Element*>(values) + column, rows, width, valid, index);
#pragma unroll
    for (int row = 0; row < STAGE_ROWS; ++row) {
      Real value = real(stage.stored[row]);
      if (stage.present >> row & 1)
        sum += value, least = min(least, value), greatest = max(greatest, value);
    }
  }
  double* own = parts + i64(blockIdx.y) * 3 * width + column;
  own[0] = sum, own[width] = least, own[2 * width] = greatest;
}

// One warp for each of the 3 x width results.
extern "C" __global__ void __launch_bounds__(128)
merge_totals(const double* parts, int shares, int width, double* totals) {
  int index = (blockIdx.x * blockDim.x + threadIdx.x) / 32, kind = index / width;
  if (kind >= 3) return;
  auto join = [=](double a, double b) {
    return kind == 0 ? a + b : kind == 1 ? min(a, b) : max(a, b);
  };
  double result = kind == 0 ? 0 : parts[index];
  for (int share = threadIdx.x % 32; share < shares; share += 32)
    result = join(result, parts[i64(share) * 3 * width + index]);
  result = warp_reduce(result, join);
  if (threadIdx.x % 32 == 0) totals[index] = result;
}
