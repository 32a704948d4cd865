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
