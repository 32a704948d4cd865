// What a metric is, as in metrics.py: a sum of products or of squared differences, over vectors
// that may be normalised first, and a function of that sum. No other file asks which metric it is.
#pragma once
#include "ptx_common.cuh"

enum Metric { EUCLIDEAN, SQEUCLIDEAN, COSINE, INNER_PRODUCT, HAMMING };

__device__ inline bool normalises(int metric) { return metric == COSINE; }
__device__ inline bool is_product(int metric) { return metric == INNER_PRODUCT; }

// The factor that makes smaller values better.
__device__ inline double metric_sign(int metric) { return is_product(metric) ? -1 : 1; }

__device__ inline double value_of_sum(int metric, double sum) {
  if (metric == EUCLIDEAN) return sqrt(sum);
  if (metric == COSINE) return sum / 2;
  if (metric != SQEUCLIDEAN && metric != INNER_PRODUCT) __trap();
  return sum;
}

__device__ inline double sum_of_value(int metric, double value) {
  if (metric == EUCLIDEAN) return value * value;
  if (metric == COSINE) return 2 * value;
  if (metric != SQEUCLIDEAN && metric != INNER_PRODUCT && metric != HAMMING) __trap();
  return value;
}
