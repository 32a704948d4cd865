// Multiplies query tiles by row tiles with mma.sync, on sm_75 and later.
//
// Four warps take 32 queries each against half a row tile at a time. With BUFFERS of 2 the next
// block loads under the products; cards with less shared memory overlap two thread blocks instead.
#pragma once
#include "ptx_mma.cuh"
#include "tiles.cuh"

#define MAINLOOP_BOUNDS __launch_bounds__(128, 2)

constexpr int HALF_ROWS = TILE_ROWS / 2;
constexpr int BUFFER_BYTES = 2 * QUERY_BLOCK_BYTES;  // the queries, then as many rows

__device__ inline void load_buffer(u8* buffer, const u8* queries, const u8* rows) {
#pragma unroll
  for (int piece = 0; piece < QUERY_BLOCK_BYTES / (128 * 16); ++piece) {
    int byte = (piece * 128 + threadIdx.x) * 16;
    copy_16_bytes(buffer + byte, queries + byte);
    copy_16_bytes(buffer + QUERY_BLOCK_BYTES + byte, rows + byte);
  }
}

__device__ inline void multiply_buffer(Score (&sums)[2][64], const u8* buffer) {
  unsigned queries = shared_address(buffer), rows = queries + QUERY_BLOCK_BYTES;
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll
  for (int byte = 0; byte < LINE_BYTES; byte += 32) {
    unsigned a[2][4], b[4];
#pragma unroll
    for (int m = 0; m < 2; ++m)
      load_matrices(a[m],
                    queries + swizzled(warp * 32 + m * 16 + lane % 16, byte + lane / 16 * 16));
#pragma unroll
    for (int n = 0; n < HALF_ROWS / 16; ++n) {
      load_matrices(b,
                    rows + swizzled(n * 16 + lane / 16 * 8 + lane % 8, byte + lane / 8 % 2 * 16));
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        warp_product(&sums[m][8 * n], a[m], b[0], b[1]);
        warp_product(&sums[m][8 * n + 4], a[m], b[2], b[3]);
      }
    }
  }
}

// For threads that wrote codes before `run_mainloop`, whose first load follows a barrier.
__device__ inline void publish_to_mainloop() { __threadfence(); }

template <class Epilogue, class Arguments>
__device__ inline void run_mainloop(const Mainloop& mainloop, const Arguments& arguments) {
  extern __shared__ __align__(128) u8 memory[];
  for (int item = blockIdx.x; item < mainloop.items(); item += gridDim.x) {
    int query_tile = item % mainloop.query_tiles, split = item / mainloop.query_tiles;
    const Mainloop part = mainloop.narrowed(query_tile);
    int query = query_tile * TILE_QUERIES + threadIdx.x / 32 * 32 + threadIdx.x % 32 / 4;
    Epilogue epilogues[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) epilogues[i].begin(arguments, query + 8 * i, split);

    // `half` counts this item's half tiles.
    int halves = 2 * ((part.count - split + mainloop.splits - 1) / mainloop.splits), buffer = 0;
    auto tile_of = [&](int half) { return part.tile(split + half / 2 * mainloop.splits); };
    auto load = [&](int into, int half, int block) {
      load_buffer(memory + into * BUFFER_BYTES, mainloop.query_block(query_tile, block),
                  mainloop.row_block(tile_of(half), block) + half % 2 * HALF_ROWS * LINE_BYTES);
    };
    __syncthreads();
    if (halves > 0) load(0, 0, 0);
    for (int half = 0; half < halves; ++half) {
      int tile = tile_of(half), first_row = tile * TILE_ROWS + half % 2 * HALF_ROWS;
#pragma unroll
      for (int i = 0; i < 4; ++i) epilogues[i].prefetch(arguments, tile);
      Score sums[2][64] = {};
#pragma unroll 1
      for (int block = 0; block < mainloop.blocks; ++block) {
        bool last = block + 1 == mainloop.blocks;
        int next_half = half + last, next_block = last ? 0 : block + 1;
        copies_wait();
        __syncthreads();
        if (BUFFERS == 2 && next_half < halves) load(buffer ^ 1, next_half, next_block);
        multiply_buffer(sums, memory + buffer * BUFFER_BYTES);
        if (BUFFERS == 2) {
          buffer ^= 1;
        } else {
          __syncthreads();
          if (next_half < halves) load(0, next_half, next_block);
        }
      }
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        epilogues[2 * m].template consume<0>(arguments, sums[m], first_row);
        epilogues[2 * m + 1].template consume<1>(arguments, sums[m], first_row);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) epilogues[i].end(arguments);
  }
}
