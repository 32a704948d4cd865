// Every distance between two sets of widened vectors.
#include "distance.h"

// `out` has `stride` columns. A block of `b` stays in the cache while all of `a` passes.
EXPORT void all_distances(int metric, i64 width, const double* a, i64 a_count, const double* b,
                          i64 b_count, double* out, i64 stride, i64 first_column) {
  i64 padded = padded_width(width), block = MAX(4ll, 2048 / padded);
  for (i64 first = 0; first < b_count; first += block)
    for (i64 line = 0; line < a_count; ++line)
      for (i64 column = first; column < MIN(first + block, b_count); ++column)
        out[line * stride + first_column + column] =
            widened_distance(metric, a + line * padded, b + column * padded, width);
}
