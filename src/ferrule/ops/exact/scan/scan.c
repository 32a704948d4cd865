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
  at.end = at.candidates + count * candidate_bytes(k);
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
    *query = (Query){.limit = -INFINITY, .lowest_row = NO_ROW, .guess = INFINITY};
    if (index >= scan->count) continue;
    double* exact = (double*)(memory + at.exact) + index * padded_width(width);
    query->slot = scan->slots[index], query->exact = exact;
    query->valid = counts_bits(rows->metric) ||
                   widen(rows->metric, &scan->queries, query->slot, exact) >= 0;
    if (!query->valid) continue;
    i64 place = index % BLOCK_QUERIES;
    i32* codes = (i32*)(memory + at.codes) + (index - place) * words + place;
    query->best = (TopK){(Ranked*)(memory + at.heaps) + index * k, 0, k};
    const i32* ranges = scan->filter->ordered == rows->terms ? scan->filter->ranges : 0;
    query->first_tile = ranges ? ranges[2 * query->slot] : 0;
    query->stop_tile = ranges ? ranges[2 * query->slot + 1] : __INT_MAX__;
    query->lowest_row = lowest_passing_row(scan->filter, query->slot);
    query->lowest_row = MAX(query->lowest_row, lowest_rows ? lowest_rows[index] : 0ll);
    double threshold = k ? scan->best_distances[query->slot * k + k - 1] : scan->radius;
    if (counts_bits(rows->metric)) {
      start_bit_query(scan, query, codes, threshold);
    } else {
      query->terms = quantize_query(rows, exact, memory + at.scratch, codes, &query->line);
      query->limit = limit_for(rows->metric, threshold, query->line);
    }
    if (k) start_candidates(scan, query, memory + at.candidates + index * candidate_bytes(k));
  }
}

// One panel of rows against `count` queries of a block. `count` and `code_bytes` are constants.
INLINE void scan_panel(Scan* scan, i64 position, Query* queries, const i32* query_codes, i64 words,
                       int count, int code_bytes, i64 ahead) {
  Ints scores[BLOCK_QUERIES][BLOCK_VECTORS];
  UNROLL for (int q = 0; q < count; ++q)
    UNROLL for (int v = 0; v < BLOCK_VECTORS; ++v)
      scores[q][v] = code_bytes == 1 ? -ROW_OFFSET * queries[q].terms.code_sum : 0;
  multiply_panel(scores, scan->rows, position, query_codes, words, count, code_bytes, ahead);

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
  for (; UNLIKELY(passed); passed &= passed - 1) {
    int q = __builtin_ctz(passed);
    select_candidates(scan, queries + q, position, costs[q]);
  }
}

// The tile stays in the first-level cache while all queries pass. Meanwhile the `next` is fetched:
// a share before each block of queries, or if those are few, steadily throughout the first.
INLINE void scan_tile(Scan* scan, i64 tile, i64 next, const i32* query_codes, int code_bytes) {
  enum { FEW_BLOCKS = 12 };
  const QuantizedRows* rows = scan->rows;
  i64 words = code_words(rows->values.width, code_bytes), ahead = (next - tile) * TILE_ROWS;
  i64 blocks = ceil_div(scan->count, BLOCK_QUERIES), share = words * TILE_ROWS / blocks;
  prefetch(rows->terms + next, __builtin_offsetof(TileTerms, row));
  for (i64 block = 0; block < blocks; ++block) {
    Query* queries = (Query*)scan->memory + block * BLOCK_QUERIES;
    const i32* codes = query_codes + block * BLOCK_QUERIES * words;
    if (!needs_tile(queries, rows->terms, tile)) continue;
    if (blocks > FEW_BLOCKS)
      prefetch_to_second_level(rows->codes + next * TILE_ROWS * words + block * share, 4 * share);
    for (i64 at = tile * TILE_ROWS; at < (tile + 1) * TILE_ROWS; at += PANEL_ROWS)
      if (scan->count == 1)
        scan_panel(scan, at, queries, codes, words, 1, code_bytes, ahead);
      else if (ahead && !block && blocks <= FEW_BLOCKS)
        scan_panel(scan, at, queries, codes, words, BLOCK_QUERIES, code_bytes, ahead);
      else
        scan_panel(scan, at, queries, codes, words, BLOCK_QUERIES, code_bytes, 0);
  }
}

// The order of a scan's tiles. It starts with the first tile of every run, in steps of the golden
// ratio, so that no order of the rows is a bad one. The rest follow in runs, which memory favours.
typedef struct Order {
  i64 tiles, runs, stride;
} Order;

enum { RUN_TILES = 16 };

