// Scores of any type as items that sort best first, and a block's ways to sort and thin them.
//
// BITS is the unsigned type as wide as a score. INFINITY_BITS is 0 for integers.
#pragma once
#include "reduce.cuh"

using Bits = BITS;
#if WIDE
using Key = u64;
#else
using Key = unsigned;
#endif

constexpr int KEY_BITS = 8 * sizeof(Key);
constexpr int SPARE_BITS = KEY_BITS - 8 * sizeof(Bits);
constexpr Key SIGN = Key(1) << (KEY_BITS - 1);

// Smaller is better, and both zeros are equal. A NaN gets 0, which no other float does, so that a
// row's first NaN comes out as its best item and needs no search of its own.
__device__ inline Key key_of(Bits stored, bool largest) {
  Key bits = Key(stored) << SPARE_BITS, flip = largest ? ~Key(0) : 0;
  if (!INFINITY_BITS) return bits ^ (SIGNED ? SIGN : 0) ^ flip;
  Key size = bits & ~SIGN;
  return size > Key(INFINITY_BITS) << SPARE_BITS ? 0
                                                 : (bits & SIGN ? SIGN - size : bits | SIGN) ^ flip;
}

struct alignas(2 * sizeof(Key)) Item {
  unsigned column;
  Key key;

  static constexpr int DIGITS = sizeof(Key) + sizeof(unsigned);

  // Worse than any real item.
  __device__ static Item filler() { return Item{~0u, ~Key(0)}; }

  __device__ bool operator<(const Item& other) const {
    if (WIDE) return key < other.key || (key == other.key && column < other.column);
    return (u64(key) << 32 | column) < (u64(other.key) << 32 | other.column);
  }

  // Byte `place` of the key and then the column, from the most significant.
  __device__ unsigned digit(int place) const {
    int after = 8 * (DIGITS - 1 - place);
    return (after >= 32 ? unsigned(key >> (after - 32)) : column >> after) & 0xff;
  }

  __device__ void toggle_digit(int place, unsigned bits) {
    int after = 8 * (DIGITS - 1 - place);
    if (after >= 32) key ^= Key(bits) << (after - 32);
    else column ^= bits << after;
  }
};

#include "sort.cuh"

// Radix selection: a threshold that `least` to `most` of the items reach. They must be distinct,
// and more than `most`.
__device__ inline Item find_threshold(const Item* items, int count, int least, int most) {
  __shared__ int counts[256];
  // Aligned, or the one wide load of all three would take in a counter that is being cleared.
  __shared__ struct alignas(16) { int bin, before, through; } chosen;
  Item low{0, 0}, high = Item::filler();
  for (int place = 0, before = 0;; ++place) {
    for (int bin = threadIdx.x; bin < 256; bin += blockDim.x) counts[bin] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      Item item = items[i];
      if (!(item < low) && !(high < item)) atomicAdd(&counts[item.digit(place)], 1);
    }
    __syncthreads();
    if (threadIdx.x < 32) {
      int first = 8 * threadIdx.x, own = 0;
      for (int bin = first; bin < first + 8; ++bin) own += counts[bin];
      int seen = before + warp_prefix_sum(own) - own;
      for (int bin = first; bin < first + 8; seen += counts[bin++])
        if (seen < least && seen + counts[bin] >= least)
          chosen = {bin, seen, seen + counts[bin]};
    }
    __syncthreads();
    low.toggle_digit(place, chosen.bin);
    high.toggle_digit(place, chosen.bin ^ 0xff);
    before = chosen.before;
    if (chosen.through <= most) return high;
  }
}

// Moves the items that reach `threshold` to the front, and leaves their number in `kept`.
__device__ inline void keep_up_to(Item threshold, Item* items, int count, int* kept) {
  if (threadIdx.x == 0) *kept = 0;
  for (int first = 0; first < count; first += blockDim.x) {
    int i = first + threadIdx.x;
    Item item = i < count ? items[i] : threshold;
    __syncthreads();  // a place is written only after the round that read it
    if (i < count && !(threshold < item)) items[atomicAdd(kept, 1)] = item;
  }
  __syncthreads();
}
