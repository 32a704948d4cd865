// Every distance between two sets of vectors, with the bits of `exact_distance` in subwarp.cuh.
//
// A block takes 64 x 64 pairs and a thread 4 x 4, so the float64 units set the pace. PRODUCT is 1
// for inner product and 0 for the metrics of differences.
#include "layout.cuh"
#include "metric.cuh"
#include "ptx_mma.cuh"

constexpr int SIDE = 4;
constexpr int SPAN = TILE / SIDE;  // threads along each side
constexpr int STAGE_QUADS = 4;
constexpr int STAGE = STAGE_QUADS * 2 * TILE;

struct Accumulators {
  double at[SIDE][SIDE];
};

// Hands out the quads of two tiles in order, while the next few load.
struct Reader {
  const double2 *a, *b;
  double2 (*stages)[2][STAGE];
  int quads, next = 0;

  __device__ void load(int stage) const {
#pragma unroll
    for (int first = 0; first < STAGE; first += SPAN * SPAN) {
      int i = first + threadIdx.x, from = stage * STAGE + i;
      copy_16_bytes(reinterpret_cast<u8*>(&stages[stage % 2][0][i]),
                    reinterpret_cast<const u8*>(a + from));
      copy_16_bytes(reinterpret_cast<u8*>(&stages[stage % 2][1][i]),
                    reinterpret_cast<const u8*>(b + from));
    }
  }

  __device__ void add_quad(Accumulators& sums) {
    int stage = next / STAGE_QUADS, first = next % STAGE_QUADS * 2 * TILE;
    if (first == 0) {
      copies_wait();
      __syncthreads();
      if (next + STAGE_QUADS < quads) load(stage + 1);
    }
    ++next;
#pragma unroll
    for (int two = 0; two < 2; ++two) {
      const double2* of_a = stages[stage % 2][0] + first + two * TILE + threadIdx.x / SPAN;
      const double2* of_b = stages[stage % 2][1] + first + two * TILE + threadIdx.x % SPAN;
#pragma unroll
      for (int i = 0; i < SIDE; ++i) {
#pragma unroll
        for (int j = 0; j < SIDE; ++j) {
          double2 q = of_a[i * SPAN], x = of_b[j * SPAN];
          if (!PRODUCT) q = x = double2{x.x - q.x, x.y - q.y};
          sums.at[i][j] = fma(q.y, x.y, fma(q.x, x.x, sums.at[i][j]));
        }
      }
    }
  }
};

// The total of the next 2^LEVEL lanes.
template <int LEVEL>
__device__ __forceinline__ Accumulators add_lanes(Reader& reader) {
  Accumulators sums = {};
  if constexpr (LEVEL == 0) {
#pragma unroll 1
    for (int quad = 0; quad < reader.quads / LANES; ++quad) reader.add_quad(sums);
  } else {
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      Accumulators part = add_lanes<LEVEL - 1>(reader);
#pragma unroll
      for (int i = 0; i < SIDE * SIDE; ++i)
        sums.at[i / SIDE][i % SIDE] += part.at[i / SIDE][i % SIDE];
    }
  }
  return sums;
}

// Fills `b_count` columns from `first_column` of `distances`, whose rows are `stride` long.
extern "C" __global__ void __launch_bounds__(SPAN * SPAN, 1)
all_distances(int metric, const void* a, int a_count, const void* b, int b_count, int width,
              double* distances, i64 stride, i64 first_column) {
  __shared__ double2 stages[2][2][STAGE];
  int a_tiles = (a_count + TILE - 1) / TILE;
  int a_tile = blockIdx.x % a_tiles, b_tile = blockIdx.x / a_tiles;
  Reader reader{static_cast<const double2*>(a) + a_tile * tile_length(width),
                static_cast<const double2*>(b) + b_tile * tile_length(width), stages,
                quads_per_lane(width) * LANES};
  reader.load(0);
  Accumulators sums = add_lanes<LEVELS>(reader);
#pragma unroll
  for (int i = 0; i < SIDE; ++i) {
#pragma unroll
    for (int j = 0; j < SIDE; ++j) {
      int row = a_tile * TILE + i * SPAN + threadIdx.x / SPAN;
      int column = b_tile * TILE + j * SPAN + threadIdx.x % SPAN;
      double sum = sums.at[i][j];
      if (row < a_count && column < b_count)
        distances[row * stride + first_column + column] = value_of_sum(metric, sum);
    }
  }
}
