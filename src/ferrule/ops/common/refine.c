// The last step of an approximate search, as in refine.cuh.
#include "refine.h"

enum { ROWS_AHEAD = 3 };  // are being fetched while one is refined

// The best rows so far. A key is a distance times the metric's sign.
struct Answer {
  i64* rows;
  double* keys;
  int count, k;
};

// Returns whether the row got in.
static bool rank(struct Answer* answer, double key, i64 row) {
  int place = answer->count;
  for (; place > 0; --place) {
    double other = answer->keys[place - 1];
    if (other < key || (other == key && answer->rows[place - 1] < row)) break;
    if (place < answer->k)
      answer->keys[place] = other, answer->rows[place] = answer->rows[place - 1];
  }
  if (place == answer->k) return false;
  answer->keys[place] = key, answer->rows[place] = row;
  answer->count += answer->count < answer->k;
  return true;
}

static void prefetch_group(const StoredRows* stored, Key finalist) {
  struct Span span = span_of(&stored->groups, item_in(finalist));
  if (span.count) prefetch_row(&stored->values, stored->groups.members[span.start]);
}

bool refine_and_rank(const StoredRows* stored, const double* query, const Key* finalists, int count,
                     int k, i64* rows, double* distances) {
  const Groups* groups = &stored->groups;
  struct Answer answer = {rows, distances, 0, k};
  double sign = metric_sign(stored->metric);
  for (int i = 0; i < count; ++i)
    __builtin_prefetch(groups->members + span_of(groups, item_in(finalists[i])).start);
  for (int i = 0; i < MIN(count, (int)ROWS_AHEAD); ++i) prefetch_group(stored, finalists[i]);

  for (int i = 0; i < count; ++i) {
    if (i + ROWS_AHEAD < count) prefetch_group(stored, finalists[i + ROWS_AHEAD]);
    struct Span span = span_of(groups, item_in(finalists[i]));
    if (!span.count) continue;
    const i32* row = groups->members + span.start;
    double key = sign * exact_distance(stored->metric, query, &stored->values, *row, 0);
    for (; span.count--; ++row)
      if (is_allowed(groups, *row) && !rank(&answer, key, *row)) break;
  }
  for (int place = 0; place < k; ++place) {
    if (place >= answer.count) rows[place] = -1, distances[place] = INFINITY;
    distances[place] *= sign;
  }
  return answer.count == k;
}
