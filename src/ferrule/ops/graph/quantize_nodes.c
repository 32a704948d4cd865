// Quantizes nodes and queries to int8, each with a step of its own.
#include "walker.h"

// With steps up to this, no cost overflows float32.
static const double LARGEST_STEP = 1e12;

INLINE Doubles centred(const double* wide, i64 width, const double* centre, i64 at) {
  Doubles step = doubles_at(wide, at);
  return centre ? step - load_doubles(centre, FLOAT64, at, width - at) : step;
}

struct Quantized quantize_vector(const double* wide, i64 width, const double* centre, double scale,
                                 float* singles, i8* codes) {
  Doubles peaks = 1e-300;
  for (i64 at = 0; at < width; at += STEP)
    peaks = MAX(peaks, ABS(centred(wide, width, centre, at)));
  double peak = __builtin_reduce_max(peaks), shrink = 1 / peak;  // into the range of float32
  for (i64 at = 0; at < padded_codes(width); at += STEP)
    *(Singles*)(singles + at) =
        at < width ? CONVERT(centred(wide, width, centre, at) * shrink, Singles) : 0;
  struct Quantized quantized = quantize_singles(singles, padded_codes(width), codes);
  quantized.step = MIN(peak / 127 * scale, LARGEST_STEP);
  return quantized;
}

// `wide` and `singles` have room for padded_codes(width) elements.
EXPORT void quantize_nodes(int metric, const Matrix* values, const i32* rows, i64 count,
                           const double* centre, double scale, double* wide, float* singles,
                           i8* codes, float* terms) {
  i64 padded = padded_codes(values->width);
  for (i64 node = 0; node < count; ++node, codes += padded) {
    widen(metric, values, rows[node], wide);
    double step = quantize_vector(wide, values->width, centre, scale, singles, codes).step;
    i32 squares = 0;
    for (i64 at = 0; at < padded; ++at) squares += codes[at] * codes[at];
    terms[2 * node] = step;
    terms[2 * node + 1] = is_product(metric) ? 0 : squares * step * step / 2;
  }
}
