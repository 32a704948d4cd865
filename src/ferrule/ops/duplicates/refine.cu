// The exact value of the metric for pairs of stored rows, one subwarp per pair.
#include "subwarp.cuh"

#ifndef VISITOR
#define VISITOR Element
#endif

template <class T>
__device__ inline double length_of(int metric, const T* row, int width) {
  return normalises(metric) ? sqrt(squared_length(row, width)) : 1;
}

// `scratch` has a padded vector for each subwarp. A lane reads back only the quads that it wrote.
extern "C" __global__ void __launch_bounds__(256)
refine_visits(int metric, const void* visitors, const void* members, int width,
              const int* pair_visitors, const int* pair_members, int count, double* scratch,
              double* distances) {
  double* query = scratch + subwarp_index() * padded_width(width);
  for (i64 pair = subwarp_index(); pair < count; pair += subwarp_count()) {
    auto* visitor = static_cast<const VISITOR*>(visitors) + i64(pair_visitors[pair]) * width;
    auto* member = static_cast<const Element*>(members) + i64(pair_members[pair]) * width;
    Normaliser normalise(normalises(metric), length_of(metric, visitor, width));
    for_each_quad(visitor, width, [&](int at, Quad<double> quad) {
      *reinterpret_cast<Quad<double>*>(query + at) = normalise(quad);
    });
    double distance = exact_distance(metric, query, member, width, length_of(metric, member, width));
    if (subwarp_lane() == 0) distances[pair] = distance;
  }
}
