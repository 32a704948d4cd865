// The scan of packed bits. Its sums are the distances themselves, so nothing is left to refine.
#include "bits.h"
#include "scan.h"

enum { WORDS_PER_RUN = 31 };  // a byte can add up this many counts of its eight bits

typedef Ints Sums[BLOCK_QUERIES][BLOCK_VECTORS];

// Some queries of a block against the rows. All but the pointers are constants.
typedef struct Pass {
  Query* queries;
  const i32* codes;
  int count;
  bool by_lane;  // whether one instruction counts a lane's bits
  bool fetches;  // the next tile, along the way
} Pass;

void start_bit_query(const Scan* scan, Query* query, i32* codes, double threshold) {
  spread_words(row_at(&scan->queries, query->slot), scan->queries.width, codes, BLOCK_QUERIES);
  query->limit = (float)(i32)MIN(threshold, 8.0 * (double)scan->queries.width);
}

// Takes the rows of the panel at `position` whose distances are within the query's limit.
static void select_rows(Scan* scan, Query* query, i64 position, const Ints* distances) {
  const i32* numbers = scan->rows->terms[position / TILE_ROWS].row + position % TILE_ROWS;
  TopK* best = &query->best;
  // Most rows may tie with the k-th best, but only the lower ones matter.
  i32 last = scan->k && best->count == scan->k ? (i32)best->heap[0].row : __INT_MAX__;
  u64 rows = 0;
  UNROLL for (int v = 0; v < BLOCK_VECTORS; ++v) {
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

// The differing bits in a panel's words from `first` to `stop`: for each lane, or else each byte.
INLINE void count_differences(Sums sums, Pass pass, const Ints* panel, i64 first, i64 stop,
                              i64 ahead) {
  UNROLL for (int q = 0; q < pass.count; ++q)
    UNROLL for (int v = 0; v < BLOCK_VECTORS; ++v) sums[q][v] = 0;
  for (i64 word = first; word < stop; ++word) {
    const Ints* rows = panel + word * BLOCK_VECTORS;
    const i32* codes = pass.codes + word * BLOCK_QUERIES;
    if (pass.fetches) prefetch((const i32*)rows + ahead, 4 * PANEL_ROWS);
    UNROLL for (int q = 0; q < pass.count; ++q)
      UNROLL for (int v = 0; v < BLOCK_VECTORS; ++v)
        sums[q][v] += pass.by_lane ? ones_by_lane(rows[v] ^ codes[q])
                                   : differences_by_byte(rows[v], codes[q]);
  }
}

INLINE void scan_panel(Scan* scan, Pass pass, i64 position, i64 words, i64 ahead) {
  const Ints* panel = (const Ints*)(scan->rows->codes + position * words);
  Sums sums, bytes, distances;
  count_differences(sums, pass, panel, 0, pass.by_lane ? words : 0, ahead);
  for (i64 first = 0; !pass.by_lane && first < words; first += WORDS_PER_RUN) {
    count_differences(bytes, pass, panel, first, MIN(first + WORDS_PER_RUN, words), ahead);
    UNROLL for (int q = 0; q < pass.count; ++q)
      UNROLL for (int v = 0; v < BLOCK_VECTORS; ++v) sums[q][v] += sum_bytes(bytes[q][v]);
  }

  // As in scan.c, nothing is called until all sums have left their registers.
  u32 passed = 0;
  UNROLL for (int q = 0; q < pass.count; ++q) {
    Ints least = sums[q][0];
    UNROLL for (int v = 0; v < BLOCK_VECTORS; ++v) least = MIN(least, distances[q][v] = sums[q][v]);
    passed |= (u32)(lane_mask(CONVERT(least, Floats) <= pass.queries[q].limit) != 0) << q;
  }
  for (; UNLIKELY(passed); passed &= passed - 1) {
    int q = __builtin_ctz(passed);
    select_rows(scan, pass.queries + q, position, distances[q]);
  }
}

INLINE void scan_tile(Scan* scan, Pass pass, i64 tile, i64 next) {
  i64 words = code_words(scan->rows->values.width, 1), ahead = (next - tile) * TILE_ROWS * words;
  for (i64 position = tile * TILE_ROWS; position < (tile + 1) * TILE_ROWS; position += PANEL_ROWS)
    scan_panel(scan, pass, position, words, ahead);
}

INLINE void scan_blocks(Scan* scan, i64 tile, i64 next, const i32* query_codes, bool by_lane) {
  const QuantizedRows* rows = scan->rows;
  const int step = by_lane ? BLOCK_QUERIES : 2;  // counting by byte takes more registers
  i64 words = code_words(rows->values.width, 1);
  // One query is bound by memory, and asking whether it needs the tile would read one more line.
  bool may_skip = scan->count > 1 || scan->filter->ranges, fetched = false;
  for (i64 first = 0; first < scan->count; first += BLOCK_QUERIES) {
    Query* queries = (Query*)scan->memory + first;
    if (may_skip && !needs_tile(queries, rows->terms, tile)) continue;
    for (i64 q = 0; q < BLOCK_QUERIES && first + q < scan->count; q += step, fetched = true) {
      const i32* codes = query_codes + first * words + q;
      Query* own = queries + q;
      if (scan->count == 1) scan_tile(scan, (Pass){own, codes, 1, by_lane, true}, tile, next);
      else if (fetched) scan_tile(scan, (Pass){own, codes, step, by_lane, false}, tile, next);
      else scan_tile(scan, (Pass){own, codes, step, by_lane, true}, tile, next);
    }
  }
  if (may_skip) __builtin_prefetch(rows->terms + next);
}

void scan_bit_tile(Scan* scan, i64 tile, i64 next, const i32* query_codes) {
  bool by_lane = MAY_COUNT_BY_LANE && scan->rows->counts_by_lane;
  if (by_lane) scan_blocks(scan, tile, next, query_codes, true);
  else scan_blocks(scan, tile, next, query_codes, false);
}
