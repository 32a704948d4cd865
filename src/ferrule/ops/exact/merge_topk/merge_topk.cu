// Keeps each query's best k rows, in order, and the limit that follows from the k-th.
#include "error_bound.cuh"
#include "ranked.cuh"
#include "counters.cuh"

using Item = Ranked;
#include "sort.cuh"

__device__ bool contains(const Ranked* sorted, int count, const Ranked& item) {
  int low = 0, high = count;
  while (low < high) {
    int middle = (low + high) / 2;
    if (sorted[middle] < item) low = middle + 1;
    else high = middle;
  }
  return low < count && sorted[low].row == item.row;
}

// One block per query. It sorts `room` items at a time, in shared memory unless `scratch` is given.
// A row that is already among the best is ignored, so a stage may be scanned twice.
extern "C" __global__ void __launch_bounds__(1024, 1)
merge_topk(int metric, const int* spans, const int* pair_rows, const double* distances,
           i64 first_row, const int* slots, i64* best_rows, double* best_distances, int k,
           const void* cost_lines, float* limits, void* scratch, int room, u64* counters) {
  extern __shared__ Ranked shared_items[];
  __shared__ int filled;
  int index = blockIdx.x, next = spans[2 * index], end = next + spans[2 * index + 1];
  if (index == 0 && threadIdx.x == 0) counters[PAIRS] = 0;
  if (next == end) return;

  Ranked* items = scratch ? static_cast<Ranked*>(scratch) + i64(index) * room : shared_items;
  i64 first = i64(slots ? slots[index] : index) * k;
  double sign = metric_sign(metric);
  for (int i = threadIdx.x; i < k; i += blockDim.x)
    items[i] = Ranked{sign * best_distances[first + i], best_rows[first + i]};
  for (; next < end; next += room - k) {
    if (threadIdx.x == 0) filled = k;
    __syncthreads();
    for (int pair = next + threadIdx.x; pair < min(end, next + room - k); pair += blockDim.x) {
      Ranked item{sign * distances[pair], first_row + pair_rows[pair]};
      if (item < items[k - 1] && !contains(items, k, item)) items[atomicAdd(&filled, 1)] = item;
    }
    __syncthreads();
    int count = filled;
    __syncthreads();
    if (count > k) sort(items, count);
  }
  for (int i = threadIdx.x; i < k; i += blockDim.x)
    best_distances[first + i] = sign * items[i].key, best_rows[first + i] = items[i].row;
  if (threadIdx.x == 0)
    limits[index] = limit_for(metric, sign * items[k - 1].key,
                              static_cast<const CostLine*>(cost_lines)[index]);
}
