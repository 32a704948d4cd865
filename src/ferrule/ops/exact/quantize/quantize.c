// The int8 and int16 scalar quantizer: turns a vector into codes, and bounds the error.
#include "bits.h"
#include "quantize.h"

// Between these norms the scan's float32 arithmetic neither underflows nor overflows.
static const float SHORTEST = 0x1p-50f, LONGEST = 0x1p40f;

// With the rounding of 65,536 elements added, a product of two such codes still fits in an int32.
static const float LONGEST_INT16_CODE = 46000;

typedef VECTOR(i32, STEP) Codes;

// A vector on its way: centred, scaled and rounded to float32.
typedef struct Scaled {
  float* values;  // padded, and followed by room for its codes
  i64 width;
  float peak, squares;
} Scaled;

INLINE float sum_singles(Singles sums) { return (float)sum_lanes(CONVERT(sums, Doubles)); }

INLINE Scaled scaled(const double* wide, const double* centre, double scale, i64 width, float* to) {
  Singles squares = 0;
  SingleBits peaks = 0;  // the bits of floats without a sign order as the floats do
  for (i64 at = 0; at < width; at += STEP) {
    Doubles centred = centre ? doubles_at(wide, at) - doubles_at(centre, at) : doubles_at(wide, at);
    Singles step = *(Singles*)(to + at) = CONVERT(centred * scale, Singles);
    squares += step * step, peaks = MAX(peaks, (SingleBits)ABS(step));
  }
  return (Scaled){to, width, __builtin_bit_cast(float, __builtin_reduce_max(peaks)),
                  sum_singles(squares)};
}

// `removed` is the squared norm of what rounding to codes took away, in steps.
INLINE Terms bounded(Scaled vector, float step, float removed, i32 code_sum) {
  float summing = summing_error(vector.width);
  float length = __builtin_sqrtf(vector.squares) * (1 + summing);
  float error = __builtin_sqrtf(removed) * step * (1 + summing) + length * 0x1p-18f + SHORTEST;
  return (Terms){step, vector.squares * (1 - summing) / 2, length + error, error, code_sum};
}

// Writes the codes `stride` words apart. `offset` is added to those of one byte. A vector that is
// too long gets terms that no limit rules out.
INLINE Terms encode(Scaled vector, int code_bytes, float largest, int offset, i32* words,
                    i64 stride) {
  i64 count = code_words(vector.width, code_bytes);
  if (!(vector.squares <= LONGEST * LONGEST)) {
    for (i64 word = 0; word < count; ++word) words[word * stride] = 0;
    return (Terms){.bias = -INFINITY};
  }
  float step = code_bytes == 1 ? vector.peak / largest
                               : MAX(vector.peak / 32767,
                                     __builtin_sqrtf(vector.squares) / LONGEST_INT16_CODE);
  step = MAX(step, 0x1p-60f);
  typedef VECTOR(i8, STEP) Narrow;
  typedef VECTOR(i16, STEP) Wide;
  i32* packed = (i32*)(vector.values + padded_width(vector.width));
  Singles removed = 0, multiplier = 1 / step;
  Codes sums = 0;
  for (i64 at = 0; at < vector.width; at += STEP) {
    // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
    Singles value = *(Singles*)(vector.values + at) * multiplier, shifted = value + 0x1.8p23f;
    Singles gap = value - (shifted - 0x1.8p23f);
    Codes codes = (Codes)shifted - (Codes)(Singles)0x1.8p23f;
    removed += gap * gap, sums += codes;
    if (code_bytes == 1) *(Narrow*)((i8*)packed + at) = CONVERT(codes + offset, Narrow);
    else *(Wide*)((i16*)packed + at) = CONVERT(codes, Wide);
  }
  // AVX-512's scatter, which the compiler would use, is slower than these stores.
#pragma clang loop vectorize(disable) unroll_count(8)
  for (i64 word = 0; word < count; ++word) words[word * stride] = packed[word];
  return bounded(vector, step, sum_singles(removed), __builtin_reduce_add(sums));
}

