// Marks the rows that hold a NaN or an infinity, or are too long to square. One subwarp per row.
#include "subwarp.cuh"

extern "C" __global__ void __launch_bounds__(256)
mark_unusable(const void* values, int count, int width, u8* invalid) {
  i64 row = subwarp_index();
  if (row >= count) return;
  double squared = squared_length(static_cast<const Element*>(values) + row * width, width);
  if (subwarp_lane() == 0 && !is_valid(EUCLIDEAN, squared)) invalid[row] = 1;
}
