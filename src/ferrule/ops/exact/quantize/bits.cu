// Sorts rows of packed bits by their number of ones, and copies them into tiles.
#include "bit_codes.cuh"
#include "reduce.cuh"

// One subwarp per row. `places` and `sizes` are as in sort_by_norm.cu. Rows with the same count are
// scattered over its share of the buckets, or they would all wait for one counter.
extern "C" __global__ void bucket_by_ones(const void* values, int width, const int* rows, int count,
                                          int buckets, int* places, int* sizes) {
  i64 index = subwarp_index();
  if (index >= count) return;
  const u8* row = static_cast<const u8*>(values) + (rows ? rows[index] : index) * width;
  int ones = 0;
  for (int at = 4 * subwarp_lane(); at < width; at += 4 * LANES)
    ones += __popc(word_at(row, width, at));
  ones = subwarp_sum(ones);
  if (subwarp_lane() > 0) return;
  i64 scatter = u64(unsigned(index) * 2654435769u) * buckets >> 32;
  int bucket = (i64(ones) * buckets + scatter) / (8 * width + 1);
  places[2 * index] = bucket;
  places[2 * index + 1] = atomicAdd(&sizes[bucket], 1);
}

// One block per tile. No bias is negative, so their bits order as they do.
extern "C" __global__ void __launch_bounds__(512, 2)
tile_bits(const void* values, int width, const int* rows, const int* order, int count, int blocks,
          u8* codes, void* row_terms, void* tile_terms) {
  __shared__ int least_bias;
  if (threadIdx.x == 0) least_bias = __float_as_int(infinity());
  __syncthreads();
  float least = infinity();
  for (int line = threadIdx.x / LANES; line < TILE_ROWS; line += blockDim.x / LANES) {
    int position = blockIdx.x * TILE_ROWS + line;
    if (position >= count) {
      encode_bits(values, 0, codes, position, TILE_ROWS, blocks);
      continue;
    }
    int number = rows ? rows[order[position]] : order[position];
    const u8* row = static_cast<const u8*>(values) + i64(number) * width;
    Terms own = encode_bits(row, width, codes, position, TILE_ROWS, blocks);
    if (subwarp_lane() == 0) static_cast<RowTerms*>(row_terms)[position] = {own.bias, 0, 0, number};
    least = fminf(least, own.bias);
  }
  block_min(&least_bias, __float_as_int(least));
  __syncthreads();
  if (threadIdx.x == 0)
    static_cast<Terms*>(tile_terms)[blockIdx.x] = {__int_as_float(least_bias), 0, 0, 1};
}
