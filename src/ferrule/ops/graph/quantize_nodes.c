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

static void store_terms(int metric, struct Quantized node, i64 padded, float* terms) {
  i32 squares = 0;
  for (i64 at = 0; at < padded; ++at) squares += node.codes[at] * node.codes[at];
  terms[0] = node.step;
  terms[1] = is_product(metric) ? 0 : squares * (double)node.step * node.step / 2;
}

// `wide` and `singles` have room for padded_codes(width) elements.
EXPORT void quantize_nodes(int metric, const Matrix* values, const i32* rows, i64 count,
                           const double* centre, double scale, double* wide, float* singles,
                           i8* codes, float* terms) {
  i64 padded = padded_codes(values->width);
  for (i64 node = 0; node < count; ++node, codes += padded) {
    widen(metric, values, rows[node], wide);
    struct Quantized own = quantize_vector(wide, values->width, centre, scale, singles, codes);
    store_terms(metric, own, padded, terms + 2 * node);
  }
}

struct Quantized sketch_of(struct Quantized vector, i64 padded, i8* codes) {
  const SingleBits lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  float sums[SKETCH_WIDTH] = {};
  for (i64 at = 0; at < padded; at += STEP) {
    SingleBits hash = (lanes + (u32)at) * 2654435769u;
    SingleBits signs = (hash ^ hash >> 15) * 2246822519u & 1u << 31;
    Singles step = CONVERT(*(const StepCodes*)(vector.codes + at), Singles);
    *(Singles*)(sums + at % SKETCH_WIDTH) += (Singles)((SingleBits)step ^ signs);
  }
  struct Quantized sketch = quantize_singles(sums, SKETCH_WIDTH, codes);
  sketch.step *= vector.step;
  return sketch;
}

EXPORT void sketch_nodes(int metric, const NodeCodes* nodes, i8* codes, float* terms) {
  for (i64 node = 0; node < nodes->count; ++node) {
    struct Quantized own = {nodes->codes + node * nodes->padded, nodes->terms[2 * node], 0};
    own = sketch_of(own, nodes->padded, codes + node * SKETCH_WIDTH);
    store_terms(metric, own, SKETCH_WIDTH, terms + 2 * node);
  }
}
