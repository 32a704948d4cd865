// Finds the lists that each row must visit. With h for half a squared distance, a row x of list A
// visits list B unless h(x, B) - h(x, A) > reach * |A - B|.
//
// Both kernels cover `tiles` tiles of centroids from `first`, and count lists from there.
#include "bounds.cuh"
#include "mainloop.cuh"

struct Table {
  const float* home_highs;
  const float* lows;
  const float* highs;
  float* entries;  // for each home A and list B: low(B) - reach * |A - B|, rounded down
  int homes, lists, first_list;
  float reach;
};

class TableWriter {
  int home;

 public:
  __device__ void begin(const Table&, int index, int) { home = index; }
  __device__ void prefetch(const Table&, int) {}
  __device__ void end(const Table&) {}

  template <int HALF, int SUMS>
  __device__ void consume(const Table& table, const Score (&sums)[SUMS], int first_row) {
    if (home >= table.homes) return;
    float own = table.home_highs[home];
    float* line = table.entries + i64(home) * table.lists - table.first_list;
#pragma unroll
    for (int i = 0; i < SUMS / 2; ++i) {
      int list = first_row + row_of_bit(threadIdx.x, i);
      float score = sums[i / 2 * 4 + 2 * HALF + i % 2];
      float half_square = __fadd_ru(__fadd_ru(own, table.highs[list]), -score);
      // The root of twice that. 1.4143 exceeds the root of 2 by far more than rsqrtf can be off.
      float gap = __fmul_ru(__fmul_ru(half_square, rsqrtf(fmaxf(half_square, 0x1p-100f))), 1.4143f);
      gap = half_square < 3e38f ? fmaxf(gap, 0x1p-49f) : infinity();
      line[list] = __fmaf_rd(-table.reach, gap, table.lows[list]);
    }
  }
};

extern "C" __global__ void MAINLOOP_BOUNDS
tabulate_gaps(const u8* home_codes, const float* home_highs, int homes, const u8* codes,
              const float* lows, const float* highs, int blocks, int first, int tiles, int splits,
              float reach, float* table) {
  int query_tiles = (homes + TILE_QUERIES - 1) / TILE_QUERIES;
  Mainloop loop{home_codes, codes, blocks, query_tiles, splits, first, 1, 0, tiles};
  run_mainloop<TableWriter>(loop, Table{home_highs, lows, highs, table, homes, tiles * TILE_ROWS,
                                        first * TILE_ROWS, reach});
}

struct Routes {
  const float* lows;
  const float* highs;
  const u16* labels;
  const float* table;
  unsigned* visits;  // words of bits as in bounds.cuh: all rows' first word, then their second
  int count, lists, first_list, first_home;
};

class Router {
  const float* line;
  float limit;
  int row;

 public:
  __device__ void begin(const Routes& routes, int index, int) {
    row = index, index = min(index, routes.count - 1);
    line = routes.table + i64(routes.labels[index] - routes.first_home) * routes.lists;
    limit = __fadd_ru(routes.highs[index], -routes.lows[index]);
  }

  __device__ void prefetch(const Routes&, int) {}
  __device__ void end(const Routes&) {}

  template <int HALF, int SUMS>
  __device__ void consume(const Routes& routes, const Score (&sums)[SUMS], int first_row) {
    int list = first_row - routes.first_list;
#pragma unroll
    for (int word = 0; word < SUMS / 64; ++word) {
      unsigned bits = rows_within<HALF>(sums, word, line + list, limit);
      i64 index = list / 32 + 4 * word + threadIdx.x % 4;
      if (row < routes.count) routes.visits[index * routes.count + row] = bits;
    }
  }
};

extern "C" __global__ void MAINLOOP_BOUNDS
route_rows(const u8* row_codes, const float* lows, const float* highs, const u16* labels, int count,
           const u8* codes, int blocks, int first, int tiles, const float* table, int first_home,
           unsigned* visits) {
  int query_tiles = (count + TILE_QUERIES - 1) / TILE_QUERIES;
  Mainloop loop{row_codes, codes, blocks, query_tiles, 1, first, 1, 0, tiles};
  run_mainloop<Router>(loop, Routes{lows, highs, labels, table, visits, count, tiles * TILE_ROWS,
                                    first * TILE_ROWS, first_home});
}
