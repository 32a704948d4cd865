// Exact distances in float64.
//
// Lane l adds elements l, l + STEP, ... in turn, and no product is fused with a sum. So the bits
// depend on the width alone, and not on the instruction set.
#include "distance.h"

// Float32 gets a loop of its own. The other types share one, which asks for the type at each step.
#define FOR_EACH_STEP_OF(matrix, row, ...)                                           \
  do {                                                                               \
    const void* stored = row_at(matrix, row);                                        \
    i64 width = matrix->width;                                                       \
    int element = matrix->element;                                                   \
    if (element == FLOAT32) FOR_EACH_STEP(stored, FLOAT32, width, __VA_ARGS__);      \
    else FOR_EACH_STEP(stored, element, width, __VA_ARGS__);                         \
  } while (0)

// The correctly rounded quotient. One correction step gives it at a fraction of a division's cost,
// provided that nothing underflows, which only float64 elements can.
INLINE Doubles divided(Doubles step, double length, [[maybe_unused]] int element) {
#if defined(__FMA__) || defined(__aarch64__)
  if (element != FLOAT64) {
    Doubles reciprocal = 1 / length, guess = step * reciprocal;
    Doubles remainder = __builtin_elementwise_fma(-guess, (Doubles)length, step);
    return __builtin_elementwise_fma(remainder, reciprocal, guess);
  }
#endif
  return step / length;
}

INLINE Doubles squared(Doubles step) { return step * step; }

double squared_length(const Matrix* matrix, i64 row) {
  Doubles sums = 0;
  FOR_EACH_STEP_OF(matrix, row, sums += squared(step));
  return sum_lanes(sums);
}

double widen(int metric, const Matrix* matrix, i64 row, double* wide) {
  Doubles sums = 0;
  FOR_EACH_STEP_OF(matrix, row, *(Doubles*)(wide + at) = step, sums += squared(step));
  double square = sum_lanes(sums), length = __builtin_sqrt(square);
  i64 width = matrix->width;
  int element = matrix->element;
  if (!is_valid(metric, square)) {
    for (i64 at = 0; at < width; at += STEP) *(Doubles*)(wide + at) = 0;
    return -1;
  }
  if (normalises(metric))
    for (i64 at = 0; at < width; at += STEP)
      *(Doubles*)(wide + at) = divided(doubles_at(wide, at), length, element);
  return length;
}

double exact_distance(int metric, const double* query, const Matrix* matrix, i64 row,
                      double length) {
  Doubles sums = 0;
  if (is_product(metric)) {
    FOR_EACH_STEP_OF(matrix, row, sums += step * doubles_at(query, at));
  } else if (normalises(metric)) {
    if (length == 0) length = __builtin_sqrt(squared_length(matrix, row));
    FOR_EACH_STEP_OF(matrix, row,
                     sums += squared(divided(step, length, element) - doubles_at(query, at)));
  } else {
    FOR_EACH_STEP_OF(matrix, row, sums += squared(step - doubles_at(query, at)));
  }
  return value_of_sum(metric, sum_lanes(sums));
}

double widened_distance(int metric, const double* a, const double* b, i64 width) {
  Doubles sums = 0;
  if (is_product(metric))
    for (i64 at = 0; at < width; at += STEP) sums += doubles_at(a, at) * doubles_at(b, at);
  else
    for (i64 at = 0; at < width; at += STEP) sums += squared(doubles_at(a, at) - doubles_at(b, at));
  return value_of_sum(metric, sum_lanes(sums));
}

// Widens every row into a line of `wide`, which has padded_width(width) columns.
EXPORT void widen_rows(int metric, const Matrix* matrix, double* wide, bool* valid) {
  for (i64 row = 0; row < matrix->count; ++row)
    valid[row] = widen(metric, matrix, row, wide + row * padded_width(matrix->width)) >= 0;
}

// Between widened vectors that are not padded, line by line. One query stands for all lines.
EXPORT void paired_distances(int metric, const Matrix* queries, const Matrix* rows, double* scratch,
                             double* distances) {
  double* query = scratch;
  double* row = scratch + padded_width(rows->width);
  for (i64 line = 0; line < rows->count; ++line) {
    if (line < queries->count)
      FOR_EACH_STEP(row_at(queries, line), FLOAT64, rows->width, *(Doubles*)(query + at) = step);
    FOR_EACH_STEP(row_at(rows, line), FLOAT64, rows->width, *(Doubles*)(row + at) = step);
    distances[line] = widened_distance(metric, query, row, rows->width);
  }
}
