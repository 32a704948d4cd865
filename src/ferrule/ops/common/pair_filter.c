// Takes in the pairs that a caller excludes. This is host work, whichever device searches.
#include "base.h"

// Copies pairs of a query and a row. Returns whether all lie within so many `queries` and `rows`.
EXPORT bool narrow_pairs(const i64* pairs, i64 count, i64 queries, i64 rows, i32* restrict narrow) {
  i64 signs = 0;  // without branches, so that the compiler uses vectors
  for (i64 at = 0; at < count; ++at) {
    i64 query = pairs[2 * at], row = pairs[2 * at + 1];
    signs |= query | row | (queries - 1 - query) | (rows - 1 - row);
    narrow[2 * at] = (i32)query, narrow[2 * at + 1] = (i32)row;
  }
  return signs >= 0;
}
