// Every Hamming distance between two sets of packed bits.
#include "bits.h"
#include "matrix.h"

// As `all_distances`. A row that its flag marks gets NaN.
EXPORT void all_bit_distances(const Matrix* a, const u8* a_invalid, const Matrix* b,
                              const u8* b_invalid, double* out, i64 stride, i64 first_column) {
  i64 block = MAX(4ll, (16 << 10) / a->width);
  for (i64 first = 0; first < b->count; first += block)
    for (i64 line = 0; line < a->count; ++line)
      for (i64 column = first; column < MIN(first + block, b->count); ++column)
        out[line * stride + first_column + column] =
            a_invalid[line] | b_invalid[column]
                ? __builtin_nan("")
                : (double)differing_bits(row_at(a, line), row_at(b, column), a->width);
}
