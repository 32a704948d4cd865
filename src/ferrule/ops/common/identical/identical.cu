// Finds rows with equal values in a hash table: a fingerprint proposes, a comparison confirms.
//
// A slot holds a fingerprint above a row's number plus one, or zero while it is free. It only ever
// passes from one row to an equal one, so it does not matter which of them a later row meets.
#include "subwarp.cuh"

// Adding zero turns -0 into 0.
__device__ inline u64 bits_of(double value) { return __double_as_longlong(__dadd_rn(value, 0.0)); }

__device__ inline u64 hash_of(const Element* row, int width) {
  u64 sum = 0;
  for_each_quad(row, width, [&](int at, Quad<double> quad) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      u64 mixed = bits_of(quad.at[j]) + (at + j) * 0x9e3779b97f4a7c15ull;
      mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93ull;
      mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93ull;
      sum += mixed ^ mixed >> 32;
    }
  });
  return subwarp_sum(sum);
}

__device__ inline bool are_equal(const Element* row, const Element* other, int width) {
  int differences = 0;
  for (int i = subwarp_lane(); i < width; i += LANES)
    differences += double(row[i]) != double(other[i]);
  return subwarp_sum(differences) == 0;
}

// One subwarp per row. `table` starts as zeros, and has more slots than there are rows.
extern "C" __global__ void claim_slots(const void* values, int width, const int* rows, int count,
                                       u64* table, i64 size, int* slots) {
  i64 index = subwarp_index();
  if (index >= count) return;
  const Element* matrix = static_cast<const Element*>(values);
  const Element* row = matrix + i64(rows[index]) * width;
  u64 hash = hash_of(row, width), own = hash << 32 | (unsigned(rows[index]) + 1);
  i64 slot = __umul64hi(hash, size);
  for (;; slot = slot + 1 < size ? slot + 1 : 0) {
    u64 held = subwarp_lane() == 0 ? atomicCAS(table + slot, u64(0), own) : 0;
    held = __shfl_sync(subwarp_mask(), held, 0, LANES);
    if (!held) break;
    if ((held ^ own) >> 32 || !are_equal(row, matrix + i64(unsigned(held) - 1) * width, width))
      continue;
    if (subwarp_lane() == 0 && own < held) atomicMin(table + slot, own);
    break;
  }
  if (subwarp_lane() == 0) slots[index] = int(slot);
}

// Replaces each row's slot by the lowest row that claimed it.
extern "C" __global__ void read_slots(const u64* table, int count, int* slots) {
  i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < count) slots[index] = int(unsigned(table[unsigned(slots[index])]) - 1);
}
