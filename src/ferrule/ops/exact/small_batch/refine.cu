// Turns one query's peaks into its exact answer, in one block of 1,024 threads.
#include "peaks.cuh"
#include "ranked.cuh"
#include "subwarp.cuh"

constexpr int THREADS = 1024;
constexpr int MOST_K = 32;
constexpr int AT_ONCE = 8;  // groups that a thread loads together: this kernel waits on latency

struct alignas(8) Candidate {
  int position;
  float score;  // at least the row's
};

struct Problem {  // one query against all rows
  int metric, width, count, groups, span;
  const double* exact;
  const Element* values;
  const double* lengths;
  const RowTerms* row_terms;
  const Terms* tile_terms;
  const Peaks* peaks;
  Terms query;

  __device__ Terms tile_of(int group) const { return tile_terms[group / 4 * span / TILE_ROWS]; }

  // The whole subwarp calls this.
  __device__ double key_of_row(i64 row) const {
    return metric_sign(metric) * exact_distance(metric, exact, values + row * width, width,
                                                normalises(metric) ? lengths[row] : 1);
  }
};

// Refines the most promising row of each of 32 classes of groups. The k-th best of those bounds
// the answer. Neighbouring groups, which tend to be alike, are in different classes.
__device__ double first_threshold(const Problem& problem, int k) {
  __shared__ float costs[32][33];
  __shared__ int positions[32][33];
  __shared__ double keys[32], threshold;
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32, position = -1;
  float least = infinity();
  for (int first = threadIdx.x; first < problem.groups; first += AT_ONCE * THREADS) {
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      int wanted = first + i * THREADS, group = wanted < problem.groups ? wanted : first;
      Terms tile = problem.tile_of(group);
      float key = problem.peaks[group].keys[0];
      float cost = tile.bias + product_error(problem.query, tile) -
                   __fdividef(key, problem.query.multiplier * tile.multiplier);
      int own = position_in(group, problem.span, place_of(key));
      if (own < problem.count && (cost < least || position < 0)) least = cost, position = own;
    }
  }
  costs[warp][lane] = least, positions[warp][lane] = position;
  __syncthreads();

  least = costs[lane][warp], position = positions[lane][warp];
#pragma unroll
  for (int step = 16; step > 0; step /= 2) {
    float other = __shfl_xor_sync(WHOLE_WARP, least, step);
    int there = __shfl_xor_sync(WHOLE_WARP, position, step);
    if (other < least || position < 0) least = other, position = there;
  }
  position = __shfl_sync(WHOLE_WARP, position, 0);
  double key = position < 0 ? infinity() : problem.key_of_row(problem.row_terms[position].row);
  if (lane == 0) keys[warp] = key;
  __syncthreads();

  if (warp == 0 && stable_rank(lane, keys, 32) == k - 1) threshold = keys[lane];
  __syncthreads();
  return metric_sign(problem.metric) * threshold;
}

__device__ void list_group(const Problem& problem, int group, float limit, Candidate* candidates,
                           int capacity, int* listed) {
  Peaks peaks = problem.peaks[group];
  float least = least_score(problem.query, limit, problem.tile_of(group));
  int passing = 0;
#pragma unroll
  for (int rank = 0; rank < PEAKS; ++rank) passing += score_above(peaks.keys[rank]) >= least;
  bool all = passing == PEAKS;
  int count = all ? problem.span / 4 : passing, first = atomicAdd(listed, count);
  if (first + count > capacity) return;
  for (int place = 0; all && place < count; ++place)
    candidates[first + place] = {position_in(group, problem.span, place),
                                 score_above(peaks.keys[PEAKS - 1])};
#pragma unroll
  for (int rank = 0; rank < PEAKS - 1; ++rank) {
    int place = place_of(peaks.keys[rank]);
    if (rank < count)
      candidates[first + (all ? place : rank)] = {position_in(group, problem.span, place),
                                                  score_above(peaks.keys[rank])};
  }
}

