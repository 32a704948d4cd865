// Fingerprints and compares rows by value, so that 0 equals -0, and lists their groups.
#include "matrix.h"

typedef VECTOR(u64, STEP) Hashes;

INLINE u64 mixed(u64 bits) {
  bits = (bits ^ bits >> 32) * 0x9E3779B97F4A7C15ull;
  return bits ^ bits >> 29;
}

EXPORT void fingerprint(const Matrix* values, const i32* rows, i64 count, u32* prints) {
  for (i64 index = 0; index < count; ++index) {
    if (index + 1 < count) prefetch_row(values, rows[index + 1]);
    Hashes hashes = 0;
    FOR_EACH_STEP(row_at(values, rows[index]), values->element, values->width, {
      hashes += (Hashes)(step + 0.0);
      hashes ^= hashes >> 29, hashes += hashes << 19, hashes ^= hashes >> 7, hashes += hashes << 3;
    });
    u64 hash = 0;
    for (int lane = 0; lane < STEP; ++lane) hash = mixed(hash + hashes[lane]);
    prints[index] = (u32)(mixed(hash) >> 32);
  }
}

// Gives each row whose fingerprint came before the first row that had it. `table` holds zeros, and
// its `size` is a power of two above `count`.
EXPORT void match_fingerprints(const u32* prints, const i32* rows, i64 count, i32* table, i64 size,
                               i32* firsts) {
  enum { AHEAD = 16 };
  for (i64 place = 0; place < count; ++place) {
    if (place + AHEAD < count) __builtin_prefetch(table + ((u64)prints[place + AHEAD] * size >> 32));
    if (place + AHEAD / 2 < count)
      __builtin_prefetch(prints + table[(u64)prints[place + AHEAD / 2] * size >> 32]);
    i64 slot = (u64)prints[place] * size >> 32;
    while (table[slot] && prints[table[slot] - 1] != prints[place]) slot = (slot + 1) & (size - 1);
    if (table[slot]) firsts[place] = rows[table[slot] - 1];
    else table[slot] = (i32)place + 1;
  }
}

// A row that differs from its first becomes its own.
EXPORT void confirm_firsts(const Matrix* values, const i32* rows, i64 count, i32* firsts) {
  i64 width = values->width;
  for (i64 index = 0; index < count; ++index) {
    if (firsts[index] == rows[index]) continue;
    const void* first = row_at(values, firsts[index]);
    auto differences = (Doubles)0 != 0;
    FOR_EACH_STEP(row_at(values, rows[index]), values->element, width,
                  differences |= step != load_doubles(first, values->element, at, width - at));
    if (__builtin_reduce_or(differences)) firsts[index] = rows[index];
  }
}

// Lists the rows that are not their own first, and their firsts, as numbers from `offset` on.
EXPORT void list_copies(const i32* rows, const i32* firsts, i64 offset, i64 count, i64* copies,
                        i64* their_firsts) {
  for (i64 index = 0, place = 0; place < count; ++index) {
    copies[place] = offset + rows[index], their_firsts[place] = offset + firsts[index];
    place += firsts[index] != rows[index];
  }
}

// `seen` has a zero for each first.
EXPORT void count_earlier(const i32* firsts, i64 count, i32* seen, i32* earlier) {
  for (i64 index = 0; index < count; ++index) earlier[index] = seen[firsts[index]]++;
}

// A counting sort of the rows whose group is not -1. `spans` are zeros, and become each group's
// start and count. Returns the number of members.
EXPORT i64 sort_into_groups(const i32* group_of, i64 rows, i64 groups, i32* spans, i32* members) {
  for (i64 row = 0; row < rows; ++row)
    if (group_of[row] >= 0) ++spans[2 * (i64)group_of[row] + 1];
  i64 end = 0;
  for (i64 group = 0; group < groups; ++group) spans[2 * group] = end += spans[2 * group + 1];
  for (i64 row = rows; row-- > 0;)
    if (group_of[row] >= 0) members[--spans[2 * (i64)group_of[row]]] = (i32)row;
  return end;
}
