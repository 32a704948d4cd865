// A group is one thread's share of a tile, and its peaks are its four highest scores. The first
// three name their rows. The fourth is at least the score of every other row.
#pragma once
#include "error_bound.cuh"
#include "tiles.cuh"

constexpr int PEAKS = 4;
constexpr unsigned PLACE_BITS = 63;

struct alignas(16) Peaks {
  float keys[PEAKS];  // falling
};

// A score whose lowest bits are replaced by its row's place in the group.
__device__ inline float key_of(Score score, int place) {
  return __uint_as_float(__float_as_uint(float(score)) & ~PLACE_BITS | place);
}

__device__ inline int place_of(float key) { return __float_as_uint(key) & PLACE_BITS; }

// At least the score of any row with this key or a lower one.
__device__ inline float score_above(float key) {
  return __fadd_ru(__fmaf_ru(fabsf(key), 0x1p-16f, key), 0x1p-140f);
}

// Four groups share `span` neighbouring rows.
__device__ inline int position_in(int group, int span, int place) {
  return group / 4 * span + place / 2 * 8 + group % 4 * 2 + place % 2;
}