// Lists the rows that their tile's terms cannot rule out. Returns how many, also past `capacity`.
__device__ int list_candidates(const Problem& problem, float limit, Candidate* list, int capacity) {
  __shared__ int listed;
  if (threadIdx.x == 0) listed = 0;
  __syncthreads();
  for (int first = threadIdx.x; first < problem.groups; first += AT_ONCE * THREADS) {
    unsigned passing = 0;
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      int group = min(first + i * THREADS, problem.groups - 1);
      float least = least_score(problem.query, limit, problem.tile_of(group));
      passing |= (score_above(problem.peaks[group].keys[0]) >= least) << i;
    }
    for (; passing; passing &= passing - 1) {
      int group = first + (__ffs(passing) - 1) * THREADS;
      if (group < problem.groups) list_group(problem, group, limit, list, capacity, &listed);
    }
  }
  __syncthreads();
  return listed;
}

// Refines the candidates that their own terms cannot rule out. Returns the best k, in order.
__device__ const Ranked* best_of(const Problem& problem, float limit, const Candidate* candidates,
                                 int count, int k) {
  __shared__ Ranked items[MOST_K + THREADS], best[MOST_K];
  __shared__ int filled;
  // Distinct negative rows give the placeholders an order among themselves.
  if (threadIdx.x < k) best[threadIdx.x] = Ranked{infinity(), -1 - int(threadIdx.x)};
  for (int first = 0; first < count; first += THREADS) {
    if (threadIdx.x < k) items[threadIdx.x] = best[threadIdx.x];
    if (threadIdx.x == 0) filled = k;
    __syncthreads();
    Candidate candidate = first + threadIdx.x < count ? candidates[first + threadIdx.x]
                                                      : Candidate{problem.count, 0};
    if (candidate.position < problem.count) {
      RowTerms row = problem.row_terms[candidate.position];
      float multiplier = problem.tile_terms[candidate.position / TILE_ROWS].multiplier;
      Terms own{row.bias, row.norm, row.error, multiplier};
      if (candidate.score >= least_score(problem.query, limit, own))
        items[atomicAdd(&filled, 1)].row = row.row;
    }
    __syncthreads();
    int size = filled, lines = (problem.width * sizeof(Element) + 127) / 128;
    // Asking for all rows at once spares each later pass the wait for memory.
    for (int i = threadIdx.x; i < (size - k) * lines; i += THREADS)
      prefetch_to_l2(problem.values + items[k + i / lines].row * problem.width +
                     i % lines * (128 / sizeof(Element)));
    for (int i = k + threadIdx.x / LANES; i < size; i += THREADS / LANES) {
      double key = problem.key_of_row(items[i].row);
      if (subwarp_lane() == 0) items[i].key = key;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < size; i += THREADS) {
      int rank = rank_up_to(k, items[i], items, size);
      if (rank < k) best[rank] = items[i];
    }
    __syncthreads();
  }
  return best;
}

// Sets `unanswered` for an invalid query, and for one with more candidates than `capacity`.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
small_batch_refine(int metric, const double* exact, const void* query_terms, const void* cost_lines,
                   const float* limits, const void* values, const double* lengths, int width,
                   const void* row_terms, const void* tile_terms, int count, const void* peaks,
                   int groups, int span, void* all_candidates, int capacity, int k, i64* best_rows,
                   void* best_distances, i64* unanswered) {
  i64 index = blockIdx.x;
  bool answered = limits[index] > -infinity();
  if (answered) {
    Problem problem{metric, width, count, groups, span, exact + index * padded_width(width),
                    static_cast<const Element*>(values), lengths,
                    static_cast<const RowTerms*>(row_terms), static_cast<const Terms*>(tile_terms),
                    static_cast<const Peaks*>(peaks) + index * groups,
                    static_cast<const Terms*>(query_terms)[index]};
    CostLine line = static_cast<const CostLine*>(cost_lines)[index];
    float limit = limit_for(metric, first_threshold(problem, k), line);
    Candidate* candidates = static_cast<Candidate*>(all_candidates) + index * capacity;
    int listed = list_candidates(problem, limit, candidates, capacity);
    answered = listed <= capacity;
    const Ranked* best = best_of(problem, limit, candidates, answered ? listed : 0, k);
    if (threadIdx.x < k) {
      best_rows[index * k + threadIdx.x] = max(best[threadIdx.x].row, i64(-1));
      static_cast<double*>(best_distances)[index * k + threadIdx.x] =
          metric_sign(metric) * best[threadIdx.x].key;
    }
  }
  if (!answered && threadIdx.x == 0) *unanswered = 1;
}
