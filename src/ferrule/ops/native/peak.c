// The yardstick of the benchmarks: int8 products on registers alone, as fast as the processor can.
#include "simd.h"

// Returns how many products of bytes it made.
EXPORT i64 multiply_bytes(i64 rounds, i32* sink) {
  enum { SUMS = BLOCK_QUERIES * BLOCK_VECTORS };
  Ints sums[SUMS], rows = sink[0], queries = sink[0];
  UNROLL for (int at = 0; at < SUMS; ++at) sums[at] = at;
  for (i64 round = 0; round < rounds; ++round)
    UNROLL for (int at = 0; at < SUMS; ++at) {
      // For all the compiler knows, this changes the rows, so it cannot reuse a product.
#ifdef __x86_64__
      __asm__ volatile("" : "+v"(rows));
#else
      __asm__ volatile("" : "+w"(rows));
#endif
      sums[at] = dot_bytes(sums[at], rows, queries);
    }
  UNROLL for (int at = 0; at < SUMS; ++at) sink[0] ^= __builtin_reduce_add(sums[at]);
  return rounds * SUMS * LANES * 4;
}
