// Notes whether any query's answer ends in padding. One thread per query.
#include "ptx_common.cuh"

extern "C" __global__ void find_padding(const i64* rows, int count, int k, int* found) {
  i64 query = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (query < count && rows[query * k + k - 1] < 0) *found = 1;
}
