// The scan of packed bits. Its sums are the distances themselves, so nothing is left to refine.
#include "bits.h"
#include "panel.h"
#include "scan.h"

enum {
  WORDS_PER_RUN = 31,  // a byte can add up this many counts of its eight bits
  VECTORS = BLOCK_VECTORS,
};

void start_bit_query(const Scan* scan, Query* query, i32* codes, double threshold) {
  spread_words(row_at(&scan->queries, query->slot), scan->queries.width, codes, BLOCK_QUERIES);
  query->limit = (float)(i32)MIN(threshold, 8.0 * (double)scan->queries.width);
}

// Takes the rows of the panel at `position` whose distances are within the query's limit.
static void select_rows(Scan* scan, Query* query, i64 position, const Ints* distances) {
  const i32* numbers = scan->rows->terms[position / TILE_ROWS].row + position % TILE_ROWS;
  TopK* best = &query->best;
  // Ties with the k-th best can be most of the rows, but only the lower ones matter.
  i32 last = scan->k && best->count == scan->k ? (i32)best->heap[0].row : __INT_MAX__;
  u64 rows = 0;
  UNROLL for (int v = 0; v < VECTORS; ++v) {
    Ints loses_ties = ((const Ints*)numbers)[v] > last;  // -1 where true
    rows |= (u64)lane_mask(distances[v] - loses_ties <= (i32)query->limit) << v * LANES;
  }
  for (; rows; rows &= rows - 1) {
    int at = __builtin_ctzll(rows);
    i32 row = numbers[at], distance = ((const i32*)distances)[at];
    if (row < query->lowest_row || !passes(scan->filter, query->slot, row)) continue;
    if (!scan->k) add_pair(scan, query, row, distance);
    else if (offer(best, (Ranked){distance, row})) query->limit = (float)best->heap[0].key;
  }
}

// For one panel of rows and `count` queries of a block. `count` and `by_lane` are constants.
INLINE void count_differences(Ints sums[BLOCK_QUERIES][VECTORS], const Ints* rows, const i32* codes,
                              i64 words, int count, bool by_lane) {
  for (i64 word = 0; word < words; ++word, rows += VECTORS, codes += BLOCK_QUERIES)
    UNROLL for (int q = 0; q < count; ++q)
      UNROLL for (int v = 0; v < VECTORS; ++v)
        sums[q][v] += by_lane ? ones_by_lane(rows[v] ^ codes[q]) : differences_by_byte(rows[v], codes[q]);
}

INLINE void scan_panel(Scan* scan, i64 position, Query* queries, const i32* codes, int count,
                       bool by_lane) {
  i64 words = code_words(scan->rows->values.width, 1);
  const Ints* rows = (const Ints*)(scan->rows->codes + position * words);
  Ints sums[BLOCK_QUERIES][VECTORS];
  UNROLL for (int at = 0; at < count * VECTORS; ++at) sums[at / VECTORS][at % VECTORS] = 0;
  if (by_lane) count_differences(sums, rows, codes, words, count, true);
  for (i64 first = 0; !by_lane && first < words; first += WORDS_PER_RUN) {
    Ints bytes[BLOCK_QUERIES][VECTORS];
    UNROLL for (int at = 0; at < count * VECTORS; ++at) bytes[at / VECTORS][at % VECTORS] = 0;
    count_differences(bytes, rows + first * VECTORS, codes + first * BLOCK_QUERIES,
                      MIN(words - first, (i64)WORDS_PER_RUN), count, false);
    UNROLL for (int q = 0; q < count; ++q)
      UNROLL for (int v = 0; v < VECTORS; ++v) sums[q][v] += sum_bytes(bytes[q][v]);
  }

  // As in scan.c, nothing is called until all sums have left their registers.
  Ints distances[BLOCK_QUERIES][VECTORS];
  u32 passed = 0;
  UNROLL for (int q = 0; q < count; ++q) {
    Ints least = sums[q][0];
    UNROLL for (int v = 0; v < VECTORS; ++v) least = MIN(least, distances[q][v] = sums[q][v]);
    passed |= (u32)(lane_mask(CONVERT(least, Floats) <= queries[q].limit) != 0) << q;
  }
  for (; UNLIKELY(passed); passed &= passed - 1)
    select_rows(scan, queries + __builtin_ctz(passed), position, distances[__builtin_ctz(passed)]);
}

INLINE void scan_block(Scan* scan, i64 tile, Query* queries, const i32* codes, i64 count) {
  enum { FEW = 2 };  // so many queries leave the registers that counting by byte needs
  bool by_lane = MAY_COUNT_BY_LANE && scan->rows->counts_by_lane;
  for (i64 position = tile * TILE_ROWS; position < (tile + 1) * TILE_ROWS; position += PANEL_ROWS) {
    if (by_lane && count == 1) scan_panel(scan, position, queries, codes, 1, true);
    else if (by_lane) scan_panel(scan, position, queries, codes, BLOCK_QUERIES, true);
    else if (count == 1) scan_panel(scan, position, queries, codes, 1, false);
    else
      for (i64 q = 0; q < count; q += FEW) scan_panel(scan, position, queries + q, codes + q, FEW, false);
  }
}

// A share of the `next` tile is fetched before each block of queries.
void scan_bit_tile(Scan* scan, i64 tile, i64 next, const i32* query_codes) {
  const QuantizedRows* rows = scan->rows;
  i64 words = code_words(rows->values.width, 1);
  i64 share = words * TILE_ROWS / ceil_div(scan->count, BLOCK_QUERIES);
  const i32* ahead = rows->codes + next * TILE_ROWS * words;
  __builtin_prefetch(rows->terms + next);
  for (i64 first = 0; first < scan->count; first += BLOCK_QUERIES, ahead += share) {
    Query* queries = (Query*)scan->memory + first;
    if (!needs_tile(queries, rows->terms, tile)) continue;
    prefetch_to_second_level(ahead, 4 * share);
    i64 count = MIN(scan->count - first, (i64)BLOCK_QUERIES);
    scan_block(scan, tile, queries, query_codes + first * words, count);
  }
}
