// Sums, minima and maxima across a warp or a block.
#pragma once
#include "ptx_common.cuh"

template <class T, class Combine>
__device__ inline T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int step = 16; step > 0; step /= 2)
    value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, step));
  return value;
}

// The sum over this lane and those before it.
__device__ inline int warp_prefix_sum(int value) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    int before = __shfl_up_sync(WHOLE_WARP, value, step);
    if (threadIdx.x % 32 >= step) value += before;
  }
  return value;
}

// Whole warps fold their values into shared memory. The total is ready after __syncthreads().
template <class T>
__device__ inline void block_add(T* total, T value) {
  value = warp_reduce(value, [](T a, T b) { return a + b; });
  if (threadIdx.x % 32 == 0) atomicAdd(total, value);
}

template <class T>
__device__ inline void block_min(T* total, T value) {
  value = warp_reduce(value, [](T a, T b) { return min(a, b); });
  if (threadIdx.x % 32 == 0) atomicMin(total, value);
}

template <class T>
__device__ inline void block_max(T* total, T value) {
  value = warp_reduce(value, [](T a, T b) { return max(a, b); });
  if (threadIdx.x % 32 == 0) atomicMax(total, value);
}
