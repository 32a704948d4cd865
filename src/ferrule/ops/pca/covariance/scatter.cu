// The sum of (row - centre)(row - centre)^T on tensor cores, to about seven digits.
//
// Each column is centred, scaled by its own power of two and split into two float16 parts, which
// hold 22 bits. Tensor cores truncate their sums, so they add up only one stage of 32 rows. Stages
// are added in float32 with rounding, and every 64 stages in float64. No order depends on timing.
#include "columns.cuh"
#include "ptx_mma.cuh"

constexpr int TILE = 128;
constexpr int THREADS = 2 * TILE;
constexpr int DRAIN_STAGES = 64;
constexpr int PREFETCH_STAGES = 3;

// In shared memory a column of a stage is one line: 32 high parts, then 32 low parts.
constexpr int LINE_BYTES = 128;
constexpr int LOW_PARTS = 64;
constexpr int BUFFER_BYTES = THREADS * LINE_BYTES;

// The swizzle spreads eight neighbouring lines over all banks.
__device__ inline int place(int line, int byte) {
  return line * LINE_BYTES + (byte ^ (line % 8 * 16));
}

// Tiles on and below the diagonal are numbered row by row.
__device__ inline int first_tile_of(int tile_row) { return tile_row * (tile_row + 1) / 2; }

__device__ inline void write_line(u8* buffer, const Stage& stage, Real scale, Real offset) {
  float values[STAGE_ROWS];
#pragma unroll
  for (int row = 0; row < STAGE_ROWS; ++row)
    values[row] = fma(real(stage.stored[row]), scale, offset);
  if (!stage.whole()) {
#pragma unroll
    for (int row = 0; row < STAGE_ROWS; ++row)
      values[row] = stage.present >> row & 1 ? values[row] : 0;
  }
#pragma unroll
  for (int first = 0; first < STAGE_ROWS; first += 8) {
    unsigned high[4], low[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float a = values[first + 2 * i], b = values[first + 2 * i + 1];
      high[i] = two_halves(a, b);
      low[i] = two_halves(a - half_to_float(u16(high[i])), b - half_to_float(u16(high[i] >> 16)));
    }
    *reinterpret_cast<uint4*>(buffer + place(threadIdx.x, 2 * first)) =
        uint4{high[0], high[1], high[2], high[3]};
    *reinterpret_cast<uint4*>(buffer + place(threadIdx.x, LOW_PARTS + 2 * first)) =
        uint4{low[0], low[1], low[2], low[3]};
  }
}

// A warp's 64 x 32 of the tile, as 4 x 4 products of 16 x 8.
struct WarpSums {
  float at[4][4][4] = {};

  __device__ static int first_row() { return threadIdx.x / 128 * 64; }
  __device__ static int first_column() { return threadIdx.x / 32 % 4 * 32; }

  __device__ void add_stage(const u8* buffer) {
    unsigned base = shared_address(buffer), lane = threadIdx.x % 32;
    unsigned b[4][2][4];  // by product, then high or low, then eight rows of the stage
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      int line = TILE + first_column() + i / 2 * 8 + lane % 8;
      load_matrices(b[i / 2][i % 2], base + place(line, i % 2 * LOW_PARTS + lane / 8 * 16));
    }
#pragma unroll
    for (int m = 0; m < 4; ++m) {
      unsigned a[2][2][4];  // high or low, then sixteen rows of the stage
#pragma unroll
      for (int i = 0; i < 4; ++i)
        load_matrices(a[i / 2][i % 2],
                      base + place(first_row() + 16 * m + lane % 16, 32 * i + lane / 16 * 16));
      float fresh[4][4] = {};
      auto multiply = [&](int a_part, int b_part) {
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          int half = i / 4, n = i % 4;
          warp_product(fresh[n], a[a_part][half], b[n][b_part][2 * half],
                       b[n][b_part][2 * half + 1]);
        }
      };
      multiply(0, 1), multiply(1, 0), multiply(0, 0);  // small terms first, while little is cut off
#pragma unroll
      for (int i = 0; i < 16; ++i) at[m][i / 4][i % 4] += fresh[i / 4][i % 4];
    }
  }

  // Each address has one writer. The atomic only saves waiting for the old value.
  __device__ void drain(double* tile) {
    int lane = threadIdx.x % 32;
    double* own = tile + (first_row() + lane / 4) * TILE + first_column() + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      int m = i / 16, n = i / 4 % 4, j = i % 4;
      atomicAdd(own + (16 * m + j / 2 * 8) * TILE + 8 * n + j % 2, double(at[m][n][j]));
      at[m][n][j] = 0;
    }
  }
};

