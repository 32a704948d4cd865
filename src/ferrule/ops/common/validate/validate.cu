// Finds the rows that the metric cannot use. One subwarp per row. Any output may be null.
#include "subwarp.cuh"

// `lengths` are as exact_distance wants them, or -1. `flags` and `found` are set, never cleared.
extern "C" __global__ void __launch_bounds__(256)
validate(int metric, const void* values, int width, int count, u8* flags, double* lengths,
         int* found) {
  i64 row = subwarp_index();
  if (row >= count) return;
  double squared = squared_length(static_cast<const Element*>(values) + row * width, width);
  if (subwarp_lane() != 0) return;
  bool valid = is_valid(metric, squared);
  if (lengths) lengths[row] = valid ? sqrt(squared) : -1;
  if (flags && !valid) flags[row] = 1;
  if (found && !valid) *found = 1;
}
