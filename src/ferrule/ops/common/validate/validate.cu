// Each row's length as exact_distance wants it, or -1 if the row is unusable. One team per row.
#include "subwarp.cuh"

extern "C" __global__ void vet(int metric, const void* values, int width, int count,
                               double* lengths, int* flawed) {
  i64 row = team_index();
  if (row >= count) return;
  double squared = squared_length(static_cast<const Element*>(values) + row * width, width);
  if (team_lane() != 0) return;
  bool usable = is_usable(metric, squared);
  lengths[row] = usable ? sqrt(squared) : -1;
  if (!usable) *flawed = 1;
}
