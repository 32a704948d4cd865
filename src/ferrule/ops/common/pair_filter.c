// Takes in the pairs that a caller excludes. This is host work, whichever device searches.
#include "base.h"

// Copies pairs of a query and a row. Returns whether all lie within so many `queries` and `rows`.
EXPORT bool narrow_pairs(const i64* pairs, i64 count, u64 queries, u64 rows, i32* restrict narrow) {
  u64 outside = 0;
  for (i64 at = 0; at < 2 * count; at += 2) {
    outside |= (u64)pairs[at] >= queries || (u64)pairs[at + 1] >= rows;
    narrow[at] = (i32)pairs[at], narrow[at + 1] = (i32)pairs[at + 1];
  }
  return !outside;
}
