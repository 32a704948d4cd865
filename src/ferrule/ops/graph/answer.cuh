// The end of a walk: measures the best nodes exactly, and lists their rows by distance, then row.
#pragma once
#include "members.cuh"
#include "shortlist.cuh"
#include "subwarp.cuh"

// How many of a list's first `most` nodes could be among the best `k` once they are measured.
// Usually that is a few more than k; among nodes that the codes cannot tell apart, it is all.
__device__ inline int count_finalists(const Shortlist& list, int most, int k,
                                      const NodeTerms* terms, float query_step, int metric,
                                      float noise) {
  Key last = list.keys[k - 1];
  if (last == NO_KEY) return count_below(list.keys, k, NO_KEY);
  float step = terms[node_in(last)].step, larger = fmaxf(step, query_step);
  float margin = noise * (is_product(metric) ? step : larger * larger);
  return count_below(list.keys, most, key_of(cost_in(last) + margin, 0x7fffffff));
}

// A finalist takes the place of its key, and its distance the same place of the spare list.
struct Finalists {
  Span* spans;
  double* distances;
  int count;

  __device__ Finalists(const Shortlist& list, int count, const Span* node_spans, const int* members)
      : spans(reinterpret_cast<Span*>(list.keys)),
        distances(reinterpret_cast<double*>(list.spare)),
        count(count) {
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      Span span = node_spans[node_in(list.keys[i])];
      spans[i] = span;
      distances[i] = members[span.start];  // the row to measure, fetched for all nodes at once
    }
    __syncthreads();
  }

  __device__ void measure(int metric, const double* query, const Element* values, int width,
                          const double* lengths) {
    for (int i = threadIdx.x / LANES; i < count; i += blockDim.x / LANES) {
      i64 row = distances[i];
      double length = normalises(metric) ? lengths[row] : 1;
      double distance = exact_distance(metric, query, values + row * width, width, length);
      __syncwarp(subwarp_mask());
      if (subwarp_lane() == 0) distances[i] = distance;
    }
    __syncthreads();
  }

  __device__ void write(double sign, const int* members, int k, i64* rows, double* found) const {
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      Span own = spans[i];
      double distance = distances[i];
      int nearer = 0, ties = 0;
      for (int other = 0; other < count && nearer < k; ++other) {
        if (sign * distances[other] < sign * distance) nearer += spans[other].count;
        ties += distances[other] == distance;
      }
      for (int member = 0; member < min(own.count, k - nearer); ++member) {
        int row = members[own.start + member], place = nearer + member;
        for (int other = 0; ties > 1 && other < count; ++other)
          if (other != i && distances[other] == distance)
            place += count_below(members + spans[other].start, spans[other].count, row);
        if (place < k) rows[place] = row, found[place] = distance;
      }
    }
  }
};
