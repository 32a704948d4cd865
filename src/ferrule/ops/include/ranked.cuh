// The order of an answer: by the exact value of the metric, then by row number.
#pragma once
#include "metric.cuh"

struct alignas(16) Ranked {
  double key;  // the value times its sign
  i64 row;

  __device__ bool operator<(const Ranked& other) const {
    return (key < other.key) | ((key == other.key) & (row < other.row));
  }
};

// How many of `items` come before `own`, or at least `most`.
__device__ inline int rank_up_to(int most, const Ranked& own, const Ranked* items, int count) {
  constexpr int AT_ONCE = 4;  // a test after every item would make each load wait for the last
  int rank = 0, i = 0;
  for (; i + AT_ONCE <= count && rank < most; i += AT_ONCE) {
#pragma unroll
    for (int j = 0; j < AT_ONCE; ++j) rank += items[i + j] < own;
  }
  for (; i < count && rank < most; ++i) rank += items[i] < own;
  return rank;
}

// How many of `keys` come before keys[own], where ties go to the lower index.
__device__ inline int stable_rank(int own, const double* keys, int count) {
  int rank = 0;
  for (int i = 0; i < count; ++i) rank += keys[i] < keys[own] || (keys[i] == keys[own] && i < own);
  return rank;
}
