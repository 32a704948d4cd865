// The scan: an integer product of the codes, whose sums stay in registers until the bound has
// ruled nearly all of them out.
#include "panel.h"
#include "scan.h"

// A call returns after about this many byte products, so that Python can be interrupted.
static const i64 PRODUCTS_PER_CALL = 1ll << 33, PRODUCTS_PER_REFINED_BYTE = 128;

// Where the parts of a scan's memory start. The queries' states come first.
typedef struct Layout {
  i64 codes, exact, heaps, candidates, scratch, end;
} Layout;

static Layout layout_for(i64 width, int code_bytes, i64 count, i64 k) {
  i64 padded = round_up(count, BLOCK_QUERIES);
  Layout at = {.codes = padded * (i64)sizeof(Query)};
  at.exact = round_up(at.codes + padded * code_words(width, code_bytes) * 4, CACHE_LINE);
  at.scratch = at.exact + count * padded_width(width) * 8;
  at.heaps = at.scratch + quantizer_bytes(width);
  at.candidates = at.heaps + count * k * (i64)sizeof(Ranked);
  at.end = at.candidates + count * candidate_capacity(k) * 8;
  return at;
}

INLINE Layout layout_of(const Scan* scan) {
  return layout_for(scan->rows->values.width, scan->rows->code_bytes, scan->count, scan->k);
}

// The memory of a scan, which must start on a cache line.
EXPORT i64 scan_bytes(i64 width, int code_bytes, i64 count, i64 k) {
  return layout_for(width, code_bytes, count, k).end;
}

// Quantizes the queries. Each starts from the radius, or from the k-th best of its answer so far.
// `lowest_rows`, if given, holds for each the row below which it has been answered already.
EXPORT void start_scan(Scan* scan, const i64* lowest_rows) {
  const QuantizedRows* rows = scan->rows;
  Layout at = layout_of(scan);
  char* memory = scan->memory;
  i64 width = rows->values.width, words = code_words(width, rows->code_bytes), k = scan->k;
  for (i64 index = 0; index < round_up(scan->count, BLOCK_QUERIES); ++index) {
    Query* query = (Query*)memory + index;
    *query = (Query){.limit = -INFINITY, .lowest_row = NO_ROW};
    if (index >= scan->count) continue;
    double* exact = (double*)(memory + at.exact) + index * padded_width(width);
    query->slot = scan->slots[index], query->exact = exact;
    if (!(query->valid = widen(rows->metric, &scan->queries, query->slot, exact) >= 0)) continue;
    i64 place = index % BLOCK_QUERIES;
    i32* codes = (i32*)(memory + at.codes) + (index - place) * words + place;
    query->terms = quantize_query(rows, exact, memory + at.scratch, codes, &query->line);
    query->best = (TopK){(Ranked*)(memory + at.heaps) + index * k, 0, k};
    query->candidates = (u64*)(memory + at.candidates) + index * candidate_capacity(k);
    const i32* ranges = scan->filter->ordered == rows->terms ? scan->filter->ranges : 0;
    query->first_tile = ranges ? ranges[2 * query->slot] : 0;
    query->stop_tile = ranges ? ranges[2 * query->slot + 1] : __INT_MAX__;
    query->lowest_row = lowest_passing_row(scan->filter, query->slot);
    query->lowest_row = MAX(query->lowest_row, lowest_rows ? lowest_rows[index] : 0ll);
    double threshold = k ? scan->best_distances[query->slot * k + k - 1] : scan->radius;
    query->limit = limit_for(rows->metric, threshold, query->line);
  }
}

// One panel of rows against `count` queries of a block. `count` and `code_bytes` are constants.
INLINE void scan_panel(Scan* scan, i64 position, Query* queries, const i32* query_codes, i64 words,
                       int count, int code_bytes) {
  Ints scores[BLOCK_QUERIES][BLOCK_VECTORS];
  UNROLL for (int q = 0; q < count; ++q)
    UNROLL for (int v = 0; v < BLOCK_VECTORS; ++v)
      scores[q][v] = code_bytes == 1 ? -ROW_OFFSET * queries[q].terms.code_sum : 0;
  multiply_panel(scores, scan->rows, position, query_codes, words, count, code_bytes);

  // Nothing is called until all sums have left their registers, or they would be spilled first.
  const TileTerms* tile = scan->rows->terms + position / TILE_ROWS;
  i64 at = position % TILE_ROWS;
  Floats costs[BLOCK_QUERIES][BLOCK_VECTORS];
  u32 passed = 0;
  UNROLL for (int q = 0; q < count; ++q) {
    Floats least = INFINITY;
    UNROLL for (int v = 0; v < BLOCK_VECTORS; ++v) {
      costs[q][v] = least_costs(scores[q][v], &queries[q].terms, tile, at + v * LANES);
      least = v ? lesser(least, costs[q][v]) : costs[q][v];
    }
    passed |= (u32)(lane_mask(least <= queries[q].limit) != 0) << q;
  }
  for (; UNLIKELY(passed); passed &= passed - 1)
    select_candidates(scan, queries + __builtin_ctz(passed), position, costs[__builtin_ctz(passed)]);
}

