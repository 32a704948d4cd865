// A float64 brute force, for searches too small to pay for quantizing.
#include "bits.h"
#include "distance.h"
#include "exact/merge_topk/merge_topk.h"

// The widened queries, one widened row, and a heap for each query with one more to merge in.
EXPORT i64 direct_bytes(i64 width, i64 queries, i64 k) {
  return (queries + 1) * (8 * padded_width(width) + k * (i64)sizeof(Ranked) + (i64)sizeof(TopK));
}

// Merges the rows from `first` to `stop` that `mask` passes into answers of k places a query. With
// `drop_own`, the queries are the rows. Returns false, having merged nothing, if any is invalid.
EXPORT bool direct_search(int metric, const Matrix* rows, i64 first, i64 stop, const bool* mask,
                          const Matrix* queries, bool drop_own, i64 k, void* memory, i64* best_rows,
                          double* best_distances) {
  i64 count = queries->count, padded = padded_width(rows->width);
  double *exact = memory, *wide = exact + count * padded, sign = metric_sign(metric);
  Ranked* heaps = (Ranked*)(wide + padded);
  TopK* best = (TopK*)(heaps + (count + 1) * k);
  bool bits = counts_bits(metric);
  for (i64 query = 0; query < count; ++query) {
    if (!bits && widen(metric, queries, query, exact + query * padded) < 0) return false;
    best[query] = (TopK){heaps + query * k, 0, k};
  }
  for (i64 row = first; row < stop; ++row) {
    if (row + 2 < stop && (!mask || mask[row + 2])) prefetch_row(rows, row + 2);
    if (mask && !mask[row]) continue;
    if (!bits && widen(metric, rows, row, wide) < 0) return false;
    for (i64 query = 0; query < count; ++query) {
      double distance =
          bits ? (double)differing_bits(row_at(queries, query), row_at(rows, row), rows->width)
               : widened_distance(metric, exact + query * padded, wide, padded);
      if (!drop_own || row != query) offer(best + query, (Ranked){sign * distance, row});
    }
  }
  for (i64 query = 0; query < count; ++query)
    merge_topk(metric, best + query, 0, heaps + count * k, best_rows + query * k,
               best_distances + query * k);
  return true;
}
