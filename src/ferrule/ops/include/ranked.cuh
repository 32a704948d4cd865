// The order of an answer: by the exact value of the metric, then by row number.
#pragma once
#include "metric.cuh"

struct alignas(16) Ranked {
  double key;  // the value times its sign
  i64 row;

  __device__ bool operator<(const Ranked& other) const {
    return key < other.key || (key == other.key && row < other.row);
  }
};

// How many of `items` come before `own`, counting no further than `most`.
__device__ inline int rank_up_to(int most, const Ranked& own, const Ranked* items, int count) {
  int rank = 0;
  for (int i = 0; i < count && rank < most; ++i) rank += items[i] < own;
  return rank;
}

// How many of `keys` come before keys[own], where ties go to the lower index.
__device__ inline int stable_rank(int own, const double* keys, int count) {
  int rank = 0;
  for (int i = 0; i < count; ++i) rank += keys[i] < keys[own] || (keys[i] == keys[own] && i < own);
  return rank;
}
