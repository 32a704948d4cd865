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
