// What a metric is, as in metrics.py and metric.cuh. No other C file asks which metric it is.
#pragma once
#include "base.h"

enum Metric { EUCLIDEAN, SQEUCLIDEAN, COSINE, INNER_PRODUCT, HAMMING };

INLINE bool normalises(int metric) { return metric == COSINE; }
INLINE bool is_product(int metric) { return metric == INNER_PRODUCT; }
INLINE bool counts_bits(int metric) { return metric == HAMMING; }

// The factor that makes smaller values better.
INLINE double metric_sign(int metric) { return is_product(metric) ? -1 : 1; }

INLINE double value_of_sum(int metric, double sum) {
  return metric == EUCLIDEAN ? __builtin_sqrt(sum) : metric == COSINE ? sum / 2 : sum;
}

INLINE double sum_of_value(int metric, double value) {
  return metric == EUCLIDEAN ? value * value : metric == COSINE ? 2 * value : value;
}

// False for NaN and infinity, for lengths whose distances would overflow, and for no direction.
INLINE bool is_valid(int metric, double squared_length) {
  return squared_length <= 1e300 && (!normalises(metric) || squared_length >= 1e-290);
}
