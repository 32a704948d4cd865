// Brings a filter's keys into the order of the quantized rows, and that order into line with them.
#include "error_bound.cuh"
#include "pair_filter.cuh"

__device__ inline i64 key_at(const void* keys, int wide, int row) {
  return wide ? static_cast<const i64*>(keys)[row] : static_cast<const int*>(keys)[row];
}

// Buckets the rows, which come in the order of their norms, by their keys' class and then by which
// of `parts` equal parts of that order they are in. `places` and `sizes` are as in sort_by_norm.cu.
extern "C" __global__ void bucket_by_key(const void* keys, int wide, const i64* edges,
                                         int edge_count, int parts, const int* rows,
                                         const int* order, int count, const int* invalid,
                                         int* places, int* sizes) {
  int place = blockIdx.x * blockDim.x + threadIdx.x, valid = count - *invalid;
  if (place >= valid) return;
  int index = order[place], low = 0;
  i64 key = key_at(keys, wide, rows ? rows[index] : index);
  for (int high = edge_count; low < high;) {
    int middle = (low + high) / 2;
    if (edges[middle] <= key) low = middle + 1;
    else high = middle;
  }
  // Every other class runs backwards, so a tile that two of them share has similar norms too.
  int part = i64(place) * parts / valid, bucket = low * parts + (low % 2 ? parts - 1 - part : part);
  places[2 * index] = bucket;
  places[2 * index + 1] = atomicAdd(&sizes[bucket], 1);
}

// One block per tile.
extern "C" __global__ void gather_keys(const void* keys, int wide, const void* row_terms, int count,
                                       i64* by_position) {
  int position = blockIdx.x * blockDim.x + threadIdx.x;
  const RowTerms* terms = static_cast<const RowTerms*>(row_terms);
  by_position[position] = position < count ? key_at(keys, wide, terms[position].row) : 0;
}

// `pairs` are a query and a row each. `table` has more places than that, and starts as zeros.
extern "C" __global__ void hash_exclusions(const int* pairs, i64 count, u64* table, i64 size) {
  i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index >= count) return;
  ExcludedPairs set{table, size};
  u64 entry = set.entry_for(pairs[2 * index], pairs[2 * index + 1]);
  for (i64 place = set.first_place(entry);; place = set.next_place(place)) {
    u64 found = atomicCAS(&table[place], u64(0), entry);
    if (found == 0 || found == entry) return;
  }
}
