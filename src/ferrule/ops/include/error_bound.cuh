// The error bound of the scan, in the terms of docs/exactness.md.
//
// A pair's cost is bias(row) - query . row, and orders the rows as the metric does. A query's limit
// is a cost above which no row can be in its answer.
#pragma once
#include "metric.cuh"

// Covers all float64 rounding in a sum of up to 65,536 terms, twice over.
constexpr double SLACK = 0x1p-34;

struct alignas(16) Terms {
  float bias;        // rounded down
  float norm;        // of the vector and of its code, rounded up
  float error;       // the norm of what quantizing removed, rounded up
  float multiplier;  // code = vector * multiplier
};

// Rows share their tile's multiplier, which leaves room for the row's number.
struct alignas(16) RowTerms {
  float bias, norm, error;
  int row;
};

// Turns a value of the metric into a cost, for one query.
struct alignas(16) CostLine {
  double offset, gain;
};

__device__ inline float product_error(const Terms& query, const Terms& row) {
  return __fmaf_ru(query.norm, row.error, __fmul_ru(query.error, row.norm));
}

// A row whose score is below this provably costs more than `limit`. Every step rounds down, and a
// NaN from infinite terms becomes -infinity, which keeps the row.
__device__ inline float least_score(const Terms& query, float limit, const Terms& row) {
  float product = __fsub_rd(__fsub_rd(row.bias, product_error(query, row)), limit);
  return fmaxf(__fmul_rd(__fmul_rd(product, query.multiplier), row.multiplier), -infinity());
}

// The least score to keep. Bits have no error, so there the step up to a whole number is worth it.
__device__ inline void round_down(float value, int& score) {
  score = PACKED ? __float2int_ru(value) : __float2int_rd(value);
}
__device__ inline void round_down(float value, float& score) { score = value; }

// The limit that keeps every row whose value of the metric is as good as `value`. It is never
// -infinity, which marks a query that is not searched.
__device__ inline float limit_for(int metric, double value, const CostLine& line) {
  double key = metric_sign(metric) * sum_of_value(metric, value);
  double cost = (key + fabs(key) * SLACK + line.offset) * line.gain;
  return __double2float_ru(fmax(cost + 0x1p-140, -3e38));
}
