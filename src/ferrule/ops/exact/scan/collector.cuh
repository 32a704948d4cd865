// The scan's epilogue, which lists the rows whose scores do not rule them out.
//
// Rows are sorted by norm, so one threshold per query and tile is nearly as sharp as one per row.
// The usual cost of a score is then half an instruction: its share of a three-way maximum.
#pragma once
#include "entry.cuh"
#include "mainloop.cuh"
#include "pair_filter.cuh"

struct CandidateLists {
  const Terms* query_terms;
  const float* limits;
  const Terms* tile_terms;
  Entry* entries;
  int* counts;
  int queries, segments, capacity;
  bool append;  // to the entries of earlier stages
  bool sample;  // keep only each thread's best row of a tile
  KeyTests tests;
  int untested;      // a segment's first entries, whose rows are left for select.cu to test
  const int* inner;  // for each query tile, the only row tiles where they are; null is all
};

__device__ inline int highest(int a, int b, int c) { return __vimax3_s32(a, b, c); }
__device__ inline float highest(float a, float b, float c) { return fmaxf(fmaxf(a, b), c); }

template <bool FILTERED>
class Collector {
  Terms query, tile;
  float limit;
  Entry* segment;
  int query_index;
  int count, count_index;  // the index is -1 for a query that is not searched

 public:
  __device__ void begin(const CandidateLists& lists, int index, int split) {
    int own = split * 4 + threadIdx.x % 4;
    query_index = index;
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

    if constexpr (FILTERED) return list_passing(lists, score, peaks, peak, least, first_row);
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

 private:
  // One loop serves all octets, which keeps the code short and lets lanes wait for keys together.
  template <class Scores, int OCTETS>
  __device__ void list_passing(const CandidateLists& lists, Scores score,
                               const Score (&peaks)[OCTETS], Score peak, Score least,
                               int first_row) {
    auto reaching = [&](Score level) {
      unsigned octets = 0;
#pragma unroll
      for (int c = 0; c < OCTETS; ++c) octets |= (peaks[c] >= level) << c;
      return octets;
    };
    // Where most rows pass, testing them later is cheaper than waiting for their keys here.
    int untested = lists.sample ? 0 : lists.untested, tile = first_row / TILE_ROWS;
    const int* inner = lists.inner + query_index / TILE_QUERIES * 2;
    if (lists.inner && (tile < inner[0] || tile >= inner[1])) untested = 0;
    // A sample starts at the peak, which usually leaves nothing else to look at.
    unsigned octets = reaching(least), choice = lists.sample ? reaching(peak) : octets;
#pragma unroll 1
    for (bool sampled = false; choice; choice = octets) {
      int next = __ffs(choice) - 1;
      octets &= ~(1u << next);
      unsigned octet = (octet_number(first_row, threadIdx.x) + 4 * next) << OCTET, kept = 0xff;
      if (count >= untested) kept = lists.tests.passing_octet(query_index, position_of(octet, 0));
      if (!kept) continue;
      Score own[OCTET], best = least;
#pragma unroll
      for (int bit = 0; bit < OCTET; ++bit) {
        own[bit] = score(0, bit);
#pragma unroll
        for (int c = 1; c < OCTETS; ++c) own[bit] = c == next ? score(c, bit) : own[bit];
        if (kept >> bit & 1) best = max(best, own[bit]);
      }
      if (lists.sample) least = best, octets &= reaching(best);
#pragma unroll
      for (int bit = 0; bit < OCTET; ++bit)
        if (own[bit] < least) kept &= ~(1u << bit);
      if (!kept) continue;
      count -= sampled;  // a sample's better row takes the place of the one before
      if (count < lists.capacity) segment[count * lists.segments] = Entry{best, octet | kept};
      ++count, sampled = lists.sample;
    }
  }
};
