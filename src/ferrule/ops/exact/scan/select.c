// What becomes of the rows that the scan could not rule out.
//
// They wait in a list, because most will be ruled out by better rows before they need refining.
// Meanwhile the limit is guessed from the estimates alone. The k-th best proves it afterwards.
#include "scan.h"

enum { IN_FLIGHT = 3 };  // rows fetched from memory ahead of the one being refined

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

// The limit that follows from the k-th best row refined so far.
INLINE float proved_limit(const Scan* scan, const Query* query) {
  int metric = scan->rows->metric;
  if (query->best.count < scan->k) return NO_LIMIT;
  return limit_for(metric, metric_sign(metric) * query->best.heap[0].key, query->line);
}

static void refine_for_top_k(Scan* scan, Query* query, u32 position) {
  double key = metric_sign(scan->rows->metric) * refine(scan, query, position);
  if (offer(&query->best, (Ranked){key, query->last_refined}))
    query->limit = MIN(query->limit, proved_limit(scan, query));
}

static void refine_for_radius(Scan* scan, Query* query, u32 position) {
  double sign = metric_sign(scan->rows->metric), distance = refine(scan, query, position);
  if (sign * distance > sign * scan->radius) return;
  add_pair(scan, query, query->last_refined, distance);
  --query->wasted;
}

static void drop_ruled_out(Query* query) {
  Candidates list = query->candidates;
  i64 kept = 0;
  float limit = query->limit;
  for (i64 at = 0; at < list.count; ++at) {
    float least = list.least_costs[at];
    list.least_costs[kept] = least, list.likely_costs[kept] = list.likely_costs[at];
    list.positions[kept] = list.positions[at], kept += least <= limit;
  }
  query->candidates.count = kept;
}

// Refines every candidate that the limit leaves.
static void refine_candidates(Scan* scan, Query* query) {
  Candidates list = query->candidates;
  for (i64 at = -IN_FLIGHT; at < list.count; ++at) {
    i64 ahead = at + IN_FLIGHT;
    if (ahead < list.count && list.least_costs[ahead] <= query->limit)
      prefetch_row(&scan->rows->values, row_of(scan, list.positions[ahead]));
    if (at >= 0 && list.least_costs[at] <= query->limit)
      refine_for_top_k(scan, query, list.positions[at]);
  }
  query->candidates.count = 0;
}

INLINE i64 count_within(const Floats* costs, i64 vectors, float limit) {
  Ints counts = 0;
  for (i64 at = 0; at < vectors; ++at) counts -= costs[at] <= limit;
  return __builtin_reduce_add(counts);
}

// Lowers the limit to about the k-th lowest likely cost. Bisection counts whole vectors without a
// branch, which is quicker than a heap.
static void guess_limit(const Scan* scan, Query* query) {
  enum { MOST_HALVINGS = 24 };
  Candidates list = query->candidates;
  const Floats* costs = (const Floats*)list.likely_costs;
  i64 vectors = ceil_div(list.count, LANES), k = scan->k;
  *(Floats*)(list.likely_costs + list.count) = INFINITY;
  Floats lows = INFINITY, highs = -INFINITY;
  for (i64 at = 0; at < vectors; ++at) {
    lows = lesser(costs[at], lows);
    highs = MAX(highs, costs[at] < query->limit ? costs[at] : highs);
  }
  float low = __builtin_reduce_min(lows), high = __builtin_reduce_max(highs);
  i64 within = count_within(costs, vectors, high);
  if (within < k) return;
  for (int step = 0; step < MOST_HALVINGS && within > k + k / 32; ++step) {
    float middle = low / 2 + high / 2;
    i64 count = count_within(costs, vectors, middle);
    low = count < k ? middle : low, high = count < k ? high : middle;
    within = count < k ? within : count;
  }
  query->limit = query->guess = high;
}

// The bound allows for errors that all point one way. They seldom do, unless a few elements make up
// most of a vector, so a share of the bound nearly always covers the true error.
void start_candidates(const Scan* scan, Query* query, void* memory) {
  i64 stride = candidate_bytes(scan->k) / 3 / sizeof(float), review = 2 * scan->k + 32;
  float* costs = memory;
  query->candidates = (Candidates){costs, costs + stride, (u32*)memory + 2 * stride, 0, review};
  float peak = scan->rows->code_bytes == 1 ? query->terms.step * LARGEST_QUERY_CODE : INFINITY;
  query->likely_share = MAX(0.25f, MIN(1.6f * peak / query->terms.norm, 1.0f));
}

// A cost that the row at `position` is unlikely to exceed.
INLINE float likely_cost(const Scan* scan, const Query* query, u32 position, float least) {
  const TileTerms* tile = scan->rows->terms + position / TILE_ROWS;
  u32 at = position % TILE_ROWS;
  float bound = tile->error[at] * query->terms.norm + tile->norm[at] * query->terms.error;
  float rounding = 2 * summing_error(scan->rows->values.width) * tile->bias[at];
  float cost = least + bound + scan->caution * (query->likely_share * bound + rounding);
  return cost > -INFINITY ? cost : INFINITY;  // of a row too long to quantize, nothing is known
}

static void review_candidates(Scan* scan, Query* query) {
  Candidates* list = &query->candidates;
  i64 capacity = candidate_capacity(scan->k);
  guess_limit(scan, query), drop_ruled_out(query);
  if (4 * list->count > 3 * capacity) refine_candidates(scan, query);
  list->next_review = MIN(list->count + 2 * scan->k + 16, capacity);
}

INLINE void add_candidate(Scan* scan, Query* query, u32 position, float least) {
  Candidates* list = &query->candidates;
  list->least_costs[list->count] = least, list->positions[list->count] = position;
  list->likely_costs[list->count] = likely_cost(scan, query, position, least);
  if (++list->count == list->next_review) review_candidates(scan, query);
}

bool finish_candidates(Scan* scan, Query* query) {
  if (query->candidates.count)
    guess_limit(scan, query), drop_ruled_out(query), refine_candidates(scan, query);
  return proved_limit(scan, query) <= query->guess;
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
    if (scan->k) add_candidate(scan, query, (u32)(position + at), costs[at]);
    else refine_for_radius(scan, query, (u32)(position + at));
  }
}

void defer_if_costly(Scan* scan, Query* query, i64 next_row) {
  i64 usual = 128 + 12 * scan->k;
  if (!scan->patience || query->lowest_row == NO_ROW) return;
  if ((query->wasted - usual) * scan->patience <= scan->scanned) return;
  query->deferred_at = scan->scanned, query->next_row = next_row;
  query->lowest_row = NO_ROW, query->limit = -INFINITY, query->candidates.count = 0;
}
