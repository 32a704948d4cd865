// Finds the lists that each row must visit, as route.cu does, and takes the visitors there.
#include "exact/scan/panel.h"
#include "exact/scan/scan.h"

enum { GROUP = 12 * BLOCK_QUERIES };  // rows that pass a tile of centroids while it is in the cache

// Rows of `values` against the int8 `centroids` of the tiles from `first` to `stop`.
typedef struct {
  const QuantizedRows* centroids;
  Matrix values;
  int metric;
  float reach;
  i64 first;
  i64 stop;
  void* memory;  // router_bytes of it, from the start of a cache line
} Router;

typedef struct RouterMemory {
  double *row, *home;
  void* scratch;
  float* allowances;  // for each list B: at least reach * |home - B|
  i32* codes;
} RouterMemory;

static RouterMemory parts_of(void* memory, i64 width, i64 tiles) {
  RouterMemory at = {.row = memory};
  at.home = at.row + padded_width(width), at.scratch = at.home + padded_width(width);
  at.allowances = (float*)((char*)at.scratch + quantizer_bytes(width));
  at.codes = (i32*)(at.allowances + tiles * TILE_ROWS);
  return at;
}

EXPORT i64 router_bytes(i64 width, i64 tiles) {
  i64 vectors = 16 * padded_width(width) + quantizer_bytes(width);
  return vectors + 4 * (tiles * TILE_ROWS + GROUP * code_words(width, 1));
}

INLINE void score_panel(Ints scores[BLOCK_QUERIES][BLOCK_VECTORS], const QuantizedRows* rows,
                        i64 position, const Terms* terms, const i32* codes, int count) {
  UNROLL for (int q = 0; q < count; ++q)
    UNROLL for (int v = 0; v < BLOCK_VECTORS; ++v) scores[q][v] = -ROW_OFFSET * terms[q].code_sum;
  multiply_panel(scores, rows, position, codes, code_words(rows->values.width, 1), count, 1, 0);
}

// The true cost exceeds the least by at most twice the product's error. A bias is short of half the
// squared norm by less than 2^-10 of it, and the rest of 2^-8 covers the rounding here.
static void allow_for_gaps(const Router* router, RouterMemory own) {
  const QuantizedRows* centroids = router->centroids;
  CostLine line;
  Terms home = quantize_query(centroids, own.home, own.scratch, own.codes, &line);
  i64 first = router->first * TILE_ROWS;
  for (i64 position = first; position < router->stop * TILE_ROWS; position += PANEL_ROWS) {
    const TileTerms* tile = centroids->terms + position / TILE_ROWS;
    Ints scores[BLOCK_QUERIES][BLOCK_VECTORS];
    score_panel(scores, centroids, position, &home, own.codes, 1);
    for (int lane = 0; lane < PANEL_ROWS; ++lane) {
      i64 at = position % TILE_ROWS + lane;
      float least = least_costs(scores[0][lane / LANES], &home, tile, at - lane % LANES)[lane % LANES];
      float error = tile->error[at] * home.norm + tile->norm[at] * home.error;
      float half = least + home.bias + 2.01f * error + (home.bias + tile->bias[at]) * 0x1p-8f;
      float gap = half >= 0 ? __builtin_sqrtf(2 * half + 0x1p-100f) : INFINITY;  // of a vector too long
      own.allowances[position - first + lane] = gap * router->reach * (1 + 0x1p-20f);
    }
  }
}

INLINE void route_block(const Router* router, const float* allowances, i64 tile, const Terms* terms,
                        const float* limits, const i32* codes, u64 bits[BLOCK_QUERIES]) {
  const TileTerms* own = router->centroids->terms + tile;
  UNROLL for (int q = 0; q < BLOCK_QUERIES; ++q) bits[q] = 0;
  for (i64 first = 0; first < TILE_ROWS; first += PANEL_ROWS) {
    Ints scores[BLOCK_QUERIES][BLOCK_VECTORS];
    score_panel(scores, router->centroids, tile * TILE_ROWS + first, terms, codes, BLOCK_QUERIES);
    UNROLL for (int q = 0; q < BLOCK_QUERIES; ++q)
      UNROLL for (int v = 0; v < BLOCK_VECTORS; ++v) {
        i64 at = first + v * LANES;
        Floats costs = least_costs(scores[q][v], terms + q, own, at);
        // Only padding gives a NaN, which visits nothing.
        bits[q] |= (u64)lane_mask(costs - *(const Floats*)(allowances + at) <= limits[q]) << at;
      }
  }
}

