// A float64 brute force, for searches too small to pay for quantizing the rows.
#include "ranked.cuh"
#include "subwarp.cuh"

constexpr int WINDOW = 256;  // the most rows that a block takes at a time, and its threads
constexpr int MOST_K = 128;
constexpr int MOST_LISTS = 1024, MOST_FINALISTS = 2048;
constexpr i64 INVALID = -2;  // as the row that heads a list

__device__ inline Ranked nobody() { return Ranked{infinity(), -1}; }

// Leaves the query in shared memory as exact_distance wants it. Returns whether it is valid.
__device__ bool widen_query(int metric, const QUERY* query, int width, double* exact) {
  bool valid = true;
  if (PACKED && threadIdx.x < LANES) {
    keep_bits(query, width, exact);
  } else if (threadIdx.x < LANES) {
    double squared = squared_length(query, width);
    Normaliser normalise(normalises(metric), sqrt(squared));
    for_each_quad(query, width, [&](int at, Quad<double> quad) {
      *reinterpret_cast<Quad<double>*>(exact + at) = normalise(quad);
    });
    valid = is_valid(metric, squared);
  }
  return __syncthreads_and(valid);
}

// The whole subwarp calls this. The key of an invalid row is not finite.
__device__ double key_of_row(int metric, const double* exact, const Element* row, int width) {
  // Only a NaN or an infinity makes a narrower row invalid, and those show in the distance.
  bool needs_length = normalises(metric) || sizeof(Element) == 8;
  double squared = needs_length ? squared_length(row, width) : 1;
  if (!is_valid(metric, squared)) return infinity();
  return metric_sign(metric) * exact_distance(metric, exact, row, width, sqrt(squared));
}

// Block (x, y) lists query y's best k among every gridDim.x-th window of rows. `mask` has a bit
// for each row, or is null. If it meets an invalid row or query, its list is INVALID.
extern "C" __global__ void __launch_bounds__(WINDOW)
direct_scan(int metric, const void* values, int rows, int width, const u8* mask, int window,
            const void* queries, int drop_own, int k, void* lists) {
  extern __shared__ __align__(16) double exact[];
  __shared__ Ranked items[MOST_K + WINDOW];
  __shared__ int filled;
  i64 query = blockIdx.y;
  int own = threadIdx.x, kept = 0;
  if (own == 0) filled = 0;
  const QUERY* asked = static_cast<const QUERY*>(queries) + query * width;
  bool valid = widen_query(metric, asked, width, exact);
  if (!valid) rows = 0;

  for (i64 first = i64(blockIdx.x) * window; first < rows; first += i64(gridDim.x) * window) {
    i64 row = first + own;
    bool wanted = own < window && row < rows && !(drop_own && row == query);
    if (wanted && (!mask || mask[row / 8] >> row % 8 & 1)) items[atomicAdd(&filled, 1)].row = row;
    __syncthreads();
    int count = filled;
    for (int i = kept + own / LANES; i < count; i += WINDOW / LANES) {
      const Element* stored = static_cast<const Element*>(values) + items[i].row * width;
      double key = key_of_row(metric, exact, stored, width);
      if (!(fabs(key) < infinity())) key = infinity(), valid = false;
      if (subwarp_lane() == 0) items[i].key = key;
    }
    __syncthreads();
    // There are at most two items to a thread. All are ranked before any is moved.
    Ranked held[2];
    int ranks[2];
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      held[j] = own + j * WINDOW < count ? items[own + j * WINDOW] : nobody();
      ranks[j] = held[j].row < 0 ? k : rank_up_to(k, held[j], items, count);
    }
    __syncthreads();
#pragma unroll
    for (int j = 0; j < 2; ++j)
      if (ranks[j] < k) items[ranks[j]] = held[j];
    kept = min(count, k);
    if (own == 0) filled = kept;
    __syncthreads();
  }
  Ranked* list = static_cast<Ranked*>(lists) + (query * gridDim.x + blockIdx.x) * k;
  Ranked item = own < kept ? items[own] : nobody();
  if (!__syncthreads_and(valid)) item.row = INVALID;
  if (own < k) list[own] = item;
}

// One block per query, and a thread per list. The k-th best of the lists' heads bounds the answer,
// which usually leaves little more than k rows to rank. With too many, or an INVALID list,
// it sets `unanswered`.
extern "C" __global__ void __launch_bounds__(MOST_LISTS)
direct_merge(int metric, const void* lists, int count, int k, i64* best_rows,
             void* best_distances, i64* unanswered) {
  __shared__ Ranked items[MOST_FINALISTS], bound;
  __shared__ int filled;
  int own = threadIdx.x;
  const Ranked* list = static_cast<const Ranked*>(lists) + (i64(blockIdx.x) * count + own) * k;
  Ranked head = items[own] = own < count ? list[0] : nobody();
  if (own == 0) filled = 0, bound = nobody();
  if (__syncthreads_or(head.row == INVALID)) {
    *unanswered = 1;
    return;
  }
  if (head.row >= 0 && rank_up_to(k, head, items, count) == k - 1) bound = head;
  __syncthreads();
  for (int i = 0; own < count && i < k && list[i].row >= 0 && !(bound < list[i]); ++i)
    if (int place = atomicAdd(&filled, 1); place < MOST_FINALISTS) items[place] = list[i];
  __syncthreads();
  if (filled > MOST_FINALISTS) {
    *unanswered = 1;
    return;
  }
  for (int i = own; i < max(filled, k); i += blockDim.x) {
    Ranked item = i < filled ? items[i] : nobody();
    int rank = i < filled ? rank_up_to(k, item, items, filled) : i;
    if (rank >= k) continue;
    best_rows[blockIdx.x * k + rank] = item.row;
    static_cast<double*>(best_distances)[blockIdx.x * k + rank] = metric_sign(metric) * item.key;
  }
}
