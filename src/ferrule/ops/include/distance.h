// The one definition of every metric on the CPU: see common/distance.c.
#pragma once
#include "matrix.h"
#include "metric.h"

double squared_length(const Matrix* matrix, i64 row);

// Writes a row as padded_width(width) doubles, at unit length under cosine, and returns its length
// as stored. An invalid row gives zeros and -1.
double widen(int metric, const Matrix* matrix, i64 row, double* wide);

// The metric between a widened query and a valid row. Under cosine, `length` is the row's, or 0 if
// it is not known yet.
double exact_distance(int metric, const double* query, const Matrix* matrix, i64 row,
                      double length);

// The same bits, for two vectors that are both widened.
double widened_distance(int metric, const double* a, const double* b, i64 width);
