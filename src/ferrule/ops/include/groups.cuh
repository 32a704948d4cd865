// Groups of identical rows, as in identical/groups.py. An index searches each group as one row.
#pragma once

// A group is `count` rows, rising, from `start` of a list of members.
struct alignas(8) Span {
  int start, count;
};
