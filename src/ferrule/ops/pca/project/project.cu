// mapped = (values - before) @ matrix + after, in float64. A block takes 64 x 64, a thread 4 x 4.
#include "subwarp.cuh"

constexpr int TILE = 64;
constexpr int SIDE = 4;
constexpr int SPAN = TILE / SIDE;  // threads along each side
constexpr int DEPTH = SPAN;

// Rows that `invalid` marks become NaN.
extern "C" __global__ void __launch_bounds__(SPAN * SPAN, 2)
project(const void* values, int rows, int width, const u8* invalid, const double* before,
        const double* matrix, const double* after, int columns, double* mapped) {
  __shared__ double left[TILE][DEPTH + 1], right[DEPTH][TILE];
  int x = threadIdx.x % SPAN, y = threadIdx.x / SPAN;
  int first_row = blockIdx.x * TILE, first_column = blockIdx.y * TILE;
  double sums[SIDE][SIDE] = {};
  Element stored[SIDE];
  double entries[SIDE], centre;
  auto load = [&](int start) {
    int at = min(start + x, width - 1);  // a repeated value meets an entry of 0
    centre = before[at];
#pragma unroll
    for (int i = 0; i < SIDE; ++i) {
      i64 row = min(first_row + i * SPAN + y, rows - 1);
      stored[i] = static_cast<const Element*>(values)[row * width + at];
      int column = first_column + i * SPAN + x;
      bool inside = start + y < width && column < columns;
      entries[i] = inside ? matrix[i64(start + y) * columns + column] : 0;
    }
  };
  load(0);
  for (int start = 0; start < width; start += DEPTH) {
#pragma unroll
    for (int i = 0; i < SIDE; ++i)
      left[i * SPAN + y][x] = double(stored[i]) - centre, right[y][i * SPAN + x] = entries[i];
    __syncthreads();
    load(start + DEPTH);
    auto multiply = [&](int sides) {
#pragma unroll 4
      for (int k = 0; k < DEPTH; ++k) {
#pragma unroll
        for (int n = 0; n < SIDE * sides; ++n) {
          int i = n % SIDE, j = n / SIDE;
          sums[i][j] = fma(left[i * SPAN + y][k], right[k][j * SPAN + x], sums[i][j]);
        }
      }
    };
    if (columns - first_column <= SPAN) multiply(1);
    else multiply(SIDE);
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < SIDE * SIDE; ++i) {
    int row = first_row + i / SIDE * SPAN + y, column = first_column + i % SIDE * SPAN + x;
    if (row < rows && column < columns)
      mapped[i64(row) * columns + column] =
          invalid[row] ? __longlong_as_double(0x7ff8000000000000ll)
                       : sums[i / SIDE][i % SIDE] + after[column];
  }
}
