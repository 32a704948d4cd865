// What becomes of the rows that the scan could not rule out.
//
// They wait in a list, because most will be ruled out by better rows before they need refining.
#include "scan.h"

enum { IN_FLIGHT = 4 };  // rows fetched from memory at once

INLINE u64 candidate_of(float cost, i64 position) {
  u32 bits = __builtin_bit_cast(u32, cost);
  return (u64)(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | (u64)position;
}

INLINE bool is_within_limit(const Query* query, u64 candidate) {
  return candidate <= candidate_of(query->limit, 0xFFFFFFFF);
}

INLINE i64 row_of(const Scan* scan, u32 position) {
  return scan->rows->terms[position / TILE_ROWS].row[position % TILE_ROWS];
}

static double refine(Scan* scan, Query* query, u32 position) {
  const QuantizedRows* rows = scan->rows;
  const TileTerms* tile = rows->terms + position / TILE_ROWS;
  double length = normalises(rows->metric) ? tile->length[position % TILE_ROWS] : 0;
  ++scan->refined, ++query->wasted, query->last_refined = row_of(scan, position);
  return exact_distance(rows->metric, query->exact, &rows->values, query->last_refined, length);
}

static void refine_for_top_k(Scan* scan, Query* query, u32 position) {
  int metric = scan->rows->metric;
  double sign = metric_sign(metric), key = sign * refine(scan, query, position);
  if (!offer(&query->best, (Ranked){key, query->last_refined})) return;
  query->limit = MIN(query->limit, limit_for(metric, sign * query->best.heap[0].key, query->line));
}

static void refine_for_radius(Scan* scan, Query* query, u32 position) {
  double sign = metric_sign(scan->rows->metric), distance = refine(scan, query, position);
  if (sign * distance > sign * scan->radius) return;
  add_pair(scan, query, query->last_refined, distance);
  --query->wasted;
}

// For a heap with the least on top.
INLINE void sift_down(u64* heap, i64 count, i64 at, u64 item) {
  for (i64 child; (child = 2 * at + 1) < count; at = child) {
    child += heap[MIN(child + 1, count - 1)] < heap[child];
    if (item < heap[child]) break;
    heap[at] = heap[child];
  }
  heap[at] = item;
}

// Refines about `most` candidates, from the lowest cost up, and drops those beyond the limit.
static void refine_lowest(Scan* scan, Query* query, i64 most) {
  u64* heap = query->candidates;
  i64 count = query->candidate_count, kept = 0;
  for (i64 at = count / 2; at-- > 0;) sift_down(heap, count, at, heap[at]);
  while (most > 0 && count && is_within_limit(query, heap[0])) {
    u64 taken[IN_FLIGHT];
    int size = 0;
    for (; size < IN_FLIGHT && most > 0 && count && is_within_limit(query, heap[0]); --most) {
      taken[size++] = heap[0];
      prefetch_row(&scan->rows->values, row_of(scan, (u32)heap[0]));
      --count, sift_down(heap, count, 0, heap[count]);
    }
    for (int at = 0; at < size && is_within_limit(query, taken[at]); ++at)
      refine_for_top_k(scan, query, (u32)taken[at]);
  }
  for (i64 at = 0; at < count; ++at)
    heap[kept] = heap[at], kept += is_within_limit(query, heap[at]);
  query->candidate_count = kept;
}

void refine_candidates(Scan* scan, Query* query, bool all) {
  if (!all) refine_lowest(scan, query, scan->k);
  if (all || 2 * query->candidate_count > candidate_capacity(scan->k))
    refine_lowest(scan, query, query->candidate_count);
}

void select_candidates(Scan* scan, Query* query, i64 position, const Floats* panel_costs) {
  const float* costs = (const float*)panel_costs;
  u64 rows = 0;
  UNROLL for (int v = 0; v < BLOCK_VECTORS; ++v)
    rows |= (u64)lane_mask(panel_costs[v] <= query->limit) << v * LANES;
  if (scan->marks) {
    __atomic_fetch_or(scan->marks + position / TILE_ROWS, rows << position % TILE_ROWS,
                      __ATOMIC_RELAXED);
    return;
  }
  for (; rows; rows &= rows - 1) {
    int at = __builtin_ctzll(rows);
    i64 row = row_of(scan, (u32)(position + at));
    if (costs[at] > query->limit || row < query->lowest_row) continue;
    if (!passes(scan->filter, query->slot, row)) continue;
    if (!scan->k) {
      refine_for_radius(scan, query, (u32)(position + at));
      continue;
    }
    query->candidates[query->candidate_count++] = candidate_of(costs[at], position + at);
    if (query->candidate_count == candidate_capacity(scan->k))
      refine_candidates(scan, query, false);
  }
}

void defer_if_costly(Scan* scan, Query* query, i64 next_row) {
  i64 usual = 128 + 12 * scan->k;
  if (!scan->patience || query->lowest_row == NO_ROW) return;
  if ((query->wasted - usual) * scan->patience <= scan->scanned) return;
  query->deferred_at = scan->scanned, query->next_row = next_row;
  query->lowest_row = NO_ROW, query->limit = -INFINITY, query->candidate_count = 0;
}
