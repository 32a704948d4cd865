// The product of one panel of rows with a block of queries, and the bound that follows from it.
#pragma once
#include "exact/quantize/quantize.h"

INLINE void prefetch_to_second_level(const void* start, i64 bytes) {
  for (i64 at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch((const char*)start + at, 0, 2);
}

// Adds the products with `count` queries to `scores`. `count` and `code_bytes` are constants.
// Meanwhile it fetches the panel that is `ahead` positions further on, unless that is 0.
INLINE void multiply_panel(Ints scores[BLOCK_QUERIES][BLOCK_VECTORS], const QuantizedRows* rows,
                           i64 position, const i32* query_codes, i64 words, int count,
                           int code_bytes, i64 ahead) {
  const Ints* row_codes = (const Ints*)(rows->codes + position * words);
  for (i64 word = 0; word < words; ++word) {
    if (ahead) prefetch((const i32*)row_codes + ahead * words, 4 * PANEL_ROWS);
    UNROLL for (int q = 0; q < count; ++q)
      UNROLL for (int v = 0; v < BLOCK_VECTORS; ++v)
        scores[q][v] = (code_bytes == 1 ? dot_bytes : dot_shorts)(scores[q][v], row_codes[v],
                                                                  (Ints)query_codes[q]);
    row_codes += BLOCK_VECTORS, query_codes += BLOCK_QUERIES;
  }
}

// No pair costs less than this. The terms allow for this arithmetic's rounding, fused or not.
INLINE Floats least_costs(Ints scores, const Terms* query, const TileTerms* tile, i64 at) {
#pragma clang fp contract(fast)
  Floats products = CONVERT(scores, Floats) * *(const Floats*)(tile->step + at);
  Floats costs = *(const Floats*)(tile->bias + at) - products * query->step;
  costs = costs - *(const Floats*)(tile->error + at) * query->norm;
  return costs - *(const Floats*)(tile->norm + at) * query->error;
}
