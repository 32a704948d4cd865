// Joins pairs into groups, as grouping.py describes. This is host work, whichever device found them.
#include "base.h"

// By row. A parent is never above its child. A kept row's match and distance mean nothing.
typedef struct {
  i64* parents;
  i64* sizes;  // of the groups, at their roots. Until they are counted: each row's last copy, or 0
  bool* keep;
  i64* matches;
  double* distances;
} Forest;

// The rows that have a duplicate.
typedef struct {
  i64* rows;
  i64* roots;
  i64* sizes;
  bool* keep;
  i64* matches;
  double* distances;
} GroupedRows;

EXPORT void clear_groups(Forest forest, i64 start, i64 stop) {
  for (i64 row = start; row < stop; ++row) {
    forest.parents[row] = row, forest.sizes[row] = 0, forest.keep[row] = true;
    forest.matches[row] = 0, forest.distances[row] = 0;
  }
}

EXPORT void note_last_copies(Forest forest, const i64* copies, const i64* firsts, i64 count) {
  i64* last = forest.sizes;
  for (i64 at = 0; at < count; ++at) last[firsts[at]] = MAX(last[firsts[at]], copies[at]);
}

INLINE i64 root_of(i64* parents, i64 row) {
  while (parents[row] != row) row = parents[row] = parents[parents[row]];
  return row;
}

// Takes pairs in the order of their queries. A kept query drops its neighbours, and becomes their
// match unless an earlier one is as near.
EXPORT void group_pairs(Forest forest, const i64* queries, const i64* neighbors,
                        const double* distances, i64 count) {
  for (i64 pair = 0; pair < count; ++pair) {
    i64 query = queries[pair], row = neighbors[pair];
    i64 left = root_of(forest.parents, query), right = root_of(forest.parents, row);
    forest.parents[MAX(left, right)] = MIN(left, right);
    if (!forest.keep[query]) continue;
    if (forest.keep[row] || distances[pair] < forest.distances[row])
      forest.matches[row] = query, forest.distances[row] = distances[pair];
    forest.keep[row] = false;
  }
}

INLINE i64 first_place_of(i64 query, const i64* queries, i64 count) {
  i64 low = 0;
  while (low < count) {
    i64 middle = (low + count) / 2;
    if (queries[middle] < query) low = middle + 1;
    else count = middle;
  }
  return low;
}

// The copy of a kept row is dropped for it, if copies `match`. That of a dropped row gets the same
// match, or the first of that row's pairs with an earlier row. The pairs are in order, and all are
// with kept rows and nearer than their query's match.
EXPORT void settle_copies(Forest forest, const i64* copies, const i64* firsts, i64 count, bool match,
                          const i64* queries, const i64* neighbors, const double* distances,
                          i64 pairs) {
  for (i64 index = 0; index < count; ++index) {
    i64 row = copies[index], first = firsts[index];
    bool kept = forest.keep[first];
    forest.keep[row] = kept && !match;
    forest.matches[row] = kept ? first : forest.matches[first];
    forest.distances[row] = kept ? 0 : forest.distances[first];
    i64 at = kept ? pairs : first_place_of(first, queries, pairs);
    while (at < pairs && queries[at] == first && neighbors[at] > row) ++at;
    if (at < pairs && queries[at] == first)
      forest.matches[row] = neighbors[at], forest.distances[row] = distances[at];
  }
}

// Points every row at its root, which gets the group's size.
EXPORT void flatten_groups(Forest forest, i64 count) {
  for (i64 row = 0; row < count; ++row) {
    forest.sizes[row] = 0;
    ++forest.sizes[forest.parents[row] = forest.parents[forest.parents[row]]];
  }
}

// How many of these rows of a flat forest are not alone.
EXPORT i64 count_grouped(Forest forest, i64 start, i64 stop) {
  i64 count = 0;
  for (i64 row = start; row < stop; ++row) count += forest.sizes[forest.parents[row]] > 1;
  return count;
}

// Lists such rows from `row` on, in the places from `place` to `stop`.
EXPORT void list_grouped(Forest forest, i64 row, GroupedRows grouped, i64 place, i64 stop) {
  for (; place < stop; ++row) {
    i64 root = forest.parents[row], size = forest.sizes[root];
    grouped.rows[place] = row, grouped.roots[place] = root, grouped.sizes[place] = size;
    grouped.keep[place] = forest.keep[row], grouped.matches[place] = forest.matches[row];
    grouped.distances[place] = forest.distances[row];
    place += size > 1;
  }
}
