// The scan under a filter that depends on the query. With `ranges`, it skips tiles that must fail.
#include "collector.cuh"

extern "C" __global__ void MAINLOOP_BOUNDS
filtered_scan(const u8* query_codes, const void* query_terms, const float* limits, int queries,
              const u8* row_codes, const void* tile_terms, int blocks, int first, int stride,
              int skip, int tiles, int sample, void* entries, int* counts, int splits, int capacity,
              const int* ranges, const i64* row_keys, const void* intervals, int positions,
              int tests, int first_negated, int untested) {
  int query_tiles = (queries + TILE_QUERIES - 1) / TILE_QUERIES;
  Mainloop loop{query_codes, row_codes, blocks, query_tiles, splits,
                first,       stride,    skip,   tiles,       ranges};
  KeyTests keys{row_keys, static_cast<const Interval*>(intervals), positions, tests, first_negated};
  CandidateLists lists{static_cast<const Terms*>(query_terms), limits,
                       static_cast<const Terms*>(tile_terms), static_cast<Entry*>(entries), counts,
                       queries, 4 * splits, capacity, skip > 0, sample > 0, keys, untested,
                       ranges ? ranges + 2 * query_tiles : nullptr};
  run_mainloop<Collector<true>>(loop, lists);
}
