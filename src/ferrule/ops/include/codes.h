// The int8 codes that guide an approximate search: making them, and estimating costs from them.
//
// A vector's codes lie together, padded with zeros to a multiple of CODE_ALIGNMENT. Products are
// exact and floats are added in one order, so every instruction set finds the same rows.
#pragma once
#include "groups.h"
#include "matrix.h"
#include "shortlist.h"

enum { CODE_ALIGNMENT = 64, ROWS_AT_ONCE = 4 };

typedef VECTOR(i32, STEP) StepInts;

INLINE i64 padded_codes(i64 width) { return round_up(width, CODE_ALIGNMENT); }

// So many rows stay in the first-level cache while several queries scan them.
INLINE i64 rows_per_chunk(i64 row_bytes) { return round_up(ceil_div(16 << 10, row_bytes), STEP); }

INLINE Singles singles_at(const float* vector, i64 at) { return *(const Singles*)(vector + at); }

INLINE float sum_singles(Singles sums) { return sum_lanes(CONVERT(sums, Doubles)); }

// A vector is about its codes times `step`.
struct Quantized {
  const i8* codes;
  float step;
  i32 sum;  // of the codes
};

INLINE struct Quantized quantize_singles(const float* vector, i64 padded, i8* codes) {
  SingleBits peaks = __builtin_bit_cast(u32, 0x1p-100f);  // sizes sort as their bits do
  for (i64 at = 0; at < padded; at += STEP)
    peaks = MAX(peaks, (SingleBits)ABS(singles_at(vector, at)));
  float peak = __builtin_bit_cast(float, __builtin_reduce_max(peaks)), multiplier = 127 / peak;
  StepInts sums = 0;
  for (i64 at = 0; at < padded; at += STEP) {
    // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
    StepInts whole = (StepInts)(singles_at(vector, at) * multiplier + 0x1.8p23f) - 0x4B400000;
    *(StepCodes*)(codes + at) = CONVERT(whole, StepCodes), sums += whole;
  }
  return (struct Quantized){codes, peak / 127, __builtin_reduce_add(sums)};
}

// The sums of neighbouring lanes: of `low` in the first half, and of `high` in the second.
INLINE Ints fold(Ints low, Ints high) {
  VECTOR(i32, 2 * LANES) both;
  both.lo = low, both.hi = high;
  return both.even + both.odd;
}

// The query's products with LANES rows. These are `items` of `codes`, or else its first rows, and
// the last of `count` stands in for any that are missing.
INLINE Ints multiply(struct Quantized query, const i8* codes, i64 padded, const i32* items,
                     int count) {
  Ints folded[LANES / ROWS_AT_ONCE];
  UNROLL for (int part = 0; part < LANES / ROWS_AT_ONCE; ++part) {
    const i8* rows[ROWS_AT_ONCE];
    Ints sums[ROWS_AT_ONCE];
    UNROLL for (int r = 0; r < ROWS_AT_ONCE; ++r) {
      int place = MIN(part * ROWS_AT_ONCE + r, count - 1);
      rows[r] = codes + (items ? items[place] : place) * padded, sums[r] = 0;
    }
    for (i64 at = 0; at < padded; at += sizeof(Ints)) {
      Ints own = *(const Ints*)(query.codes + at);
      UNROLL for (int r = 0; r < ROWS_AT_ONCE; ++r)
        sums[r] = dot_codes(sums[r], *(const Ints*)(rows[r] + at), own);
    }
    folded[part] = fold(fold(sums[0], sums[1]), fold(sums[2], sums[3]));
  }
  UNROLL for (int left = LANES / ROWS_AT_ONCE / 2; left > 0; left /= 2)
    UNROLL for (int i = 0; i < left; ++i) folded[i] = fold(folded[2 * i], folded[2 * i + 1]);
  return folded[0] - CODE_OFFSET * query.sum;
}

// The two terms of each of LANES rows, chosen as in `multiply`.
typedef VECTOR(float, 2 * LANES) TermPairs;

INLINE TermPairs load_terms(const float* terms, const i32* items, int count) {
  typedef VECTOR(u64, 1) Pair;
  if (!items && count == LANES) return *(const TermPairs*)terms;
  VECTOR(u64, LANES) pairs;
  UNROLL for (int lane = 0; lane < LANES; ++lane) {
    i64 place = MIN(lane, count - 1);
    pairs[lane] = ((const Pair*)terms)[items ? items[place] : place].x;
  }
  return (TermPairs)pairs;
}

INLINE u32 lanes_within(Floats costs, float limit, int count) {
  return lane_mask(costs <= limit) & ((1u << count) - 1);
}

// Offers `count` costs, of the items from `first`. With `filter`, only of the groups that pass it.
INLINE void offer_costs(Shortlist* list, Floats costs, i32 first, int count, const Groups* filter) {
  for (u32 left = lanes_within(costs, list->limit, count); left; left &= left - 1) {
    int lane = __builtin_ctz(left);
    if (costs[lane] <= list->limit && (!filter || passes(filter, first + lane, -1)))
      offer(list, key_of(costs[lane], first + lane));
  }
}
