// Keeps only the members that a filter allows, at the front of their span. One thread per group.
#include "groups.cuh"
#include "ptx_common.cuh"

extern "C" __global__ void filter_groups(const Span* spans, const int* members, int groups,
                                         const u8* allowed, Span* kept_spans, int* kept_members) {
  i64 group = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  Span own = group < groups ? spans[group] : Span{0, 0};
  int lane = threadIdx.x % 32, own_kept = 0;
  if (own.count == 1) own_kept = allowed[kept_members[own.start] = members[own.start]] != 0;
  // The whole warp shares each larger group, as one may hold most of the rows.
  for (unsigned left = __ballot_sync(WHOLE_WARP, own.count > 1); left; left &= left - 1) {
    int owner = __ffs(left) - 1, kept = 0;
    Span span = spans[group - lane + owner];
    for (int first = 0; first < span.count; first += 32) {
      int row = first + lane < span.count ? members[span.start + first + lane] : -1;
      bool passes = row >= 0 && allowed[row];
      unsigned passing = __ballot_sync(WHOLE_WARP, passes);
      if (passes) kept_members[span.start + kept + __popc(passing & ((1u << lane) - 1))] = row;
      kept += __popc(passing);
    }
    if (lane == owner) own_kept = kept;
  }
  if (group < groups) kept_spans[group] = {own.start, own_kept};
}