INLINE bool needs_tile(const Query* queries, const TileTerms* terms, i64 tile) {
  bool needed = false;
  UNROLL for (int q = 0; q < BLOCK_QUERIES; ++q)
    needed |= (queries[q].lowest_row <= terms[tile].highest_row) & (queries[q].first_tile <= tile) &
              (tile < queries[q].stop_tile);
  return needed;
}

// Fetches share `part` of `parts` of some memory into the second-level cache.
INLINE void prefetch_part(const void* start, i64 bytes, i64 part, i64 share) {
  for (i64 at = part * share; at < MIN(bytes, (part + 1) * share); at += CACHE_LINE)
    __builtin_prefetch((const char*)start + at, 0, 2);
}

// The tile stays in the first-level cache while all queries pass. Meanwhile the `next` is fetched.
INLINE void scan_tile(Scan* scan, i64 tile, i64 next, const i32* query_codes, int code_bytes) {
  const QuantizedRows* rows = scan->rows;
  i64 words = code_words(rows->values.width, code_bytes), tile_bytes = 4 * words * TILE_ROWS;
  i64 blocks = ceil_div(scan->count, BLOCK_QUERIES);
  i64 share = round_up(ceil_div(tile_bytes, blocks), CACHE_LINE);
  prefetch(rows->terms + next, __builtin_offsetof(TileTerms, length));
  for (i64 block = 0; block < blocks; ++block) {
    i64 first = block * BLOCK_QUERIES;
    Query* queries = (Query*)scan->memory + first;
    const i32* codes = query_codes + first * words;
    if (!needs_tile(queries, rows->terms, tile)) continue;
    if (blocks > 1) prefetch_part(rows->codes + next * TILE_ROWS * words, tile_bytes, block, share);
    for (i64 position = tile * TILE_ROWS; position < (tile + 1) * TILE_ROWS; position += PANEL_ROWS)
      if (first + 1 == scan->count) scan_panel(scan, position, queries, codes, words, 1, code_bytes);
      else scan_panel(scan, position, queries, codes, words, BLOCK_QUERIES, code_bytes);
  }
}

// Visits tile `first + step * stride % tiles` for each step from `step` up to `tiles`. It may stop
// early, as it does when the pairs could overflow, and returns the step to go on from.
EXPORT i64 scan_tiles(Scan* scan, i64 first, i64 tiles, i64 stride, i64 step) {
  enum { TILES_PER_REVIEW = 4 };
  const QuantizedRows* rows = scan->rows;
  const i32* codes = (i32*)((char*)scan->memory + layout_of(scan).codes);
  i64 start = step, refined = scan->refined, at = step * stride % tiles, reviewed = refined;
  i64 most_pairs = PRODUCTS_PER_CALL / (rows->values.width * rows->code_bytes + 64);
  while (step < tiles && (scan->k || scan->pairs + TILE_ROWS * scan->count <= scan->pair_capacity)) {
    i64 tile = first + at;
    at = at + stride < tiles ? at + stride : at + stride - tiles;
    if (rows->code_bytes == 1) scan_tile(scan, tile, first + at, codes, 1);
    else scan_tile(scan, tile, first + at, codes, 2);
    scan->scanned += TILE_ROWS, ++step;
    // Queries can only run out of patience while rows are refined faster than one may afford.
    if (step % TILES_PER_REVIEW == 0 && step < tiles && rows->terms[tile].highest_row >= 0) {
      if (scan->refined > reviewed + scan->count / 8)
        for (i64 index = 0; index < scan->count; ++index)
          defer_if_costly(scan, (Query*)scan->memory + index, rows->terms[tile].highest_row + 1);
      reviewed = scan->refined;
    }
    i64 pairs = (step - start) * TILE_ROWS * scan->count;
    if (pairs + (scan->refined - refined) * PRODUCTS_PER_REFINED_BYTE > most_pairs) break;
  }
  return step;
}

// Refines the candidates that are left. Returns how many queries are invalid or deferred, and
// writes a line of `Unanswered` in cpu.py for each.
EXPORT i64 finish_scan(Scan* scan, i64* unanswered) {
  i64 count = 0;
  for (Query* query = scan->memory; query < (Query*)scan->memory + scan->count; ++query) {
    if (query->valid && !query->deferred_at) {
      refine_candidates(scan, query, true);
      continue;
    }
    i64* line = unanswered + 4 * count++;
    line[0] = query->slot, line[1] = query->valid ? query->last_refined : -1;
    line[2] = query->valid ? query->deferred_at / query->wasted : 0;
    line[3] = scan->k ? 0 : query->next_row;
  }
  return count;
}

// Merges what the scan found into the answers. Only one scan at a time may do so for a query.
EXPORT void merge_scan(Scan* scan) {
  for (Query* query = scan->memory; query < (Query*)scan->memory + scan->count; ++query)
    if (query->best.count)
      merge_topk(scan->rows->metric, &query->best, scan->first_row, (Ranked*)query->candidates,
                 scan->best_rows + query->slot * scan->k, scan->best_distances + query->slot * scan->k);
}
