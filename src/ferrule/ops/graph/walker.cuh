// What the kernels of a graph search share. A vector is LINES lines of 128 int8 codes.
#pragma once
#include "ptx_common.cuh"

constexpr int PIECES = 8 * LINES;  // of 16 codes each
constexpr int SEEDS = 128;

// A node is its codes times `step`. The bias is half its squared norm, or 0 under inner product.
struct alignas(8) NodeTerms {
  float step, bias;
};

// Keys sort by cost, then by node. The lowest bit is set once the node's edges have been followed.
using Key = u64;
constexpr Key FOLLOWED = 1, NO_KEY = ~0ull;

// One query. plan.walker_bytes gives its size.
struct alignas(128) Walker {
  double exact[128 * LINES];
  uint4 codes[PIECES];
  Key seeds[SEEDS];
  float step;
  int valid;
};

// A node must get the same bits wherever it is scored: that is how lists recognise it.
__device__ inline float cost_of(int product, NodeTerms node, float query_step) {
  return __fmaf_rn(__fmul_rn(float(product), node.step), -query_step, node.bias);
}

__device__ inline Key key_of(float cost, int node) {
  unsigned bits = __float_as_uint(cost);
  return Key(bits ^ (bits >> 31 ? ~0u : 1u << 31)) << 32 | unsigned(node) << 1;
}

__device__ inline float cost_in(Key key) {
  unsigned bits = key >> 32;
  return __uint_as_float(bits ^ (bits >> 31 ? 1u << 31 : ~0u));
}

__device__ inline int node_in(Key key) { return unsigned(key) >> 1; }
