// The error bound of the scan on the CPU, in the terms of docs/exactness.md.
//
// A pair's cost is bias(row) - query . row, and orders the rows as the metric does. A query's limit
// is a cost above which no row can be in its answer.
#pragma once
#include "metric.h"

// Covers all float64 rounding in a sum of up to 65,536 terms, twice over.
static const double SLACK = 0x1p-34;

// The limit that keeps every row. Only padding, whose bias is infinite, is above it.
static const float NO_LIMIT = __FLT_MAX__;

typedef struct {
  float step;   // the vector is about its codes times this
  float bias;   // at most half its squared norm
  float norm;   // at least that of the vector, and that of its codes times the step
  float error;  // at least the norm of what quantizing removed
  i32 code_sum;
} Terms;

// Turns a value of the metric into a cost, for one query.
typedef struct {
  double offset;
  double gain;
} CostLine;

// The limit that keeps every row whose value of the metric is as good as `value`.
INLINE float limit_for(int metric, double value, CostLine line) {
  double key = metric_sign(metric) * sum_of_value(metric, value);
  double cost = (key + ABS(key) * SLACK + line.offset) * line.gain;
  if (!(cost < 1e38)) return NO_LIMIT;
  cost = MAX(cost, -1e38);
  return (float)(cost + ABS(cost) * 0x1p-22 + 0x1p-120);
}
