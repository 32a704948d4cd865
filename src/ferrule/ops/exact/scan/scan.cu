// Multiplies quantized queries by quantized rows, and notes the rows that may be in an answer.
#include "collector.cuh"

extern "C" __global__ void MAINLOOP_BOUNDS
scan(const u8* query_codes, const void* query_terms, const float* limits, int queries,
     const u8* row_codes, const void* tile_terms, int blocks, int first, int stride, int skip,
     int tiles, int sample, void* entries, int* counts, int splits, int capacity) {
  int query_tiles = (queries + TILE_QUERIES - 1) / TILE_QUERIES;
  Mainloop loop{query_codes, row_codes, blocks, query_tiles, splits, first, stride, skip, tiles};
  CandidateLists lists{static_cast<const Terms*>(query_terms), limits,
                       static_cast<const Terms*>(tile_terms), static_cast<Entry*>(entries), counts,
                       queries, 4 * splits, capacity, skip > 0, sample > 0};
  run_mainloop<Collector<false>>(loop, lists);
}
