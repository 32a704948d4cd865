// The scan for a small batch. It needs no limit, so it starts at once, at the speed of memory.
#include "peaks.cuh"
#include "quantize_query.cuh"
#include "mainloop.cuh"

struct PeakTable {
  Peaks* peaks;
  int queries, groups;
};

class PeakFinder {
  int query;

 public:
  __device__ void begin(const PeakTable&, int index, int) { query = index; }
  __device__ void prefetch(const PeakTable&, int) {}
  __device__ void end(const PeakTable&) {}

  template <int HALF, int SUMS>
  __device__ void consume(const PeakTable& table, const Score (&sums)[SUMS], int first_row) {
    if (query >= table.queries) return;
    Peaks found{-infinity(), -infinity(), -infinity(), -infinity()};
#pragma unroll
    for (int place = 0; place < SUMS / 2; ++place) {
      float key = key_of(sums[place / 2 * 4 + 2 * HALF + place % 2], place);
#pragma unroll
      for (int rank = 0; rank < PEAKS; ++rank) {
        float lower = fminf(key, found.keys[rank]);
        found.keys[rank] = fmaxf(key, found.keys[rank]);
        key = lower;
      }
    }
    int group = first_row / (2 * SUMS) * 4 + threadIdx.x % 4;
    table.peaks[i64(query) * table.groups + group] = found;
  }
};

// Given their `values`, every block first quantizes the queries for itself, which saves the host a
// launch. All blocks write the same bytes.
extern "C" __global__ void MAINLOOP_BOUNDS
small_batch_scan(int metric, const void* values, int width, int queries, const double* centre,
                 double scale, double* exact, u8* query_codes, void* query_terms, void* cost_lines,
                 float* limits, const u8* row_codes, int blocks, int tiles, void* peaks,
                 int groups) {
  if (values) {
    // The block's first tile is on its way meanwhile.
    const u8* tile = row_codes + i64(blockIdx.x) * blocks * ROW_BLOCK_BYTES;
    for (int at = 128 * threadIdx.x; at < min(blocks, 6) * ROW_BLOCK_BYTES; at += 128 * blockDim.x)
      prefetch_to_l2(tile + at);
    QueryArrays arrays{exact, query_codes, static_cast<Terms*>(query_terms),
                       static_cast<CostLine*>(cost_lines), limits};
    for (int index = threadIdx.x / LANES; index < queries; index += blockDim.x / LANES)
      quantize_query(metric, static_cast<const Element*>(values) + index * width, width, centre,
                     scale, metric_sign(metric) * infinity(), blocks, arrays, index);
    publish_to_mainloop();
  }
  Mainloop mainloop{query_codes, row_codes, blocks, 1, int(gridDim.x), 0, 1, 0, tiles};
  run_mainloop<PeakFinder>(mainloop, PeakTable{static_cast<Peaks*>(peaks), queries, groups});
}
