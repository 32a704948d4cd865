// Fills an answer with padding, and looks for padding that is left.
#include "ptx_common.cuh"

extern "C" __global__ void clear(i64* best_rows, double* best_distances, i64 size, double worst) {
  i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < size) best_rows[index] = -1, best_distances[index] = worst;
}

// One thread per query.
extern "C" __global__ void find_padding(const i64* rows, int count, int k, int* found) {
  i64 query = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (query < count && rows[query * k + k - 1] < 0) *found = 1;
}
