// Readies a mask for direct.cu. This is host work, on which a search of one query waits.
#include "base.h"

typedef u8 Bytes __attribute__((ext_vector_type(64), aligned(1)));
typedef bool Flags __attribute__((ext_vector_type(64)));

// Gives each of `count` bytes a bit, the lowest first, in whole words. Returns how many are set.
EXPORT i64 pack_mask(const bool* mask, i64 count, u64* restrict words) {
  const u8* bytes = (const u8*)mask;  // NumPy takes any byte but zero for true
  i64 ones = 0, whole = count / 64;
  for (i64 at = 0; at < whole; ++at) {
    Flags flags = __builtin_convertvector(((const Bytes*)bytes)[at] != 0, Flags);
    words[at] = __builtin_bit_cast(u64, flags);
    ones += __builtin_popcountll(words[at]);
  }
  if (count % 64) {
    words[whole] = 0;
    for (int bit = 0; bit < count % 64; ++bit)
      words[whole] |= (u64)(bytes[64 * whole + bit] != 0) << bit;
    ones += __builtin_popcountll(words[whole]);
  }
  return ones;
}
