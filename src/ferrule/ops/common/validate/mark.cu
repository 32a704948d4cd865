// Marks the rows that hold a NaN or an infinity, or are too long to square. One team per row.
#include "subwarp.cuh"

extern "C" __global__ void __launch_bounds__(256)
mark_unusable(const void* values, int count, int width, u8* flawed) {
  i64 row = team_index();
  if (row >= count) return;
  double squared = squared_length(static_cast<const Element*>(values) + row * width, width);
  if (team_lane() == 0 && !is_usable(EUCLIDEAN, squared)) flawed[row] = 1;
}
