// Groups of identical rows, as in groups.py, and which of their rows a search may return.
#pragma once
#include "base.h"

typedef struct {
  const i32* spans;  // each group's start and count in `members`; null if every group is one row
  const i32* members;
  const u8* allowed;  // by row; null if all are
} Groups;

struct Span {
  i32 start, count;
};

INLINE struct Span span_of(const Groups* groups, i64 group) {
  return groups->spans ? ((const struct Span*)groups->spans)[group] : (struct Span){group, 1};
}

INLINE bool is_allowed(const Groups* groups, i32 row) {
  return !groups->allowed || groups->allowed[row];
}

// Whether the group has an allowed row other than `hidden`.
INLINE bool passes(const Groups* groups, i64 group, i32 hidden) {
  struct Span span = span_of(groups, group);
  for (const i32* row = groups->members + span.start; span.count--; ++row)
    if (*row != hidden && is_allowed(groups, *row)) return true;
  return false;
}