static Order order_for(i64 tiles, bool spread) {
  i64 runs = spread ? tiles / RUN_TILES : 0, stride = MAX(1ll, runs * 618 / 1000);
  for (;; ++stride) {  // until it has no factor in common with the runs
    i64 divisor = stride;
    for (i64 rest = runs, next; rest; divisor = rest, rest = next) next = divisor % rest;
    if (divisor == 1) return (Order){tiles, runs, stride};
  }
}

INLINE i64 tile_at(Order order, i64 step) {
  if (step >= order.runs * RUN_TILES) return MIN(step, order.tiles - 1);
  if (step < order.runs) return step * order.stride % order.runs * RUN_TILES;
  i64 run = (step - order.runs) / (RUN_TILES - 1), rest = (step - order.runs) % (RUN_TILES - 1);
  return run * order.stride % order.runs * RUN_TILES + 1 + rest;
}

// Gives up the queries that refine too much. None can, unless all together refined a fair number.
static void review(Scan* scan, const TileTerms* last, i64 refined) {
  if (refined <= scan->count / 8 || last->highest_row < 0) return;
  for (i64 index = 0; index < scan->count; ++index)
    defer_if_costly(scan, (Query*)scan->memory + index, last->highest_row + 1);
}

// Visits the `tiles` tiles from `first`, going on from `step`: in their order for a radius. It may
// stop early, as it does when the pairs could overflow, and returns the step to go on from.
EXPORT i64 scan_tiles(Scan* scan, i64 first, i64 tiles, i64 step) {
  enum { TILES_PER_REVIEW = 4 };
  const QuantizedRows* rows = scan->rows;
  const i32* codes = (i32*)((char*)scan->memory + layout_of(scan).codes);
  i64 affordable = PRODUCTS_PER_CALL / (rows->values.width * rows->code_bytes + 64);
  i64 reviewed = scan->refined, most_pairs = scan->pair_capacity - TILE_ROWS * scan->count;
  Order order = order_for(tiles, scan->k > 0);
  while (step < tiles && affordable > 0 && (scan->k || scan->pairs <= most_pairs)) {
    i64 tile = first + tile_at(order, step), next = first + tile_at(order, step + 1);
    i64 refined = scan->refined;
    if (counts_bits(rows->metric)) scan_bit_tile(scan, tile, next, codes);
    else if (rows->code_bytes == 1) scan_tile(scan, tile, next, codes, 1);
    else scan_tile(scan, tile, next, codes, 2);
    scan->scanned += TILE_ROWS, ++step;
    affordable -= TILE_ROWS * scan->count + (scan->refined - refined) * PRODUCTS_PER_REFINED_BYTE;
    if (step % TILES_PER_REVIEW == 0 && step < tiles)
      review(scan, rows->terms + tile, scan->refined - reviewed), reviewed = scan->refined;
  }
  return step;
}

// Refines the candidates that are left. Returns how many queries are invalid or deferred, and
// writes a line of `UNANSWERED` in cpu.py for each. Counts the `misjudged`, and lists their slots.
EXPORT i64 finish_scan(Scan* scan, i64* unanswered, i32* misjudged) {
  i64 count = scan->misjudged = 0;
  for (Query* query = scan->memory; query < (Query*)scan->memory + scan->count; ++query) {
    if (query->valid && !query->deferred_at) {
      if (scan->k && !finish_candidates(scan, query))
        misjudged[scan->misjudged++] = (i32)query->slot;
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
      merge_topk(scan->rows->metric, &query->best, scan->first_row,
                 (Ranked*)query->candidates.least_costs, scan->best_rows + query->slot * scan->k,
                 scan->best_distances + query->slot * scan->k);
}

// Queries that one scan takes in turn, `size` at a time, through the `tiles` tiles from `first`.
typedef struct {
  const i32* slots;
  const i64* lowest_rows;  // as for start_scan
  i64 count;
  i64 size;
  i64 first;
  i64 tiles;
  i64 done;  // queries
  i64 step;  // of the batch after those
} Batches;

// Goes on through the batches, so that small ones need no Python between them. Returns false where
// scan_tiles stops early. Returns true at a batch that the caller must finish and merge: the last,
// or one that leaves queries unanswered or misjudged.
EXPORT bool scan_batches(Scan* scan, Batches* at, i64* unanswered, i32* misjudged) {
  for (;; merge_scan(scan)) {
    if (!at->step) {
      scan->slots = at->slots + at->done, scan->count = MIN(at->size, at->count - at->done);
      scan->scanned = 0;
      start_scan(scan, at->lowest_rows ? at->lowest_rows + at->done : nullptr);
    }
    if ((at->step = scan_tiles(scan, at->first, at->tiles, at->step)) < at->tiles) return false;
    at->step = 0, at->done += scan->count;
    if (at->done == at->count || finish_scan(scan, unanswered, misjudged) || scan->misjudged)
      return true;
  }
}