// Writes a word of bits for each of `count` rows and each tile. The `labels` are in order.
EXPORT void route_rows(const Router* router, const i32* rows, const u16* labels, i64 count,
                       u64* visits) {
  const QuantizedRows* centroids = router->centroids;
  i64 width = router->values.width, words = code_words(width, 1);
  i64 tiles = router->stop - router->first;
  RouterMemory own = parts_of(router->memory, width, tiles);
  for (i64 start = 0, size; start < count; start += size) {
    if (!start || labels[start] != labels[start - 1]) {
      widen(SQEUCLIDEAN, &centroids->values, labels[start], own.home);
      allow_for_gaps(router, own);
    }
    Terms terms[GROUP] = {};
    float limits[GROUP] = {};
    for (size = 0; size < GROUP && start + size < count && labels[start + size] == labels[start]; ++size) {
      if (start + size + 1 < count) prefetch_row(&router->values, rows[start + size + 1]);
      widen(router->metric, &router->values, rows[start + size], own.row);
      CostLine line;
      i32* codes = own.codes + (size - size % BLOCK_QUERIES) * words + size % BLOCK_QUERIES;
      terms[size] = quantize_query(centroids, own.row, own.scratch, codes, &line);
      limits[size] = limit_for(SQEUCLIDEAN, widened_distance(SQEUCLIDEAN, own.row, own.home, width), line);
    }
    for (i64 tile = 0; tile < tiles; ++tile) {
      for (i64 first = 0; first < size; first += BLOCK_QUERIES) {
        u64 bits[BLOCK_QUERIES];
        route_block(router, own.allowances + tile * TILE_ROWS, router->first + tile, terms + first,
                    limits + first, own.codes + first * words, bits);
        for (i64 q = 0; q < MIN((i64)BLOCK_QUERIES, size - first); ++q)
          visits[(start + first + q) * tiles + tile] = bits[q];
      }
    }
  }
}

// Adds each list's visitors to its entry in `ends`, and with `slots` writes their places there too.
EXPORT void list_visitors(const u64* visits, i64 count, i64 tiles, i64* ends, i32* slots) {
  for (i64 place = 0; place < count; ++place)
    for (i64 tile = 0; tile < tiles; ++tile)
      for (u64 bits = visits[place * tiles + tile]; bits; bits &= bits - 1) {
        i64 slot = ends[tile * TILE_ROWS + __builtin_ctzll(bits)]++;
        if (slots) slots[slot] = (i32)place;
      }
}

// Sets marks[region][place] for the region of each list that a row visits.
EXPORT void mark_regions(const u64* visits, i64 count, i64 tiles, const i32* region_of, bool* marks) {
  for (i64 place = 0; place < count; ++place)
    for (i64 tile = 0; tile < tiles; ++tile)
      for (u64 bits = visits[place * tiles + tile]; bits; bits &= bits - 1)
        marks[region_of[tile * TILE_ROWS + __builtin_ctzll(bits)] * count + place] = true;
}

// Scans meetings of four numbers: the first visitor, their count, the first tile and the stop.
// `at` is the meeting and the step to go on from. It stops whenever one scan does.
EXPORT void meet_lists(Scan* scan, const i32* visitors, const i64* lowest_rows, const i64* meetings,
                       i64 count, i64* at) {
  for (; at[0] < count; ++at[0], at[1] = 0) {
    const i64* meeting = meetings + 4 * at[0];
    if (!at[1]) {
      scan->slots = visitors + meeting[0], scan->count = meeting[1];
      for (i64 slot = 0; slot < scan->count; ++slot) prefetch_row(&scan->queries, scan->slots[slot]);
      start_scan(scan, lowest_rows ? lowest_rows + meeting[0] : nullptr);
    }
    i64 tiles = meeting[3] - meeting[2];
    if ((at[1] = scan_tiles(scan, meeting[2], tiles, at[1])) < tiles) return;
  }
}
