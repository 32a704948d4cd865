// Moves rows from a query's list to the pairs that will be refined. One block per query.
//
// Rows are first tested again, with their own terms, the newest limit and the filter. Then either
// the most promising entries are selected, to tighten the limit, or all of them.
#include "entry.cuh"
#include "counters.cuh"
#include "pair_filter.cuh"
#include "reduce.cuh"

constexpr unsigned DEAD = 0xffffffffu;
constexpr unsigned KEPT_BITS = (1u << OCTET) - 1;
constexpr int BINS = 256;

enum OwnRows { KEEP_ALL, DROP_OWN, DROP_UP_TO_OWN };

struct ListStats {
  int depth, stored, written;       // entries: of the longest segment, held, and with overflow
  int alive, rows, first_position;  // what passes the new limit: entries, rows and the first row
  unsigned low, high;               // the range of the live keys
};

// Orders entries by cost, and carries their number of rows in the lowest three bits.
__device__ inline unsigned entry_key(float cost, int rows) {
  unsigned bits = __float_as_uint(cost);
  unsigned ordered = bits >> 31 ? ~bits : bits | 0x80000000u;
  return min(ordered & ~7u, DEAD - 15) | (rows - 1);
}

// At least the cost of every entry with this key. It may be a NaN where that is infinite.
__device__ inline float cost_above(unsigned key) {
  return __uint_as_float(key >> 31 ? (key | 7) & 0x7fffffffu : ~(key | 7));
}

// A key that `wanted` of the live keys, or slightly more, do not exceed.
__device__ unsigned cut_for(int wanted, const unsigned* keys, int size, unsigned low,
                            unsigned high) {
  __shared__ int histogram[BINS];
  __shared__ int found_bin, found_before, found_size;
  int tolerance = wanted / 16;
  while (true) {
    int shift = max(0, 24 - __clz(high - low));
    for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) histogram[bin] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < size; i += blockDim.x)
      if (keys[i] >= low && keys[i] <= high) atomicAdd(&histogram[(keys[i] - low) >> shift], 1);
    __syncthreads();
    if (threadIdx.x < 32) {
      int first = threadIdx.x * (BINS / 32), own = 0;
      for (int bin = first; bin < first + BINS / 32; ++bin) own += histogram[bin];
      int before = warp_prefix_sum(own) - own;
      for (int bin = first; bin < first + BINS / 32; before += histogram[bin++])
        if (before < wanted && wanted <= before + histogram[bin])
          found_bin = bin, found_before = before, found_size = histogram[bin];
    }
    __syncthreads();
    low += unsigned(found_bin) << shift;
    high = low + min(high - low, (1u << shift) - 1);
    wanted -= found_before;
    if (shift == 0 || found_size - wanted <= tolerance) return high;
  }
}

