// Tests a thread's scores against lower bounds, 32 at a time, into one word of bits.
#pragma once
#include "tiles.cuh"

constexpr int WORD_ROWS = 128;  // four neighbouring lanes have a word each for this many rows

// The row of a bit, among those that the four lanes share.
__device__ inline int row_of_bit(int lane, int bit) { return bit / 2 * 8 + lane % 4 * 2 + bit % 2; }

// The rows of word `word` whose low - score is at most `limit`. Rounding the difference keeps every
// such row, because it cannot carry a value past a float.
template <int HALF, int SUMS>
__device__ inline unsigned rows_within(const float (&sums)[SUMS], int word, const float* lows,
                                       float limit) {
  const float2* own = reinterpret_cast<const float2*>(lows + word * WORD_ROWS) + threadIdx.x % 4;
  unsigned bits = 0;
#pragma unroll
  for (int j = 0; j < 16; ++j) {
    float2 low = own[4 * j];
    int at = 64 * word + 4 * j + 2 * HALF;
    if (low.x - sums[at] <= limit) bits |= 1u << 2 * j;
    if (low.y - sums[at + 1] <= limit) bits |= 2u << 2 * j;
  }
  return bits;
}
