// Fingerprints and compares rows by value, so that 0 equals -0.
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

EXPORT void compare(const Matrix* values, const i32* rows, const i32* others, i64 count,
                    u8* equal) {
  i64 width = values->width;
  for (i64 index = 0; index < count; ++index) {
    const void* other = row_at(values, others[index]);
    auto differences = (Doubles)0 != 0;
    FOR_EACH_STEP(row_at(values, rows[index]), values->element, width,
                  differences |= step != load_doubles(other, values->element, at, width - at));
    equal[index] = !__builtin_reduce_or(differences);
  }
}

// Lists the places whose fingerprint came before, and where it first did. Returns how many there are.
// `table` holds zeros, and its `size` is a power of two above `count`.
EXPORT i64 match_fingerprints(const u32* prints, i64 count, i32* table, i64 size, i32* later,
                              i32* leaders) {
  enum { AHEAD = 16 };
  i64 found = 0;
  for (i64 place = 0; place < count; ++place) {
    if (place + AHEAD < count) __builtin_prefetch(table + ((u64)prints[place + AHEAD] * size >> 32));
    if (place + AHEAD / 2 < count)
      __builtin_prefetch(prints + table[(u64)prints[place + AHEAD / 2] * size >> 32]);
    i64 slot = (u64)prints[place] * size >> 32;
    while (table[slot] && prints[table[slot] - 1] != prints[place]) slot = (slot + 1) & (size - 1);
    if (table[slot]) later[found] = (i32)place, leaders[found++] = table[slot] - 1;
    else table[slot] = (i32)place + 1;
  }
  return found;
}

// Gives each `equal` one of those places its leader's first, and its rank among that leader's.
EXPORT void rank_copies(const i32* later, const i32* leaders, const u8* equal, i64 count, i32* firsts,
                        i32* ranks) {
  for (i64 at = 0; at < count; ++at)
    if (equal[at]) firsts[later[at]] = firsts[leaders[at]], ranks[later[at]] = ++ranks[leaders[at]];
  for (i64 at = 0; at < count; ++at) ranks[leaders[at]] = 0;
}
