// Which pairs of a query and a row a search on the CPU may return, as in pair_filter.py.
//
// `query` counts within the matrix of queries, and `row` within the matrix of rows.
#pragma once
#include "base.h"

enum OwnRows { KEEP_ALL, DROP_OWN, DROP_UP_TO_OWN };

typedef struct {
  int own;
  i64 own_shift;  // the first query's number among the rows

  const i64* keys;       // by row, then test
  const i64* intervals;  // by query, then test: the low and the high key
  int tests;
  int first_negated;
  const i64* excluded;        // in order; a code's low half is the row
  const i64* excluded_spans;  // by query: where its codes start and stop

  const i32* ranges;    // by query: the start and the stop of the tiles that it needs,
  const void* ordered;  // among those with these terms; a rescan has others
} PairFilter;

INLINE bool is_excluded(const PairFilter* filter, i64 query, i64 row) {
  if (!filter->excluded) return false;
  const i64* span = filter->excluded_spans + 2 * query;
  for (i64 low = span[0], high = span[1]; low < high;) {
    i64 middle = (low + high) / 2, found = (u32)filter->excluded[middle];
    if (found == row) return true;
    if (found < row) low = middle + 1;
    else high = middle;
  }
  return false;
}

// No row below this passes, so whole tiles can be skipped.
INLINE i64 lowest_passing_row(const PairFilter* filter, i64 query) {
  return filter->own == DROP_UP_TO_OWN ? query + filter->own_shift + 1 : 0;
}

// Asked only of the rows that the bound could not rule out, and before they can tighten a limit.
INLINE bool passes(const PairFilter* filter, i64 query, i64 row) {
  if (filter->own == DROP_OWN && row == query + filter->own_shift) return false;
  for (int test = 0; test < filter->tests; ++test) {
    const i64* interval = filter->intervals + 2 * (query * filter->tests + test);
    i64 key = filter->keys[row * filter->tests + test];
    if ((interval[0] <= key && key <= interval[1]) != (test < filter->first_negated)) return false;
  }
  return row >= lowest_passing_row(filter, query) && !is_excluded(filter, query, row);
}
