// Multiplies quantized queries by quantized rows, and notes the rows that may be in an answer.
//
// Rows are sorted by norm, so one threshold per query and tile is nearly as sharp as one per row.
// The usual cost of a score is then half an instruction: its share of a three-way maximum.
#include "entry.cuh"
#include "mainloop.cuh"

struct CandidateLists {
  const Terms* query_terms;
  const float* limits;
  const Terms* tile_terms;
  Entry* entries;
  int* counts;
  int queries, segments, capacity;
  bool append;  // to the entries of earlier stages
  bool sample;  // keep only each thread's best row of a tile
};

__device__ inline int highest(int a, int b, int c) { return __vimax3_s32(a, b, c); }
__device__ inline float highest(float a, float b, float c) { return fmaxf(fmaxf(a, b), c); }

class Collector {
  Terms query, tile;
  float limit;
  Entry* segment;
  int count, count_index;  // the index is -1 for a query that is not searched

 public:
  __device__ void begin(const CandidateLists& lists, int index, int split) {
    int own = split * 4 + threadIdx.x % 4;
    bool present = index < lists.queries;
    query = present ? lists.query_terms[index] : Terms{};
    limit = present ? lists.limits[index] : 0;
    segment = lists.entries + i64(index) * lists.segments * lists.capacity + own;
    count_index = present && limit > -infinity() ? index * lists.segments + own : -1;
    count = count_index >= 0 && lists.append ? lists.counts[count_index] : 0;
  }

  __device__ void prefetch(const CandidateLists& lists, int at) { tile = lists.tile_terms[at]; }

  template <int HALF, int SUMS>
  __device__ void consume(const CandidateLists& lists, const Score (&sums)[SUMS], int first_row) {
    constexpr int OCTETS = SUMS / (2 * OCTET);
    auto score = [&](int octet, int bit) {
      return sums[octet * 2 * OCTET + bit / 2 * 4 + 2 * HALF + bit % 2];
    };
    Score peaks[OCTETS];
#pragma unroll
    for (int c = 0; c < OCTETS; ++c)
      peaks[c] = highest(highest(score(c, 0), score(c, 1), score(c, 2)),
                         highest(score(c, 3), score(c, 4), score(c, 5)),
                         max(score(c, 6), score(c, 7)));
    Score peak = max(peaks[0], peaks[1]), least;
#pragma unroll
    for (int c = 2; c < OCTETS; c += 2) peak = highest(peak, peaks[c], peaks[c + 1]);
    round_down(least_score(query, limit, tile), least);
    if (peak < least || count_index < 0) return;

    if (lists.sample) least = peak;
#pragma unroll
    for (int c = 0; c < OCTETS; ++c) {
      if (peaks[c] < least) continue;
      unsigned rows = (octet_number(first_row, threadIdx.x) + 4 * c) << OCTET;
#pragma unroll
      for (int bit = 0; bit < OCTET; ++bit)
        if (score(c, bit) >= least) rows |= 1u << bit;
      if (count < lists.capacity) segment[count * lists.segments] = Entry{peaks[c], rows};
      ++count;
    }
  }

  __device__ void end(const CandidateLists& lists) {
    if (count_index >= 0) lists.counts[count_index] = count;
  }
};

extern "C" __global__ void MAINLOOP_BOUNDS
scan(const u8* query_codes, const void* query_terms, const float* limits, int queries,
     const u8* row_codes, const void* tile_terms, int blocks, int first, int stride, int skip,
     int tiles, int sample, void* entries, int* counts, int splits, int capacity) {
  int query_tiles = (queries + TILE_QUERIES - 1) / TILE_QUERIES;
  Mainloop loop{query_codes, row_codes, blocks, query_tiles, splits, first, stride, skip, tiles};
  CandidateLists lists{static_cast<const Terms*>(query_terms), limits,
                       static_cast<const Terms*>(tile_terms), static_cast<Entry*>(entries), counts,
                       queries, 4 * splits, capacity, skip > 0, sample > 0};
  run_mainloop<Collector>(loop, lists);
}
