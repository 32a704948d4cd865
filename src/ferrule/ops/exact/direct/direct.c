// A float64 brute force, for searches too small to pay for quantizing.
#include "bits.h"
#include "distance.h"
#include "exact/merge_topk/merge_topk.h"

// The widened queries, one widened row, and a heap for each query with one more to merge in.
EXPORT i64 direct_bytes(i64 width, i64 queries, i64 k) {
  return (queries + 1) * (8 * padded_width(width) + k * (i64)sizeof(Ranked) + (i64)sizeof(TopK));
}

// Rows come in order, so one that only ties with the k-th best is of no use.
INLINE void offer_bits(TopK* best, const u8* query, const u8* values, i64 width, i64 first,
                       i64 stop, i64 own) {
  enum { BYTES_AHEAD = 2048 };
  i64 worst = best->count == best->k ? (i64)best->heap[0].key : __INT_MAX__;
  for (i64 row = first; row < stop; ++row) {
    prefetch(values + row * width + BYTES_AHEAD, width);
    i64 distance = differing_bits(query, values + row * width, width);
    if (UNLIKELY(distance < worst) && row != own && offer(best, (Ranked){(double)distance, row}))
      worst = (i64)best->heap[0].key;
  }
}

// A run of rows stays in the cache while all queries pass. The usual widths get unrolled loops.
static void compare_bits(const Matrix* rows, i64 first, i64 end, const bool* mask,
                         const Matrix* queries, bool drop_own, TopK* best) {
  for (i64 run = ceil_div(16 << 10, rows->width), stop; first < end; first = stop) {
    stop = mask ? first + 1 : MIN(first + run, end);
    if (mask && !mask[first]) continue;
    while (mask && stop < MIN(first + run, end) && mask[stop]) ++stop;
    for (i64 query = 0; query < queries->count; ++query) {
      const u8* own = row_at(queries, query);
#define OFFER(width) \
  offer_bits(best + query, own, rows->values, width, first, stop, drop_own ? query : -1)
      switch (rows->width) {
        case 8: OFFER(8); break;
        case 16: OFFER(16); break;
        case 32: OFFER(32); break;
        case 48: OFFER(48); break;
        case 64: OFFER(64); break;
        case 128: OFFER(128); break;
        default: OFFER(rows->width);
      }
    }
  }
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
  if (bits) compare_bits(rows, first, stop, mask, queries, drop_own, best);
  for (i64 row = first; !bits && row < stop; ++row) {
    if (row + 2 < stop && (!mask || mask[row + 2])) prefetch_row(rows, row + 2);
    if (mask && !mask[row]) continue;
    if (widen(metric, rows, row, wide) < 0) return false;
    for (i64 query = 0; query < count; ++query) {
      double distance = widened_distance(metric, exact + query * padded, wide, padded);
      if (!drop_own || row != query) offer(best + query, (Ranked){sign * distance, row});
    }
  }
  for (i64 query = 0; query < count; ++query)
    merge_topk(metric, best + query, 0, heaps + count * k, best_rows + query * k,
               best_distances + query * k);
  return true;
}
