// Puts pairs, and rows, in order. This is host work, whichever device found them.
#include "base.h"

typedef struct {
  i64* neighbors;
  double* values;
  double sign;
} Run;

INLINE bool before(Run run, i64 a, i64 b) {
  double left = run.sign * run.values[a], right = run.sign * run.values[b];
  return left < right || (left == right && run.neighbors[a] < run.neighbors[b]);
}

INLINE void swap(Run run, i64 a, i64 b) {
  i64 neighbor = run.neighbors[a];
  double value = run.values[a];
  run.neighbors[a] = run.neighbors[b], run.values[a] = run.values[b];
  run.neighbors[b] = neighbor, run.values[b] = value;
}

static void sift_down(Run run, i64 at, i64 count) {
  for (i64 child; (child = 2 * at + 1) < count; at = child) {
    child += child + 1 < count && before(run, child, child + 1);
    if (!before(run, at, child)) return;
    swap(run, at, child);
  }
}

static void heap_sort(Run run, i64 count) {
  for (i64 at = count / 2; at-- > 0;) sift_down(run, at, count);
  while (count-- > 1) swap(run, 0, count), sift_down(run, 0, count);
}

// Orders pairs by query, then by sign * value, then by neighbour, and drops repeats. Returns how many
// are left. The queries lie from `first` to below first + span, and `ends` has span + 1 zeros.
EXPORT i64 order_pairs(const i64* queries, const i64* neighbors, const double* values, i64 count,
                       double sign, i64 first, i64 span, u32* ends, i64* new_queries,
                       i64* new_neighbors, double* new_values) {
  for (i64 pair = 0; pair < count; ++pair) ++ends[queries[pair] - first + 1];
  for (i64 query = 0; query < span; ++query) ends[query + 1] += ends[query];
  for (i64 pair = 0; pair < count; ++pair) {
    i64 place = ends[queries[pair] - first]++;
    new_neighbors[place] = neighbors[pair], new_values[place] = values[pair];
  }
  i64 kept = 0;
  for (i64 query = 0, start = 0; query < span; start = ends[query++]) {
    heap_sort((Run){new_neighbors + start, new_values + start, sign}, ends[query] - start);
    for (i64 place = start; place < ends[query]; ++place) {
      if (place > start && new_neighbors[place] == new_neighbors[kept - 1]) continue;
      new_queries[kept] = first + query, new_neighbors[kept] = new_neighbors[place];
      new_values[kept++] = new_values[place];
    }
  }
  return kept;
}

// A counting sort: the rows, or else 0 to count, in the order of their labels. `starts` are zeros, and
// become each label's first place, and the end of the last.
EXPORT void order_by_label(const u16* labels, const i32* rows, i64 count, i64 lists, i32* starts,
                           i32* ordered) {
  for (i64 index = 0; index < count; ++index) ++starts[labels[index]];
  for (i64 list = 0; list < lists; ++list) starts[list + 1] += starts[list];
  for (i64 index = count; index-- > 0;) ordered[--starts[labels[index]]] = rows ? rows[index] : index;
}
