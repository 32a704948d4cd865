// How the float64 copies of vectors lie in memory for `all_distances`.
//
// subwarp.cuh adds a distance up in LANES partial sums that meet in a butterfly. One thread gets
// the same bits by finishing one lane's sum after another, in bit-reversed order, and adding them
// up as a binary tree. So elements are stored in that order: in twos, for 64 vectors side by side.
#pragma once
#include "ptx_common.cuh"

constexpr int TILE = 64;
constexpr int LEVELS = LANES == 8 ? 3 : 5;

__device__ inline int quads_per_lane(int width) { return (width + 4 * LANES - 1) / (4 * LANES); }

// The length of a tile, in twos.
__device__ inline i64 tile_length(int width) {
  return i64(quads_per_lane(width)) * LANES * 2 * TILE;
}

// Which of a vector's quads in stored order begins with element `index`.
__device__ inline int quad_place(int index, int width) {
  int lane = index / 4 % LANES;
  return (__brev(lane) >> (32 - LEVELS)) * quads_per_lane(width) + index / (4 * LANES);
}
