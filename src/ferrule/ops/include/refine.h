// The last step of an approximate search: see common/refine.c.
#pragma once
#include "distance.h"
#include "groups.h"
#include "shortlist.h"

// The rows of an index.
typedef struct {
  int metric;
  Matrix values;
  Groups groups;
} StoredRows;

// Writes the best k allowed rows of the `finalists`, which are groups, by exact distance from the
// widened query and then by row. Pads the rest. Returns whether there were k.
bool refine_and_rank(const StoredRows* stored, const double* query, const Key* finalists, int count,
                     int k, i64* rows, double* distances);
