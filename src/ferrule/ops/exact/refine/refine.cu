// The exact value of the metric for a list of pairs, one subwarp per pair.
#include "counters.cuh"
#include "subwarp.cuh"

// A subwarp takes a run of pairs, one to a lane, so that it knows the next row while it waits for
// this one. A pair whose row is -1 gets a NaN, which no merge takes.
extern "C" __global__ void __launch_bounds__(256, 4)
refine_pairs(int metric, const double* queries, const void* rows, const double* lengths, int width,
             const int* pair_queries, const int* pair_rows, int capacity, const u64* counters,
             double* distances) {
  int count = min(i64(counters[PAIRS]), i64(capacity)), subwarps = subwarp_count();
  if (count == 0) return;
  int each = (count - 1) / subwarps + 1, rounds = (each - 1) / LANES + 1;
  int run = (each - 1) / rounds + 1, lane = subwarp_lane();
  const Element* stored = static_cast<const Element*>(rows);
  auto of_lane = [](int value, int at) { return __shfl_sync(subwarp_mask(), value, at, LANES); };
  for (i64 first = subwarp_index() * run; first < count; first += subwarps * run) {
    bool present = lane < run && first + lane < count;
    int own_row = present ? pair_rows[first + lane] : -1;
    int own_query = present ? pair_queries[first + lane] : 0;
    if (present && own_row < 0) distances[first + lane] = infinity() - infinity();
    unsigned left = __ballot_sync(subwarp_mask(), own_row >= 0) & subwarp_mask();
    while (left) {
      int at = (__ffs(left) - 1) % LANES, ahead = lane * (128 / sizeof(Element));
      left &= left - 1;
      i64 row = of_lane(own_row, at), next = of_lane(own_row, __ffs(left) - 1);
      if (left && ahead < width) prefetch_to_l2(stored + next * width + ahead);
      double distance =
          exact_distance(metric, queries + i64(of_lane(own_query, at)) * padded_width(width),
                         stored + row * width, width, normalises(metric) ? lengths[row] : 1);
      if (lane == 0) distances[first + at] = distance;
    }
  }
}
