// The Hamming distance between two rows of packed bits, as they are stored.
#pragma once
#include "base.h"

INLINE i64 differing_bits(const u8* a, const u8* b, i64 width) {
  typedef u64 Word __attribute__((aligned(1), may_alias));
  i64 count = 0, at = 0;
  for (; at + 32 <= width; at += 32)
    UNROLL for (int part = 0; part < 32; part += 8)
      count += __builtin_popcountll(*(const Word*)(a + at + part) ^ *(const Word*)(b + at + part));
  UNROLL for (int part = 0; part < 3; ++part, at += 8) {
    if (at + 8 > width) break;
    count += __builtin_popcountll(*(const Word*)(a + at) ^ *(const Word*)(b + at));
  }
#pragma clang loop vectorize(disable)
  for (; at < width; ++at) count += __builtin_popcount(a[at] ^ b[at]);
  return count;
}

// Copies a row as 32-bit words that lie `stride` apart. The last is filled up with zeros.
INLINE void spread_words(const u8* row, i64 width, i32* words, i64 stride) {
  typedef i32 Word __attribute__((aligned(1), may_alias));
  i64 at = 0;
  for (; at + 4 <= width; at += 4, words += stride) *words = *(const Word*)(row + at);
  if (at < width) *words = 0;
  for (; at < width; ++at) *words |= row[at] << at % 4 * 8;
}
