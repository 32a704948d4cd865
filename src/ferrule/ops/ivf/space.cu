// Brings vectors into an index's space, as float32. One subwarp per vector.
#include "subwarp.cuh"

constexpr double LARGEST = 1e15;  // keeps sums of squares finite in float32

// Reads `rows` of `values`, or else its first `count`. With `exact`, the vectors are queries
// and are also kept as exact_distance wants them; an invalid one starts with NaN there.
extern "C" __global__ void to_space(int metric, const void* values, int width, const int* rows,
                                    int count, const double* centre, double scale, int padded,
                                    float* placed, double* exact) {
  i64 index = subwarp_index();
  if (index >= count) return;
  i64 row = rows ? rows[index] : index;
  const Element* vector = static_cast<const Element*>(values) + row * width;
  double squared = squared_length(vector, width);
  bool valid = is_valid(metric, squared);
  // Only its direction matters to a query's largest inner products.
  bool direction = exact && is_product(metric);
  if (direction) scale = squared > 0 ? 1 / sqrt(squared) : 0;
  Normaliser normalise(normalises(metric), sqrt(squared));
  for_each_quad(vector, width, [&](int at, Quad<double> stored) {
    Quad<double> quad = normalise(stored);
    Quad<double> origin = direction ? Quad<double>{} : quad_at(centre, at);
    Quad<float> moved;
#pragma unroll
    for (int j = 0; j < 4; ++j)
      moved.at[j] = valid ? fmin(fmax((quad.at[j] - origin.at[j]) * scale, -LARGEST), LARGEST) : 0;
    if (at < padded) *reinterpret_cast<Quad<float>*>(placed + index * padded + at) = moved;
    if (!valid) quad.at[0] = __longlong_as_double(-1);
    if (exact) *reinterpret_cast<Quad<double>*>(exact + index * padded_width(width) + at) = quad;
  });
}
