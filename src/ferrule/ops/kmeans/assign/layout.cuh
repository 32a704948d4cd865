// What the kernels that find each point's nearest centroid hand to each other.
//
// In code units, a pair's lower bound is centroid bias + point offset - product of their codes.
// Half their squared distance is at least that, and at most twice the sum of their slacks more.
#pragma once
#include "ptx_common.cuh"

enum Label { INVALID = -1, AMBIGUOUS = -2 };

struct alignas(8) PointTerms {
  float offset;
  float slack;  // negative for an invalid point
};

// Clusters come in groups of 64. Each of a point's four lanes sees 16 columns of every group.
constexpr int GROUP = 64;
constexpr int COLUMNS = 16;

__device__ inline int cluster_at(int group, int lane, int column) {
  return group * GROUP + column / 2 * 8 + lane * 2 + column % 2;
}

// Biases are stored so that a lane loads four columns at once, beside those of the other lanes.
__device__ inline int bias_position(int cluster) {
  int lane = cluster / 2 % 4, column = cluster % GROUP / 8 * 2 + cluster % 2;
  return cluster / GROUP * GROUP + column / 4 * 16 + lane * 4 + column % 4;
}

// The clusters of one lane that may be nearest: these columns, in one, two or all of the groups.
struct alignas(8) Shortlist {
  u16 columns, groups, first, second;
};

constexpr int ALL_GROUPS = 3;
