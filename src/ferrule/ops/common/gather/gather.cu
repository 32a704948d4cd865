// Copies chosen rows of a matrix of any element type, one warp per row.
#include "ptx_common.cuh"

template <class Word>
__device__ inline void copy_row(void* target, const void* source, i64 to, i64 from, int row_bytes) {
  int words = row_bytes / sizeof(Word);
  for (int i = threadIdx.x % 32; i < words; i += 32)
    static_cast<Word*>(target)[to * words + i] = static_cast<const Word*>(source)[from * words + i];
}

extern "C" __global__ void gather(const void* values, int row_bytes, const int* rows, int count,
                                  void* chosen) {
  i64 index = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / 32;
  if (index >= count || rows[index] < 0) return;
  if ((u64(values) | u64(chosen) | row_bytes) % 16 == 0)
    copy_row<uint4>(chosen, values, index, rows[index], row_bytes);
  else
    copy_row<u8>(chosen, values, index, rows[index], row_bytes);
}

// The other way round. No two of `rows` are equal.
extern "C" __global__ void scatter_rows(const void* values, int row_bytes, const int* rows,
                                        int count, void* target) {
  i64 index = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / 32;
  if (index >= count) return;
  if ((u64(values) | u64(target) | row_bytes) % 16 == 0)
    copy_row<uint4>(target, values, rows[index], index, row_bytes);
  else
    copy_row<u8>(target, values, rows[index], index, row_bytes);
}

// One thread per entry of `rows`. The first to claim a row fetches it, and the others read its
// copy. `claims` has a zero for every row of the matrix.
extern "C" __global__ void share_fetches(const int* rows, int count, int* claims, int* to_fetch,
                                         int* copies) {
  i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index >= count) return;
  int earlier = rows[index] < 0 ? 0 : atomicCAS(claims + rows[index], 0, int(index) + 1);
  to_fetch[index] = earlier ? -1 : rows[index];
  copies[index] = earlier ? earlier - 1 : int(index);
}
