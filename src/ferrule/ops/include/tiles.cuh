// How quantized vectors lie in memory. INT8 chooses between int8 and float16 codes, and packed
// bits lie as int8 does, but in shorter lines if they are narrow.
//
// A tile holds 256 rows or 128 queries. It is cut into blocks of one 128-byte line per vector, and
// each block is stored already swizzled, as tensor cores want it. So one flat copy loads a block.
#pragma once
#include "ptx_common.cuh"

#if INT8
using Score = int;
constexpr int CODE_BYTES = 1;
#else
using Score = float;
constexpr int CODE_BYTES = 2;
#endif

constexpr int TILE_ROWS = 256;
constexpr int TILE_QUERIES = 128;
constexpr int LINE_BYTES = PACKED ? PACKED : 128;
constexpr int ROW_BLOCK_BYTES = TILE_ROWS * LINE_BYTES;
constexpr int QUERY_BLOCK_BYTES = TILE_QUERIES * LINE_BYTES;

// Where byte `byte` of line `line` is within a block.
__device__ inline int swizzled(int line, int byte) {
  return line * LINE_BYTES + (byte ^ (line % 8 / (128 / LINE_BYTES) * 16));
}

// Where byte `byte` of vector `index` is, with `tile` vectors to a tile and `blocks` blocks each.
__device__ inline i64 code_offset(int index, int byte, int tile, int blocks) {
  i64 block = i64(index / tile) * blocks + byte / LINE_BYTES;
  return block * tile * LINE_BYTES + swizzled(index % tile, byte % LINE_BYTES);
}

// The work of one launch: every query tile against `count` row tiles, dealt out over `splits`.
// The tiles are those from `first` in steps of `stride`, with `skip` leaving out every fourth.
struct Mainloop {
  const u8* query_codes;
  const u8* row_codes;
  int blocks, query_tiles, splits, first, stride, skip, count;
  const int* ranges = nullptr;  // for each query tile, the first row tile it needs and the stop

  __device__ int items() const { return query_tiles * splits; }

  __device__ int tile(int index) const {
    return first + stride * (skip ? index + index / 3 + 1 : index);
  }

  // The same work without most of the tiles that a query tile does not need.
  __device__ Mainloop narrowed(int query_tile) const {
    Mainloop part = *this;
    if (!ranges) return part;
    int period = skip ? 4 * stride : stride;
    int passed = max(ranges[2 * query_tile] - first, 0) / period;
    part.first += passed * period;
    int steps = (max(ranges[2 * query_tile + 1] - part.first, 0) + stride - 1) / stride;
    int needed = skip ? steps - (steps + 3) / 4 : steps;
    part.count = max(0, min(needed, count - (skip ? 3 * passed : passed)));
    return part;
  }

  __device__ const u8* query_block(int query_tile, int block) const {
    return query_codes + (i64(query_tile) * blocks + block) * QUERY_BLOCK_BYTES;
  }

  __device__ const u8* row_block(int tile, int block) const {
    return row_codes + (i64(tile) * blocks + block) * ROW_BLOCK_BYTES;
  }
};

// Both main loops hand their scores to an epilogue, one object per thread and query, which has:
//   begin(arguments, query, split)    before the first tile of an item
//   prefetch(arguments, tile)         before a tile's products, to start loads early
//   consume<HALF>(arguments, sums, first_row)
//   end(arguments)                    after the last tile
// Four neighbouring lanes share a query. The thread's scores are sums[4 * j + 2 * HALF + b], for
// the rows first_row + 8 * j + 2 * (lane % 4) + b, with b of 0 and 1.
