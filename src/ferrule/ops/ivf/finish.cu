// Measures each query's most promising rows exactly, and writes the best k. One block per query.
#include "lowest.cuh"
#include "subwarp.cuh"

// Writes the `want` to `room` rows of lowest cost, or all there are, and returns how many.
__device__ inline int shortlist_rows(const float* costs, int capacity, const void* all_probes,
                                     int probes_each, const int* starts, const int* members,
                                     int want, int room, int* rows) {
  __shared__ int taken;
  if (threadIdx.x == 0) taken = 0;
  const Probe* probes = static_cast<const Probe*>(all_probes) + i64(blockIdx.x) * (probes_each + 1);
  Costs(costs, capacity, blockIdx.x, probes[probes_each].first_group)
      .lowest(want, room, [&](int slot) { rows[atomicAdd(&taken, 1)] = slot; });
  for (int i = threadIdx.x; i < taken; i += blockDim.x) {
    int slot = rows[i], low = 0;
    for (int high = probes_each; high - low > 1;) {
      int middle = (low + high) / 2;
      (probes[middle].first_group <= slot / GROUP ? low : high) = middle;
    }
    rows[i] = members[starts[probes[low].list] + (slot - probes[low].first_group * GROUP)];
  }
  __syncthreads();
  return taken;
}

struct Ranking {
  double* keys;  // smaller is better
  int* rows;

  __device__ int rank(int own, int count) const {
    double key = keys[own];
    int row = rows[own], before = 0;
    for (int i = 0; i < count; ++i) before += keys[i] < key || (keys[i] == key && rows[i] < row);
    return before;
  }
};

// Calls visit(n, row) for the first allowed rows of a chain of twins. Returns how many there were.
template <class Visitor>
__device__ inline int each_twin(int row, const int* next_twin, const u8* allowed, int most,
                                Visitor visit) {
  int count = 0;
  for (; row >= 0 && count < most; row = next_twin ? next_twin[row] : -1)
    if (!allowed || allowed[row]) visit(count++, row);
  return count;
}

// Shared memory holds `room` measured rows, and the best k of them with the sizes of their chains.
struct Answer {
  Ranking found, best;
  int* twins;
  int k;
  double sign;

  __device__ Answer(int metric, int room, int k) : k(k), sign(metric_sign(metric)) {
    extern __shared__ double keys[];
    int* rows = reinterpret_cast<int*>(keys + room + k);
    found = {keys, rows}, best = {keys + room, rows + room}, twins = rows + room + k;
  }

  __device__ void write(int count, const int* next_twin, const u8* allowed, i64* best_rows,
                        double* best_distances) const {
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      int rank = found.rank(i, count);
      if (rank >= k) continue;
      best.keys[rank] = found.keys[i], best.rows[rank] = found.rows[i];
      twins[rank] = each_twin(found.rows[i], next_twin, allowed, k - rank, [](int, int) {});
    }
    __syncthreads();

    // Lists hold one of each set of identical rows, which now stands for all of them.
    int distinct = min(count, k), filled = 0;
    for (int i = 0; i < distinct; ++i) filled = min(filled + twins[i], k);
    for (int i = threadIdx.x; i < distinct; i += blockDim.x) {
      int place = 0;
      for (int better = 0; better < i; ++better) place += twins[better];
      each_twin(best.rows[i], next_twin, allowed, min(twins[i], k - place), [&](int n, int row) {
        found.keys[place + n] = best.keys[i], found.rows[place + n] = row;
      });
    }
    __syncthreads();
    for (int i = threadIdx.x; i < k; i += blockDim.x) {
      i64 place = i64(blockIdx.x) * k + (i < filled ? found.rank(i, filled) : i);
      best_rows[place] = i < filled ? found.rows[i] : -1;
      best_distances[place] = sign * (i < filled ? found.keys[i] : double(infinity()));
    }
  }
};

extern "C" __global__ void __launch_bounds__(512, 2)
finish(int metric, const double* queries, const void* values, const double* lengths, int width,
       const float* costs, int capacity, const void* probes, int probes_each, const int* starts,
       const int* members, const int* next_twin, const u8* allowed, int want, int room, int k,
       i64* best_rows, double* best_distances) {
  Answer answer(metric, room, k);
  const double* query = queries + i64(blockIdx.x) * padded_width(width);
  int count = shortlist_rows(costs, capacity, probes, probes_each, starts, members, want, room,
                             answer.found.rows);
  if (isnan(query[0])) count = 0;
  for (int i = threadIdx.x / LANES; i < count; i += blockDim.x / LANES) {
    i64 row = answer.found.rows[i];
    const Element* vector = static_cast<const Element*>(values) + row * width;
    double distance = exact_distance(metric, query, vector, width, lengths ? lengths[row] : 1);
    if (subwarp_lane() == 0) answer.found.keys[i] = answer.sign * distance;
  }
  answer.write(count, next_twin, allowed, best_rows, best_distances);
}

// Where the rows are on the host, this lists the ones to fetch, padded with -1.
extern "C" __global__ void __launch_bounds__(512)
shortlist(const float* costs, int capacity, const void* probes, int probes_each, const int* starts,
          const int* members, int want, int* all_rows) {
  int* rows = all_rows + i64(blockIdx.x) * want;
  int count =
      shortlist_rows(costs, capacity, probes, probes_each, starts, members, want, want, rows);
  for (int i = count + threadIdx.x; i < want; i += blockDim.x) rows[i] = -1;
}

// `fetched` holds a vector for each entry of the shortlists.
extern "C" __global__ void __launch_bounds__(512, 2)
finish_fetched(int metric, const double* queries, const void* fetched, int width,
               const int* all_rows, int want, int k, i64* best_rows, double* best_distances) {
  Answer answer(metric, want, k);
  const double* query = queries + i64(blockIdx.x) * padded_width(width);
  i64 first = i64(blockIdx.x) * want;
  int count = isnan(query[0]) ? 0 : want;
  while (count > 0 && all_rows[first + count - 1] < 0) --count;
  for (int i = threadIdx.x / LANES; i < count; i += blockDim.x / LANES) {
    const Element* vector = static_cast<const Element*>(fetched) + (first + i) * width;
    double length = normalises(metric) ? sqrt(squared_length(vector, width)) : 1;
    double distance = exact_distance(metric, query, vector, width, length);
    if (subwarp_lane() == 0)
      answer.found.keys[i] = answer.sign * distance, answer.found.rows[i] = all_rows[first + i];
  }
  answer.write(count, nullptr, nullptr, best_rows, best_distances);
}
