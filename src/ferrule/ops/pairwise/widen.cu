// Writes the float64 copies that `all_distances` reads, normalised under cosine.
#include "layout.cuh"
#include "subwarp.cuh"

// One subwarp per vector, up to a whole tile. A vector that is invalid, or that `invalid` already
// marks, is marked there and becomes NaN, and so do its distances.
extern "C" __global__ void __launch_bounds__(256)
widen(int metric, const void* values, int count, int width, u8* invalid, void* tiles) {
  i64 index = subwarp_index();
  const Element* vector = static_cast<const Element*>(values) + min(index, i64(count - 1)) * width;
  bool marked = index >= count || invalid[index];
  double squared = squared_length(vector, width);
  bool valid = !marked && is_valid(metric, squared);
  if (!marked && !valid && subwarp_lane() == 0) invalid[index] = 1;

  Normaliser normalise(normalises(metric), sqrt(squared));
  double2* own = static_cast<double2*>(tiles) + index / TILE * tile_length(width) + index % TILE;
  for_each_quad(vector, width, [&](int at, Quad<double> stored) {
    if (at >= 4 * LANES * quads_per_lane(width)) return;
    Quad<double> quad = normalise(stored);
    if (!valid) quad.at[0] = __longlong_as_double(0x7ff8000000000000ll);
    own[2 * quad_place(at, width) * TILE] = double2{quad.at[0], quad.at[1]};
    own[(2 * quad_place(at, width) + 1) * TILE] = double2{quad.at[2], quad.at[3]};
  });
}
