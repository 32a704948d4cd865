// The state of one thread's scan: a batch of queries against a range of tiles.
#pragma once
#include "exact/merge_topk/merge_topk.h"
#include "exact/quantize/quantize.h"
#include "pair_filter.h"

// The queries `slots` of a matrix. With a k of 0 this is a radius search.
typedef struct {
  const QuantizedRows* rows;
  const PairFilter* filter;
  Matrix queries;
  const i32* slots;
  i64 count;
  void* memory;  // scan_bytes of it

  i64 k;
  i64* best_rows;  // these two have k places for every query of the matrix
  double* best_distances;
  i64 first_row;  // added to the rows in best_rows
  float caution;  // scales the margin of guessed limits: 1 as a rule, and infinite for no guesses

  double radius;
  i32* pair_queries;  // these three have room for pair_capacity, at least TILE_ROWS * count
  i32* pair_rows;
  double* pair_distances;
  i64 pair_capacity;
  i64 pairs;

  u64* marks;  // if given, candidates are only marked: a word for each tile, a bit for each row

  // A query is deferred once it refines more than one row in this many to no purpose. 0 is never.
  i64 patience;
  i64 scanned;    // rows so far
  i64 refined;    // pairs so far
  i64 misjudged;  // queries whose guessed limit proved too low
} Scan;

// The lowest row of a query that is no longer searched.
static const i64 NO_ROW = 1ll << 62;

// The rows that wait to be refined.
typedef struct Candidates {
  float* least_costs;
  float* likely_costs;  // that they are unlikely to exceed
  u32* positions;
  i64 count, next_review;
} Candidates;

typedef struct Query {
  alignas(CACHE_LINE) Terms terms;
  float limit;
  i64 lowest_row;
  i32 first_tile, stop_tile;  // no row outside them passes
  Candidates candidates;
  float guess;         // the lowest limit that was guessed, or infinity
  float likely_share;  // of the error bound
  i64 slot;

  const double* exact;
  CostLine line;
  TopK best;
  i64 wasted;         // refinements that count against the patience
  i64 last_refined;   // a row
  i64 deferred_at;    // rows scanned by then, or 0
  i64 next_row;       // of a deferred radius search
  bool valid;
} Query;

INLINE i64 candidate_capacity(i64 k) { return k ? 4 * k + 60 : 0; }

// Of one query's three arrays, each with room for a whole vector after its last item.
INLINE i64 candidate_bytes(i64 k) { return k ? 3 * (4 * candidate_capacity(k) + CACHE_LINE) : 0; }

EXPORT void start_scan(Scan* scan, const i64* lowest_rows);
EXPORT i64 scan_tiles(Scan* scan, i64 first, i64 tiles, i64 step);

// Whether any query of a block may pass a row of the tile.
INLINE bool needs_tile(const Query* queries, const TileTerms* terms, i64 tile) {
  bool needed = false;
  UNROLL for (int q = 0; q < BLOCK_QUERIES; ++q)
    needed |= (queries[q].lowest_row <= terms[tile].highest_row) & (queries[q].first_tile <= tile) &
              (tile < queries[q].stop_tile);
  return needed;
}

INLINE void add_pair(Scan* scan, const Query* query, i64 row, double distance) {
  i64 pair = scan->pairs++;
  scan->pair_queries[pair] = (i32)query->slot, scan->pair_rows[pair] = (i32)row;
  scan->pair_distances[pair] = distance;
}

// For packed bits, in bits.c: a query's codes and limit, and a tile against all queries.
void start_bit_query(const Scan* scan, Query* query, i32* codes, double threshold);
void scan_bit_tile(Scan* scan, i64 tile, i64 next, const i32* query_codes);

// Takes those rows of the panel at `position` whose least `costs` are within the query's limit.
void select_candidates(Scan* scan, Query* query, i64 position, const Floats* costs);

// `memory` is candidate_bytes long.
void start_candidates(const Scan* scan, Query* query, void* memory);

// Refines those that are left. Returns whether the k-th best proves every guessed limit.
bool finish_candidates(Scan* scan, Query* query);

// Gives a query up if the codes separate its rows too badly. `next_row` is the first not yet seen.
void defer_if_costly(Scan* scan, Query* query, i64 next_row);
