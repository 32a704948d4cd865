// Which pairs of a query and a row a search on the CPU may return.
//
// `query` counts within the matrix of queries, and `row` within the matrix of rows.
#pragma once
#include "base.h"

enum OwnRows { KEEP_ALL, DROP_OWN, DROP_UP_TO_OWN };

typedef struct {
  int own;
  i64 own_shift;  // the first query's number among the rows
} PairFilter;

// No row below this passes, so whole tiles can be skipped.
INLINE i64 lowest_passing_row(const PairFilter* filter, i64 query) {
  return filter->own == DROP_UP_TO_OWN ? query + filter->own_shift + 1 : 0;
}

// Asked only of the rows that the bound could not rule out, and before they can tighten a limit.
INLINE bool passes(const PairFilter* filter, i64 query, i64 row) {
  if (filter->own == DROP_OWN && row == query + filter->own_shift) return false;
  return row >= lowest_passing_row(filter, query);
}
