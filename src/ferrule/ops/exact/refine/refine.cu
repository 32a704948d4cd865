// The exact value of the metric for a list of pairs, one subwarp per pair.
#include "counters.cuh"
#include "subwarp.cuh"

extern "C" __global__ void __launch_bounds__(256, 4)
refine_pairs(int metric, const double* queries, const void* rows, const double* lengths, int width,
             const int* pair_queries, const int* pair_rows, int capacity, const u64* counters,
             double* distances) {
  i64 count = min(i64(counters[PAIRS]), i64(capacity));
  for (i64 pair = subwarp_index(); pair < count; pair += subwarp_count()) {
    i64 row = pair_rows[pair];
    double distance =
        exact_distance(metric, queries + i64(pair_queries[pair]) * padded_width(width),
                       static_cast<const Element*>(rows) + row * width, width,
                       normalises(metric) ? lengths[row] : 1);
    if (subwarp_lane() == 0) distances[pair] = distance;
  }
}
