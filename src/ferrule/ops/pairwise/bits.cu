// Every Hamming distance between two sets of packed bits. A block takes 64 x 64 pairs.
#include "ptx_common.cuh"

constexpr int TILE = 64, SIDE = 4, SPAN = TILE / SIDE;
constexpr int WORDS = 16;  // of each vector, in shared memory at a time

// Vectors past the last repeat it.
__device__ inline void load_words(unsigned (&words)[TILE][WORDS + 1], const void* vectors,
                                  int first, int count, int width, int at) {
  for (int line = threadIdx.x / WORDS; line < TILE; line += SPAN * SPAN / WORDS) {
    const u8* vector = static_cast<const u8*>(vectors) + i64(min(first + line, count - 1)) * width;
    words[line][threadIdx.x % WORDS] = word_at(vector, width, at + threadIdx.x % WORDS * 4);
  }
}

// As `all_distances`. A vector that its flag marks gets NaN.
extern "C" __global__ void __launch_bounds__(SPAN * SPAN)
all_bit_distances(const void* a, const u8* a_invalid, int a_count, const void* b,
                  const u8* b_invalid, int b_count, int width, double* distances, i64 stride,
                  i64 first_column) {
  __shared__ unsigned of_a[TILE][WORDS + 1], of_b[TILE][WORDS + 1];
  int a_tiles = (a_count + TILE - 1) / TILE;
  int top = blockIdx.x % a_tiles * TILE, left = blockIdx.x / a_tiles * TILE;
  int down = threadIdx.x / SPAN, across = threadIdx.x % SPAN, counts[SIDE * SIDE] = {};
  for (int at = 0; at < width; at += 4 * WORDS) {
    load_words(of_a, a, top, a_count, width, at);
    load_words(of_b, b, left, b_count, width, at);
    __syncthreads();
    for (int word = 0; word < WORDS && at + 4 * word < width; ++word) {
#pragma unroll
      for (int i = 0; i < SIDE * SIDE; ++i)
        counts[i] +=
            __popc(of_a[i / SIDE * SPAN + down][word] ^ of_b[i % SIDE * SPAN + across][word]);
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < SIDE * SIDE; ++i) {
    int row = top + i / SIDE * SPAN + down, column = left + i % SIDE * SPAN + across;
    if (row >= a_count || column >= b_count) continue;
    distances[row * stride + first_column + column] =
        a_invalid[row] | b_invalid[column] ? __longlong_as_double(0x7ff8000000000000ll) : counts[i];
  }
}
