// Each row's length as exact_distance wants it, or -1 if the row is unusable. One subwarp per row.
#include "subwarp.cuh"

extern "C" __global__ void validate(int metric, const void* values, int width, int count,
                               double* lengths, int* invalid) {
  i64 row = subwarp_index();
  if (row >= count) return;
  double squared = squared_length(static_cast<const Element*>(values) + row * width, width);
  if (subwarp_lane() != 0) return;
  bool usable = is_valid(metric, squared);
  lengths[row] = usable ? sqrt(squared) : -1;
  if (!usable) *invalid = 1;
}
