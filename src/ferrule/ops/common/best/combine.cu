// Joins the answers for the parts of an index, and gives rows the numbers that users know.
#include "metric.cuh"

// One thread per query. The later part's rows count from `first`, and lose ties.
extern "C" __global__ void merge_answers(int metric, const i64* rows, const double* distances,
                                         const i64* later_rows, const double* later_distances,
                                         i64 first, int count, int k, i64* best_rows,
                                         double* best_distances) {
  i64 query = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (query >= count) return;
  double sign = metric_sign(metric);
  i64 earlier = query * k, later = earlier;
  for (i64 place = query * k; place < (query + 1) * k; ++place) {
    // Padding has the worst distance, so it is taken only from the earlier part.
    bool is_later = sign * later_distances[later] < sign * distances[earlier];
    best_rows[place] = is_later ? first + later_rows[later] : rows[earlier];
    best_distances[place] = is_later ? later_distances[later++] : distances[earlier++];
  }
}

extern "C" __global__ void renumber_rows(const i64* numbers, i64 listed, i64 shift, i64 size,
                                         i64* rows) {
  i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index >= size || rows[index] < 0) return;
  rows[index] = rows[index] < listed ? numbers[rows[index]] : rows[index] + shift;
}
