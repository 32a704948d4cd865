// The last step of an approximate search, by one block for one query: computes the exact distances
// of the finalists, and writes their best k rows in order. refine.c does the same on the CPU.
#pragma once
#include "groups.cuh"
#include "ranked.cuh"
#include "subwarp.cuh"

// How many of `count` places satisfy `holds`, which is true up to some place and false from there.
template <class Predicate>
__device__ inline int count_while(int count, Predicate holds) {
  int low = 0;
  while (low < count) {
    int middle = (low + count) / 2;
    if (holds(middle)) low = middle + 1;
    else count = middle;
  }
  return low;
}

// The k places of this block's query, which start as padding.
struct Answer {
  i64* rows;
  double* distances;
  int k;

  __device__ Answer(int metric, int k, i64* all_rows, double* all_distances)
      : rows(all_rows + i64(blockIdx.x) * k), distances(all_distances + i64(blockIdx.x) * k), k(k) {
    for (int i = threadIdx.x; i < k; i += blockDim.x)
      rows[i] = -1, distances[i] = metric_sign(metric) * infinity();
  }
};

// `spans` holds the finalists' members, and `keys` has room for a number each, in shared memory.
// A whole subwarp calls distance_of(finalist, row) with the finalist's first row.
template <class Distance>
__device__ inline void refine_and_rank(int metric, const Span* spans, double* keys, int count,
                                       const int* members, Distance distance_of, Answer answer) {
  double sign = metric_sign(metric);
  __syncthreads();
  // Fetching all row numbers at once keeps that wait out of the subwarps' loop.
  for (int i = threadIdx.x; i < count; i += blockDim.x) keys[i] = members[spans[i].start];
  __syncthreads();
  for (int i = threadIdx.x / LANES; i < count; i += blockDim.x / LANES) {
    double distance = distance_of(i, i64(keys[i]));
    __syncwarp(subwarp_mask());
    if (subwarp_lane() == 0) keys[i] = sign * distance;
  }
  __syncthreads();

  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    Span span = spans[i];
    double key = keys[i];
    int nearer = 0, ties = 0;
    for (int other = 0; other < count && nearer < answer.k; ++other) {
      if (keys[other] < key) nearer += spans[other].count;
      ties += keys[other] == key;
    }
    for (int member = 0; member < min(span.count, answer.k - nearer); ++member) {
      Ranked own{key, members[span.start + member]};
      int place = nearer + member;
      for (int other = 0; ties > 1 && other < count; ++other)
        if (other != i && keys[other] == key)
          place += count_while(spans[other].count, [&](int n) {
            return Ranked{key, members[spans[other].start + n]} < own;
          });
      if (place < answer.k) answer.rows[place] = own.row, answer.distances[place] = sign * key;
    }
  }
}