// Block (x, y) adds share y of the rows to its own copy of tile x in `tiles`, which begins as
// zeros. `params` begins with each column's scale, and then its centre.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
multiply_columns(const void* values, int rows, int width, const unsigned* valid,
                 const double* params, double* tiles) {
  extern __shared__ __align__(128) u8 buffers[];
  int tile_row = 0;
  while (first_tile_of(tile_row + 1) <= blockIdx.x) ++tile_row;
  int side = threadIdx.x < TILE ? tile_row : blockIdx.x - first_tile_of(tile_row);
  int column = min(side * TILE + int(threadIdx.x % TILE), width - 1);  // spare sums are never read
  Real scale = params[column], offset = -params[width + column] * params[column];
  double* tile = tiles + (i64(blockIdx.y) * gridDim.x + blockIdx.x) * TILE * TILE;

  Share share(rows, blockIdx.y, gridDim.y);
  Stage stage;
  auto load = [&](int index) {
    const Element* own = static_cast<const Element*>(values) + column;
    stage.load(own, rows, width, valid, min(index, share.end - 1));
    // A warp's columns are about one cache line of each row, so each lane asks for another row.
    int ahead = min((index + PREFETCH_STAGES) * STAGE_ROWS + int(threadIdx.x % 32), rows - 1);
    prefetch_to_l2(own + i64(ahead) * width);
  };
  auto prepare = [&](int index) {
    write_line(buffers + index % 2 * BUFFER_BYTES, stage, scale, offset);
    load(index + 1);
  };
  // Of the two warps that share a tensor core, one converts while the other multiplies: between
  // two barriers, an early warp prepares and then multiplies, and a late one does the reverse.
  bool early = threadIdx.x < TILE;
  load(share.first);
  if (early) prepare(share.first);
  WarpSums sums;
#pragma unroll 1
  for (int index = share.first; index < share.end; ++index) {
    if (early) meet_block();
    prepare(index + early);
    if (!early) meet_block();
    sums.add_stage(buffers + index % 2 * BUFFER_BYTES);
    if ((index + 1) % DRAIN_STAGES == 0 || index + 1 == share.end) sums.drain(tile);
  }
}

// Adds the shares' tiles to both halves of `scatter`, in the data's own units. The third and fourth
// rows of `params` are vectors whose outer products are taken away and added.
extern "C" __global__ void __launch_bounds__(TILE)
gather_tiles(const double* tiles, int shares, int width, const double* params, double* scatter) {
  int i = blockIdx.x, j = blockIdx.y * TILE + threadIdx.x;
  if (j > i) return;
  i64 share_length = i64(first_tile_of(gridDim.y)) * TILE * TILE;
  const double* own =
      tiles + (i64(first_tile_of(i / TILE) + j / TILE) * TILE + i % TILE) * TILE + j % TILE;
  double sum = 0;
  for (int share = 0; share < shares; ++share) sum += own[share * share_length];
  const double *scale = params, *excess = params + 2 * width, *shift = params + 3 * width;
  sum = sum / scale[i] / scale[j] - excess[i] * excess[j] + shift[i] * shift[j];
  scatter[i64(j) * width + i] = scatter[i64(i) * width + j] += sum;
}
