// Brings rows into an index's space and encodes their residuals, as in encode_residuals.cu.
#include "space.h"

enum { ENTRIES = 256 };  // in a codebook

// Reads `rows` of `values`, or else all. `wide` has room for one padded vector.
EXPORT void to_space(int metric, const Space* space, const Matrix* values, const i32* rows,
                     i64 count, double* wide, float* placed) {
  for (i64 index = 0; index < count; ++index) {
    widen(metric, values, rows ? rows[index] : index, wide);
    place(space, wide, space->centre, space->scale, placed + index * space->padded);
  }
}

// Replaces each row with the direction of its residual, and notes the length.
EXPORT void to_directions(float* placed, i64 padded, i64 count, const i32* labels,
                          const float* centroids, float* lengths) {
  for (i64 index = 0; index < count; ++index, placed += padded) {
    const float* centroid = centroids + labels[index] * padded;
    Singles squares = 0;
    for (i64 at = 0; at < padded; at += STEP) {
      Singles residual = *(Singles*)(placed + at) -= singles_at(centroid, at);
      squares += residual * residual;
    }
    float length = lengths[index] = __builtin_sqrtf(sum_singles(squares));
    float shrink = length > 0 ? 1 / length : 0;
    for (i64 at = 0; at < padded; at += STEP) *(Singles*)(placed + at) *= shrink;
  }
}

EXPORT void quantize_directions(const float* directions, i64 padded, i64 count, i8* codes) {
  for (i64 at = 0; at < count * padded; at += padded)
    quantize_singles(directions + at, padded, codes + at);
}

// Of entries that tie, the first.
static u8 nearest_entry(const float* direction, const float* entries, i64 begin, i64 end) {
  enum { AT_ONCE = 4 };
  Ints squares[ENTRIES / LANES], least = __INT_MAX__;  // squares sort as their bits do
  for (int first = 0; first < ENTRIES / LANES; first += AT_ONCE) {
    Floats sums[AT_ONCE] = {};
    for (i64 at = begin; at < end; ++at)
      UNROLL for (int v = 0; v < AT_ONCE; ++v) {
        Floats gaps = direction[at] - ((const Floats*)(entries + at * ENTRIES))[first + v];
        sums[v] += gaps * gaps;
      }
    UNROLL for (int v = 0; v < AT_ONCE; ++v) least = MIN(least, squares[first + v] = (Ints)sums[v]);
  }
  for (int v = 0;; ++v) {
    u32 equal = lane_mask(squares[v] == __builtin_reduce_min(least));
    if (equal) return v * LANES + __builtin_ctz(equal);
  }
}

// `entries` is width x 256.
EXPORT void nearest_entries(const float* directions, i64 padded, i64 count, const float* entries,
                            i64 width, i64 parts, u8* codes) {
  for (i64 part = 0; part < parts; ++part) {
    i64 begin = part_start(width, parts, part), end = part_start(width, parts, part + 1);
    for (i64 index = 0; index < count; ++index)
      codes[index * parts + part] = nearest_entry(directions + index * padded, entries, begin, end);
  }
}

// `codes` are those of the directions, or their product codes decoded.
EXPORT void find_terms(int metric, const float* directions, const float* lengths, i64 padded,
                       i64 count, const i8* codes, float* terms) {
  for (i64 index = 0; index < count; ++index, directions += padded, codes += padded) {
    Singles along = 0, squares = 0;
    for (i64 at = 0; at < padded; at += STEP) {
      Singles code = CONVERT(*(const StepCodes*)(codes + at), Singles);
      along += code * singles_at(directions, at), squares += code * code;
    }
    // Codes that miss the direction would get a wild gain.
    float least = MAX(__builtin_sqrtf(sum_singles(squares)) / 4, 1.0f), length = lengths[index];
    terms[2 * index] = is_product(metric) ? 0 : length * length / 2;
    terms[2 * index + 1] = length / MAX(sum_singles(along), least);
  }
}