// With `best` above zero, selects that many entries and at most `most` rows. Otherwise selects all,
// unless the list overflowed or has more than `most` rows: such a query is deferred. With `marks`,
// it only marks the rows that are left; `marked` remembers them by octet, to save work. With a
// `caution`, it only lowers the limit to a guess: the `best`-th cost, with that share of its error.
extern "C" __global__ void __launch_bounds__(1024, 1)
select_candidates(void* all_entries, unsigned* all_keys, const int* all_counts, int segments,
                  int capacity, const void* query_terms, float* limits, const int* slots,
                  const void* all_row_terms, const void* tile_terms, int row_count, int own_rule,
                  i64 own_shift, int best, int most, float caution, int by_position,
                  int* pair_queries, int* pair_rows, int pair_capacity, int* spans, u64* counters,
                  int* deferred, u8* marks, u8* marked, const i64* row_keys, const void* intervals,
                  int positions, int tests, int first_negated, const u64* excluded,
                  i64 excluded_size) {
  __shared__ ListStats stats;
  __shared__ int chosen, granted, placed;
  __shared__ i64 start;
  int index = blockIdx.x;
  Entry* entries = static_cast<Entry*>(all_entries) + i64(index) * segments * capacity;
  unsigned* keys = all_keys + i64(index) * segments * capacity;
  const int* counts = all_counts + index * segments;
  const RowTerms* row_terms = static_cast<const RowTerms*>(all_row_terms);
  const Terms query = static_cast<const Terms*>(query_terms)[index];
  const float limit = limits[index];
  const i64 own = own_shift + (slots ? slots[index] : index);
  const KeyTests key_tests{row_keys, static_cast<const Interval*>(intervals), positions, tests,
                           first_negated};
  const ExcludedPairs excluded_pairs{excluded, excluded_size};

  if (threadIdx.x == 0) {
    stats = ListStats{0, 0, 0, 0, 0, row_count, DEAD, 0};
    chosen = placed = 0;
    spans[2 * index] = spans[2 * index + 1] = deferred[2 * index] = deferred[2 * index + 1] = 0;
  }
  if (limit == -infinity()) return;
  __syncthreads();
  ListStats mine{0, 0, 0, 0, 0, row_count, DEAD, 0};
  for (int segment = threadIdx.x; segment < segments; segment += blockDim.x) {
    mine.depth = max(mine.depth, min(counts[segment], capacity));
    mine.stored += min(counts[segment], capacity);
    mine.written += counts[segment];
  }
  block_max(&stats.depth, mine.depth);
  block_add(&stats.stored, mine.stored);
  block_add(&stats.written, mine.written);
  __syncthreads();

  const int size = stats.depth * segments;
  for (int i = threadIdx.x; i < size; i += blockDim.x) {
    Entry entry = i / segments < counts[i % segments] ? entries[i] : Entry{};
    unsigned rows = entry.rows;
    if (marks && !(rows & KEPT_BITS & ~marked[rows >> OCTET])) continue;
    float cost = infinity();
    for (unsigned left = rows & KEPT_BITS; left; left &= left - 1) {
      int bit = __ffs(left) - 1, position = position_of(rows, bit);
      bool kept = position < row_count;
      if (kept) {
        RowTerms own_terms = row_terms[position];
        Terms row{own_terms.bias, own_terms.norm, own_terms.error,
                  static_cast<const Terms*>(tile_terms)[position / TILE_ROWS].multiplier};
        Score least;
        round_down(least_score(query, limit, row), least);
        kept = entry.score >= least && !(own_rule == DROP_OWN && own_terms.row == own) &&
               !(own_rule == DROP_UP_TO_OWN && own_terms.row <= own) &&
               key_tests.passes(index, position) &&
               !excluded_pairs.holds(own - own_shift, own_terms.row);
        if (kept) {
          // Ranking by the upper bound passes over rows that only look good through their error.
          float product = __fdividef(float(entry.score), query.multiplier * row.multiplier);
          float error = product_error(query, row);
          if (caution > 0) error = caution * error + 0x1p-20f * (row.bias + fabsf(product));
          cost = fminf(cost, row.bias + error - product);
          mine.first_position = min(mine.first_position, position);
          if (marks) marks[own_terms.row] = 1;
        }
      }
      if (!kept) rows &= ~(1u << bit);
    }
    if (marks) marked[rows >> OCTET] |= rows;  // an update lost to a race only costs time
    if (rows != entry.rows) entries[i].rows = rows;
    int kept_rows = __popc(rows & KEPT_BITS);
    unsigned key = kept_rows ? entry_key(cost, kept_rows) : DEAD;
    keys[i] = key;
    if (kept_rows) {
      mine.alive += 1, mine.rows += kept_rows;
      mine.low = min(mine.low, key), mine.high = max(mine.high, key);
    }
  }
  if (marks) return;
  block_add(&stats.alive, mine.alive);
  block_add(&stats.rows, mine.rows);
  block_min(&stats.first_position, mine.first_position);
  block_min(&stats.low, mine.low);
  block_max(&stats.high, mine.high);
  __syncthreads();

  if (best == 0 && (stats.written > stats.stored || stats.rows > most)) {
    if (threadIdx.x == 0) {
      i64 estimate = i64(stats.rows) * stats.written / stats.stored;
      deferred[2 * index] = stats.first_position;
      deferred[2 * index + 1] = int(max(i64(1), min(estimate, i64(row_count))));
      atomicAdd(&counters[DEFERRED], u64(1));
    }
    return;
  }
  if (stats.alive == 0) return;

  unsigned cut = stats.high;
  if (best > 0 && stats.alive > best) cut = cut_for(best, keys, size, stats.low, stats.high);
  if (caution > 0) {
    if (threadIdx.x == 0 && stats.alive >= best)
      limits[index] = fmaxf(fminf(limit, cost_above(cut)), -3e38f);
    return;
  }
  int wanted = 0;
  for (int i = threadIdx.x; i < size; i += blockDim.x)
    if (keys[i] <= cut) wanted += keys[i] % 8 + 1;
  block_add(&chosen, wanted);
  __syncthreads();
  if (threadIdx.x == 0) {
    int asked = min(chosen, most);
    start = min(i64(atomicAdd(&counters[PAIRS], u64(asked))), i64(pair_capacity));
    granted = int(min(i64(asked), pair_capacity - start));
    spans[2 * index] = int(start), spans[2 * index + 1] = granted;
    if (best == 0 && granted < asked) atomicAdd(&counters[UNFINISHED], u64(1));
  }
  __syncthreads();

  // Backwards, so that among ties the first rows stay listed: they group the deferred queries.
  for (int i = size - 1 - threadIdx.x; i >= 0; i -= blockDim.x) {
    if (keys[i] > cut) continue;
    unsigned rows = entries[i].rows;
    int place = atomicAdd(&placed, __popc(rows & KEPT_BITS));
    for (; rows & KEPT_BITS && place < granted; rows &= rows - 1, ++place) {
      pair_queries[start + place] = index;
      int position = position_of(rows, __ffs(rows) - 1);
      pair_rows[start + place] = by_position ? position : row_terms[position].row;
    }
    entries[i].rows = rows;
  }
}
