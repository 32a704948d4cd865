// What the kernels of an inverted-file search hand to each other.
//
// A cost is an estimate that orders rows as the metric does, or infinity where there is no row.
// Each query has room for `capacity` groups of 32 costs, followed by each group's least.
#pragma once
#include "metric.cuh"
#include "reduce.cuh"

constexpr int GROUP = 32;

// A list that a query visits. After a query's last probe comes one that only marks the end.
struct Probe {
  int list;         // or -1
  int first_group;  // where its costs go
  int rank;         // among the list's visitors
};

// Up to a tile of one list's visitors: places `first` onwards of the probes, ordered by list.
struct Visit {
  int list, first, count;
};

// A row's cost is the pair's offset + bias - gain * (query . codes).
struct alignas(8) CodeTerms {
  float bias, gain;
};

__device__ inline int groups_for(int rows) { return (rows + GROUP - 1) / GROUP; }

// Each thread's sum of the values of lower threads. The whole block calls this.
__device__ inline int sum_before(int value, int& total) {
  __shared__ int warp_sums[32];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32, through = warp_prefix_sum(value);
  __syncthreads();
  if (lane == 31) warp_sums[warp] = through;
  __syncthreads();
  total = 0;
  for (int other = 0; other < blockDim.x / 32; ++other) {
    if (other == warp) through += total;
    total += warp_sums[other];
  }
  return through - value;
}
