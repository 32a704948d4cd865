// Tests a thread's scores against lower bounds, 32 at a time, into one word of bits.
#pragma once
#include "tiles.cuh"

constexpr int WORD_ROWS = 128;  // four neighbouring lanes have a word each for this many rows

// The row of a bit, among those that the four lanes share.
__device__ inline int row_of_bit(int lane, int bit) { return bit / 2 * 8 + lane % 4 * 2 + bit % 2; }

struct alignas(8) TwoLows {
  Score at[2];
};

// Calls visit(bit, low - score) for the rows of one word. Rounding a float difference cannot carry
// it past the float that it is compared with.
template <int HALF, int SUMS, class Visit>
__device__ inline void for_each_bound(const Score (&sums)[SUMS], int word, const Score* lows,
                                      Visit visit) {
  const TwoLows* own = reinterpret_cast<const TwoLows*>(lows + word * WORD_ROWS) + threadIdx.x % 4;
#pragma unroll
  for (int j = 0; j < 16; ++j) {
    TwoLows low = own[4 * j];
#pragma unroll
    for (int b = 0; b < 2; ++b) visit(2 * j + b, low.at[b] - sums[64 * word + 4 * j + 2 * HALF + b]);
  }
}

template <int HALF, int SUMS>
__device__ inline unsigned rows_within(const Score (&sums)[SUMS], int word, const Score* lows,
                                       Score limit) {
  unsigned bits = 0;
  for_each_bound<HALF>(sums, word, lows, [&](int bit, Score bound) {
    if (bound <= limit) bits |= 1u << bit;
  });
  return bits;
}

// As rows_within(...) != 0, in a third of the instructions. Four minima are in flight at once.
template <int HALF, int SUMS>
__device__ inline bool any_within(const Score (&sums)[SUMS], int word, const Score* lows,
                                  Score limit) {
  Score least[4];
  for_each_bound<HALF>(sums, word, lows, [&](int bit, Score bound) {
    least[bit % 4] = bit < 4 ? bound : min(least[bit % 4], bound);
  });
  return min(min(least[0], least[1]), min(least[2], least[3])) <= limit;
}
