// Finds one query's lowest costs with one block, reading few groups besides those that hold them.
#pragma once
#include "probes.cuh"

// Keys order by cost and then by slot, so no two are equal and every choice is repeatable.
__device__ inline u64 key_of(float cost, int slot) {
  unsigned bits = __float_as_uint(cost + 0.0f);
  return u64(bits ^ (int(bits) >> 31 | 0x80000000u)) << 32 | unsigned(slot);
}

constexpr u64 LAST_FINITE_KEY = (0xff800000ull << 32) - 1;

// A radix selection: a bound that `want` to `room` keys do not exceed, or `high` if there are too
// few. keys.each(bound, visit) must visit at least those up to the bound.
template <class Keys>
__device__ inline u64 narrow(const Keys& keys, u64 high, int want, int room) {
  constexpr int BUCKETS = 256, OWN = BUCKETS / 32;
  __shared__ int sizes[BUCKETS];
  int lane = threadIdx.x % 32, below = 0;
  for (u64 low = 0;;) {
    int shift = max(0, 56 - __clzll(high - low));
    __syncthreads();
    for (int i = threadIdx.x; i < BUCKETS; i += blockDim.x) sizes[i] = 0;
    __syncthreads();
    keys.each(high, [&](u64 key) {
      if (key >= low && key <= high) atomicAdd(&sizes[(key - low) >> shift], 1);
    });
    __syncthreads();

    // Every warp finds the bucket of the wanted key for itself, which saves a barrier.
    int own = 0;
    for (int i = 0; i < OWN; ++i) own += sizes[OWN * lane + i];
    int through = warp_prefix_sum(own);
    unsigned reached = __ballot_sync(WHOLE_WARP, below + through >= want);
    if (!reached) return high;
    int owner = __ffs(reached) - 1, bucket = OWN * owner;
    below += __shfl_sync(WHOLE_WARP, through - own, owner);
    while (below + sizes[bucket] < want) below += sizes[bucket++];
    low += u64(bucket) << shift;
    high = low + min(high - low, (1ull << shift) - 1);
    if (below + sizes[bucket] <= room) return high;
  }
}

struct Minima {
  const float* values;
  int groups;

  template <class Visitor>
  __device__ void each(u64, Visitor visit) const {
    for (int i = threadIdx.x; i < groups; i += blockDim.x) visit(key_of(values[i], i));
  }
};

class Costs {
  const float* costs;
  Minima minima;

 public:
  __device__ Costs(const float* all, int capacity, int query, int groups)
      : costs(all + i64(query) * capacity * (GROUP + 1)),
        minima{costs + i64(capacity) * GROUP, groups} {}

  // Eight lanes read a group. Neighbouring groups are often all good, so other lanes read each.
  template <class Visitor>
  __device__ void each(u64 bound, Visitor visit) const {
    int lane = threadIdx.x % 8, subwarp = threadIdx.x / 8, subwarps = blockDim.x / 8;
    for (int first = 0; first < minima.groups; first += blockDim.x) {
      int own = first + lane * subwarps + subwarp;
      bool good = own < minima.groups && key_of(minima.values[own], 0) <= bound;
      unsigned left = __ballot_sync(WHOLE_WARP, good) >> subwarp % 4 * 8 & 0xff;
      for (; left; left &= left - 1) {
        int slot = (first + (__ffs(left) - 1) * subwarps + subwarp) * GROUP + 4 * lane;
        float4 four = *reinterpret_cast<const float4*>(costs + slot);
        visit(key_of(four.x, slot));
        visit(key_of(four.y, slot + 1));
        visit(key_of(four.z, slot + 2));
        visit(key_of(four.w, slot + 3));
      }
    }
  }

  // Calls take(slot) for the lowest `want` to `room` costs, or for all if there are fewer.
  template <class Take>
  __device__ void lowest(int want, int room, Take take) const {
    // The best `want` groups hold `want` costs no higher than their minima.
    u64 bound = LAST_FINITE_KEY;
    if (minima.groups > want) bound = narrow(minima, bound, want, 2 * want) | 0xffffffffu;
    bound = narrow(*this, bound, want, room);
    each(bound, [&](u64 key) {
      if (key <= bound) take(int(unsigned(key)));
    });
    __syncthreads();
  }
};