// A row of -1 is padding. Returns whether the row is valid.
static bool quantize_row(const QuantizedRows* rows, i64 row, i64 position, void* scratch) {
  i64 width = rows->values.width, count = code_words(width, rows->code_bytes);
  i32* words = rows->codes + position / PANEL_ROWS * PANEL_ROWS * count + position % PANEL_ROWS;
  double* wide = scratch;
  double length = row < 0 ? -1 : widen(rows->metric, &rows->values, row, wide);
  Terms terms = {.bias = INFINITY};  // with a step of 0, its codes may be anything
  if (length >= 0) {
    float* singles = (float*)(wide + padded_width(width));
    Scaled vector = scaled(wide, rows->centre, rows->scale, width, singles);
    terms = encode(vector, rows->code_bytes, 127, ROW_OFFSET, words, PANEL_ROWS);
    if (is_product(rows->metric)) terms.bias = MIN(terms.bias, 0.0f);
  }
  TileTerms* tile = rows->terms + position / TILE_ROWS;
  i64 at = position % TILE_ROWS;
  tile->step[at] = terms.step, tile->bias[at] = terms.bias;
  tile->norm[at] = terms.norm, tile->error[at] = terms.error;
  tile->row[at] = length < 0 ? -1 : (i32)row, tile->length[at] = length;
  tile->highest_row = at ? MAX(tile->highest_row, tile->row[at]) : tile->row[at];
  return length >= 0;
}

// The same for packed bits, which are their own codes and are never invalid.
INLINE void copy_bits(const QuantizedRows* rows, i64 row, u64 position) {
  i64 width = rows->values.width, at = position % TILE_ROWS;
  i32* panel = rows->codes + position / PANEL_ROWS * PANEL_ROWS * code_words(width, 1);
  if (row >= 0)
    spread_words(row_at(&rows->values, row), width, panel + position % PANEL_ROWS, PANEL_ROWS);
  TileTerms* tile = rows->terms + position / TILE_ROWS;
  tile->row[at] = (i32)row, tile->highest_row = at ? MAX(tile->highest_row, (i32)row) : (i32)row;
}

// Fills the tiles from `first` to `stop`, for `count` rows in all: the `chosen` ones, or else the
// first. Returns how many of the tiles' rows are invalid.
EXPORT i64 quantize_rows(const QuantizedRows* rows, const i32* chosen, i64 count, i64 first,
                         i64 stop, void* scratch) {
  enum { AHEAD = 2 };
  i64 invalid = 0;
  for (i64 position = first * TILE_ROWS; position < stop * TILE_ROWS; ++position) {
    i64 row = position >= count ? -1 : chosen ? chosen[position] : position;
    i64 next = position + AHEAD;
    if (next < count) prefetch_row(&rows->values, chosen ? chosen[next] : next);
    if (counts_bits(rows->metric)) copy_bits(rows, row, position);
    else invalid += !quantize_row(rows, row, position, scratch) && row >= 0;
  }
  return invalid;
}

// A power of two that brings the largest element near 1, and is at most 2^400.
static double scale_of_product_query(const double* query, i64 width) {
  Doubles peaks = 0x1p-400;
  for (i64 at = 0; at < width; at += STEP) peaks = MAX(peaks, ABS(doubles_at(query, at)));
  u64 exponent = __builtin_bit_cast(u64, __builtin_reduce_max(peaks)) >> 52;
  return __builtin_bit_cast(double, (2046 - exponent) << 52);
}

Terms quantize_query(const QuantizedRows* rows, const double* query, void* scratch, i32* words,
                     CostLine* line) {
  i64 width = rows->values.width;
  bool product = is_product(rows->metric);
  double scale = product ? scale_of_product_query(query, width) : rows->scale;
  Doubles sums = 0, sizes = 0;
  for (i64 at = 0; at < width; at += STEP) {
    Doubles own = doubles_at(query, at), centre = doubles_at(rows->centre, at);
    Doubles term = product ? own * centre : (centre - own) * (own - centre);
    sums += term, sizes += ABS(term);
  }
  Scaled vector = scaled(query, product ? nullptr : rows->centre, scale, width, scratch);
  Terms terms = encode(vector, rows->code_bytes, LARGEST_QUERY_CODE, 0, words, BLOCK_QUERIES);
  line->offset = terms.bias < 0 ? INFINITY : sum_lanes(sums) + sum_lanes(sizes) * SLACK;
  line->gain = product ? scale * rows->scale : scale * scale / 2;
  return terms;
}
