// Turns the bits that route.cu writes into each list's visitors, and lays out their codes.
#include "bounds.cuh"

__device__ inline int list_of_bit(int word, int bit) {
  return word / 4 * WORD_ROWS + row_of_bit(word, bit);
}

// One block for each word, and so for 32 lists. It counts their visitors, or with `starts` writes
// them to `slots`, numbered from `first`. A list whose start is negative is left out.
extern "C" __global__ void __launch_bounds__(1024)
list_visitors(const unsigned* visits, int count, int first, const int* starts, int* slots,
              int* sizes) {
  constexpr int IN_FLIGHT = 4;
  __shared__ int ends[32];
  __shared__ unsigned wanted;
  if (threadIdx.x < 32) {
    int start = starts ? starts[list_of_bit(blockIdx.x, threadIdx.x)] : 0;
    unsigned kept = __ballot_sync(WHOLE_WARP, start >= 0);
    ends[threadIdx.x] = start;
    if (threadIdx.x == 0) wanted = kept;
  }
  __syncthreads();
  const unsigned* words = visits + i64(blockIdx.x) * count;
  for (int base = threadIdx.x; base < count; base += IN_FLIGHT * blockDim.x) {
    unsigned bits[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i)
      bits[i] = base + i * blockDim.x < count ? words[base + i * blockDim.x] & wanted : 0;
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      for (; bits[i]; bits[i] &= bits[i] - 1) {
        int slot = atomicAdd(&ends[__ffs(bits[i]) - 1], 1);
        if (starts) slots[slot] = first + base + i * blockDim.x;
      }
    }
  }
  __syncthreads();
  if (!starts && threadIdx.x < 32) sizes[list_of_bit(blockIdx.x, threadIdx.x)] = ends[threadIdx.x];
}

// One block for each list from `first_list`, whose `visits` fill tiles of slots from `first_slots`.
// For each such tile: its list, the slots in use, and the first and the stop of the members' tiles.
extern "C" __global__ void describe_tiles(const int* visits, const int* first_slots, int first_list,
                                          const int* starts, int* lists, int* filled, int* ranges) {
  int list = first_list + blockIdx.x, count = visits[blockIdx.x];
  for (int before = threadIdx.x * TILE_QUERIES; before < count; before += blockDim.x * TILE_QUERIES) {
    int tile = (first_slots[blockIdx.x] + before) / TILE_QUERIES;
    lists[tile] = list, filled[tile] = min(count - before, TILE_QUERIES);
    ranges[2 * tile] = starts[list] / TILE_ROWS;
    ranges[2 * tile + 1] = (starts[list + 1] + TILE_ROWS - 1) / TILE_ROWS;
  }
}

// One thread per row. Sets marks[region][row] for the region of each of the `lists` that it visits.
extern "C" __global__ void mark_regions(const unsigned* visits, int count, int words, int lists,
                                        const int* region_of, u8* marks) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= count) return;
  for (int word = 0; word < words; ++word) {
    for (unsigned bits = visits[i64(word) * count + row]; bits; bits &= bits - 1) {
      int list = list_of_bit(word, __ffs(bits) - 1);
      if (list < lists) marks[i64(region_of[list]) * count + row] = 1;
    }
  }
}

// Eight threads per vector copy codes from tiles of rows to tiles of queries: those at `slots`, or
// else those from `first`. Only `filled` of each tile's slots are in use; the others get zeros.
extern "C" __global__ void __launch_bounds__(256)
gather_codes(const u8* codes, int blocks, const int* slots, const int* filled, int first, int count,
             u8* gathered) {
  int index = (blockIdx.x * blockDim.x + threadIdx.x) / 8;
  bool present = slots ? index % TILE_QUERIES < filled[index / TILE_QUERIES] : index < count;
  int place = slots && present ? slots[index] : first + index, byte = threadIdx.x % 8 * 16;
  const u8* source = codes + code_offset(present ? place : 0, byte, TILE_ROWS, blocks);
  u8* target = gathered + code_offset(index, byte, TILE_QUERIES, blocks);
#pragma unroll 6
  for (int block = 0; block < blocks; ++block) {
    uint4 piece{};
    if (present) piece = *reinterpret_cast<const uint4*>(source + i64(block) * ROW_BLOCK_BYTES);
    *reinterpret_cast<uint4*>(target + i64(block) * QUERY_BLOCK_BYTES) = piece;
  }
}
