// Whether a row may be in a query's answer, as in pair_filter.py. Rows count by their position in
// the quantized copy, and queries by their place in the batch.
#pragma once
#include "ptx_common.cuh"

struct alignas(16) Interval {
  i64 low, high;

  __device__ bool holds(i64 key) const { return low <= key && key <= high; }
};

struct KeyTests {
  const i64* keys;            // by test, then position
  const Interval* intervals;  // by query, then test
  int positions, count, first_negated;

  __device__ bool passes(int query, int position) const {
    bool passed = true;
    for (int test = 0; test < count; ++test)
      passed &= intervals[i64(query) * count + test].holds(keys[i64(test) * positions + position]) ==
                (test < first_negated);
    return passed;
  }

  // A bit for each row that passes, of four pairs that are eight rows apart.
  __device__ unsigned passing_octet(int query, int first) const {
    struct alignas(16) Pair {
      i64 keys[2];
    };
    unsigned passed = 0xff;
#pragma unroll 1
    for (int test = 0; test < count; ++test) {
      Interval interval = intervals[i64(query) * count + test];
      const Pair* pairs = reinterpret_cast<const Pair*>(keys + i64(test) * positions + first);
      unsigned inside = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        Pair pair = pairs[4 * i];
        inside |= (interval.holds(pair.keys[0]) | interval.holds(pair.keys[1]) << 1) << 2 * i;
      }
      passed &= test < first_negated ? inside : ~inside;
    }
    return passed;
  }
};

// A hash set with linear probing, in which 0 is empty. Queries and rows go by their numbers.
struct ExcludedPairs {
  const u64* table;
  i64 size;

  __device__ u64 entry_for(int query, int row) const { return ~(u64(query) << 32 | u64(row)); }

  __device__ i64 first_place(u64 entry) const {
    constexpr u64 GOLDEN = 0x9e3779b97f4a7c15ull;
    entry *= GOLDEN;
    return __umul64hi((entry ^ entry >> 32) * GOLDEN, size);
  }

  __device__ i64 next_place(i64 place) const { return place + 1 < size ? place + 1 : 0; }

  __device__ bool holds(int query, int row) const {
    if (!size) return false;
    u64 entry = entry_for(query, row);
    i64 place = first_place(entry);
    while (table[place] && table[place] != entry) place = next_place(place);
    return table[place];
  }
};
