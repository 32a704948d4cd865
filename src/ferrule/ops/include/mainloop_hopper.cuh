// Multiplies query tiles by row tiles on Hopper, with one persistent block per multiprocessor.
//
// One thread fills a ring of row blocks through the copy engine. Two warpgroups multiply them by 64
// queries each, so one's epilogue runs under the other's products. Queries stay in shared memory
// for a whole item when they fit, and otherwise travel with the rows.
#pragma once
#include "ptx_hopper.cuh"
#include "tiles.cuh"

#define MAINLOOP_BOUNDS __launch_bounds__(384, 1)

constexpr int STAGES = 4;
constexpr int QUERY_SLOTS = 6;
constexpr int CONSUMER_WARPS = 8;

// The producer and the consumers each walk their own copy of this through the same steps.
struct Ring {
  unsigned base;
  int blocks;
  int stage = 0, phase = 0, first_slot = 0;

  __device__ bool queries_stay() const { return blocks <= QUERY_SLOTS; }
  __device__ unsigned rows() const { return base + stage * ROW_BLOCK_BYTES; }

  __device__ unsigned queries(int block) const {
    int slot = queries_stay() ? first_slot + block : stage;
    return base + STAGES * ROW_BLOCK_BYTES + slot * QUERY_BLOCK_BYTES;
  }

  __device__ unsigned filled(int which) const {
    return base + STAGES * ROW_BLOCK_BYTES + QUERY_SLOTS * QUERY_BLOCK_BYTES + which * 8;
  }

  __device__ unsigned emptied(int which) const { return filled(STAGES + which); }

  __device__ void next_stage() {
    stage = (stage + 1) % STAGES;
    phase ^= stage == 0;
  }

  // Items rotate through at least STAGES query slots. A slot's last reader is therefore at least
  // STAGES steps back, and the wait for an empty stage covers it too.
  __device__ void next_item() {
    first_slot = first_slot + 2 * blocks <= QUERY_SLOTS ? first_slot + blocks : 0;
  }
};

__device__ inline void produce(const Mainloop& mainloop, Ring ring) {
  for (int item = blockIdx.x; item < mainloop.items(); item += gridDim.x) {
    int query_tile = item % mainloop.query_tiles, split = item / mainloop.query_tiles;
    const Mainloop part = mainloop.narrowed(query_tile);
    for (int index = split; index < part.count; index += mainloop.splits) {
      int tile = part.tile(index);
      bool with_queries = index == split || !ring.queries_stay();
      for (int block = 0; block < mainloop.blocks; ++block) {
        unsigned filled = ring.filled(ring.stage);
        barrier_wait(ring.emptied(ring.stage), ring.phase ^ 1);
        barrier_expect(filled, ROW_BLOCK_BYTES + (with_queries ? QUERY_BLOCK_BYTES : 0));
        if (with_queries)
          bulk_copy(ring.queries(block), mainloop.query_block(query_tile, block), QUERY_BLOCK_BYTES,
                    filled);
        const u8* rows = mainloop.row_block(tile, block);
        if (mainloop.query_tiles == 1) bulk_copy_once(ring.rows(), rows, ROW_BLOCK_BYTES, filled);
        else bulk_copy(ring.rows(), rows, ROW_BLOCK_BYTES, filled);
        ring.next_stage();
      }
    }
    if (split < part.count) ring.next_item();
  }
}

__device__ inline void multiply_tile(Score (&sums)[128], Ring& ring, int warpgroup) {
  bool signals = threadIdx.x % 32 == 0;
  int previous = 0;
#pragma unroll 1
  for (int block = 0; block < ring.blocks; ++block) {
    u64 queries = matrix_descriptor(ring.queries(block) + warpgroup * 64 * LINE_BYTES, LINE_BYTES);
    u64 rows = matrix_descriptor(ring.rows(), LINE_BYTES);
    barrier_wait(ring.filled(ring.stage), ring.phase);
    products_begin();
#pragma unroll
    for (int step = 0; step < LINE_BYTES / 32; ++step)  // a step is 32 bytes; descriptors count 16
      warpgroup_product(sums, queries + 2 * step, rows + 2 * step, block > 0 || step > 0);
    products_commit();
    products_wait<1>();
    if (block > 0 && signals) barrier_arrive(ring.emptied(previous));
    previous = ring.stage;
    ring.next_stage();
  }
  products_wait<0>();
  if (signals) barrier_arrive(ring.emptied(previous));
#pragma unroll
  for (int i = 0; i < 128; ++i) pin(sums[i]);
}

template <class Epilogue, class Arguments>
__device__ inline void multiply(const Mainloop& mainloop, Ring ring, const Arguments& arguments,
                                int warpgroup) {
  Score sums[128] = {};
  for (int item = blockIdx.x; item < mainloop.items(); item += gridDim.x) {
    int query_tile = item % mainloop.query_tiles, split = item / mainloop.query_tiles;
    const Mainloop part = mainloop.narrowed(query_tile);
    int query = query_tile * TILE_QUERIES + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    Epilogue upper, lower;
    upper.begin(arguments, query, split);
    lower.begin(arguments, query + 8, split);
    for (int index = split; index < part.count; index += mainloop.splits) {
      int tile = part.tile(index);
      upper.prefetch(arguments, tile);
      lower.prefetch(arguments, tile);
      multiply_tile(sums, ring, warpgroup);
      upper.template consume<0>(arguments, sums, tile * TILE_ROWS);
      lower.template consume<1>(arguments, sums, tile * TILE_ROWS);
      __syncwarp();
    }
    upper.end(arguments);
    lower.end(arguments);
    if (split < part.count) ring.next_item();
  }
}

// For threads that wrote codes before `run_mainloop`, which begins with a barrier.
__device__ inline void publish_to_mainloop() { writes_publish(); }

template <class Epilogue, class Arguments>
__device__ inline void run_mainloop(const Mainloop& mainloop, const Arguments& arguments) {
  extern __shared__ u8 memory[];
  Ring ring{(shared_address(memory) + 1023) & ~1023u, mainloop.blocks};  // the swizzle's period
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < STAGES; ++stage) {
      barrier_init(ring.filled(stage), 1);
      barrier_init(ring.emptied(stage), CONSUMER_WARPS);
    }
    barrier_publish();
  }
  __syncthreads();
  // Through a shuffle, the compiler knows that this is uniform and keeps descriptors out of lanes.
  int warpgroup = __shfl_sync(WHOLE_WARP, int(threadIdx.x / 128), 0);
  if (warpgroup == 2) {
    release_registers<40>();
    if (threadIdx.x == CONSUMER_WARPS * 32) produce(mainloop, ring);
  } else {
    claim_registers<232>();
    multiply<Epilogue>(mainloop, ring, arguments, warpgroup);
  }
}
