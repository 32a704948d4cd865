// A query's best k rows so far: a heap with the worst on top, by distance and then by row number.
#pragma once
#include "metric.h"

// The key is the distance times the metric's sign.
typedef struct Ranked {
  double key;
  i64 row;
} Ranked;

typedef struct TopK {
  Ranked* heap;
  i64 count, k;
} TopK;

INLINE bool is_better(Ranked a, Ranked b) {
  return (a.key < b.key) | ((a.key == b.key) & (a.row < b.row));
}

INLINE void replace_worst(Ranked* heap, i64 count, Ranked item) {
  i64 at = 0;
  for (i64 child; (child = 2 * at + 1) < count; at = child) {
    child += child + 1 < count && is_better(heap[child], heap[child + 1]);
    if (!is_better(item, heap[child])) break;
    heap[at] = heap[child];
  }
  heap[at] = item;
}

// Returns whether the k-th best has changed.
INLINE bool offer(TopK* best, Ranked item) {
  if (best->count == best->k) {
    if (!is_better(item, best->heap[0])) return false;
    replace_worst(best->heap, best->count, item);
    return true;
  }
  i64 at = best->count++;
  for (; at && is_better(best->heap[(at - 1) / 2], item); at = (at - 1) / 2)
    best->heap[at] = best->heap[(at - 1) / 2];
  best->heap[at] = item;
  return best->count == best->k;
}

// Merges the heap, whose rows count from `first_row`, into a sorted answer of k places. A row that
// is in both appears once. This spends the heap, and needs room for k more in `merged`.
INLINE void merge_topk(int metric, TopK* best, i64 first_row, Ranked* merged, i64* rows,
                       double* distances) {
  Ranked* heap = best->heap;
  for (i64 last = best->count - 1; last > 0; --last) {
    Ranked worst = heap[0];
    replace_worst(heap, last, heap[last]);
    heap[last] = worst;
  }
  double sign = metric_sign(metric);
  for (i64 place = 0, old = 0, fresh = 0; place < best->k; ++place) {
    merged[place] = (Ranked){sign * distances[old], rows[old]};
    if (fresh < best->count) {
      Ranked next = {heap[fresh].key, heap[fresh].row + first_row};
      if (!is_better(merged[place], next)) merged[place] = next, ++fresh;
    }
    old += merged[place].row == rows[old];
  }
  for (i64 place = 0; place < best->k; ++place)
    rows[place] = merged[place].row, distances[place] = sign * merged[place].key;
}
