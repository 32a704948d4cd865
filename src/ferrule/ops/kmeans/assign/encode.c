// Quantizes points and centroids to int8, and measures what that loses.
#include "layout.h"

struct Encoded {
  struct PointTerms terms;
  double squared;
};

// Replaces `wide` with the centred and scaled vector. One longer than `far` gets codes of zero.
static struct Encoded encode(const Points* points, double* wide, double far, int largest_code,
                             i8* codes) {
  i64 width = points->values.width;
  Doubles squares = 0, errors = 0, sums = 0;
  Longs peaks = __builtin_bit_cast(i64, SHORTEST);  // sizes sort as their bits do
  for (i64 at = 0; at < width; at += STEP) {
    Doubles step = *(Doubles*)(wide + at) = centred(points, wide, at);
    squares += step * step, peaks = MAX(peaks, (Longs)ABS(step));
  }
  double squared = sum_lanes(squares);
  if (!(squared <= far * far)) {
    for (i64 at = 0; at < padded_width(width); ++at) codes[at] = wide[at] = 0;
    return (struct Encoded){{.norm = INFINITY}, INFINITY};
  }
  float step = __builtin_bit_cast(double, __builtin_reduce_max(peaks)) / largest_code;
  double multiplier = 1.0 / step;
  for (i64 at = 0; at < width; at += STEP) {
    // Adding 1.5 * 2^52 rounds to an integer and leaves it in the low bits.
    Doubles shifted = doubles_at(wide, at) * multiplier + 0x1.8p52, whole = shifted - 0x1.8p52;
    Doubles gaps = doubles_at(wide, at) - whole * (double)step;
    *(StepCodes*)(codes + at) = CONVERT((Longs)shifted, StepCodes);
    errors += gaps * gaps, sums += whole;
  }
  double error = __builtin_sqrt(sum_lanes(errors));
  double norm = (__builtin_sqrt(squared) + error + SHORTEST) * (1 + ROUNDING);
  return (struct Encoded){{step, error + ROUNDING * norm, norm, sum_lanes(sums)}, squared};
}

// Encodes the points from `first` to `stop` that were `read`. `extent` gets the size of their
// largest value, and that of the smallest that is not 0. `wide` has room for one padded vector.
EXPORT void encode_points(const Points* points, const bool* read, i64 first, i64 stop, double* wide,
                          double* extent) {
  typedef VECTOR(u64, STEP) Sizes;
  i64 padded = padded_width(points->values.width);
  Sizes largest = 0, below_smallest = ~0ull;  // one below 0 wraps around to the top
  for (i64 row = first; row < stop; ++row) {
    bool valid = widen(points->metric, &points->values, row, wide) >= 0 && read[row];
    for (i64 at = 0; valid && at < padded; at += STEP) {
      Sizes sizes = (Sizes)ABS(doubles_at(wide, at));
      largest = MAX(largest, sizes), below_smallest = MIN(below_smallest, sizes - 1);
    }
    struct PointTerms* terms = (struct PointTerms*)points->terms + row;
    *terms = encode(points, wide, FAR, LARGEST_QUERY_CODE, points->codes + row * padded).terms;
    if (!valid) terms->norm = -1;
  }
  extent[0] = __builtin_bit_cast(double, __builtin_reduce_max(largest));
  extent[1] = __builtin_bit_cast(double, __builtin_reduce_min(below_smallest) + 1);
}

static void store_terms(const Centroids* centroids, i64 cluster, struct Encoded own) {
  bool far = own.squared == INFINITY;
  double bias = own.squared / 2, least = far ? 3 * FAR * FAR : bias * (1 - ROUNDING);
  if (cluster >= centroids->exact.count) least = INFINITY;
  *centroid_term(centroids, cluster, LEAST_BIAS) = least;
  *centroid_term(centroids, cluster, BIAS_SLACK) = 2 * ROUNDING * bias;
  *centroid_term(centroids, cluster, CENTROID_STEP) = own.terms.step;
  *centroid_term(centroids, cluster, CENTROID_ERROR) = own.terms.error;
  *centroid_term(centroids, cluster, CENTROID_NORM) = far ? 0 : own.terms.norm;
}

// Encodes the clusters from `first` to `stop`, where those past the last fill its tile up.
// `wide` and `codes` have room for one padded vector.
EXPORT void encode_centroids(const Points* points, const Centroids* centroids, i64 first, i64 stop,
                             double* wide, i8* codes) {
  i64 width = points->values.width, words = ceil_div(width, 4);
  for (i64 cluster = first; cluster < stop; ++cluster) {
    const void* exact = row_at(&centroids->exact, MIN(cluster, centroids->exact.count - 1));
    FOR_EACH_STEP(exact, FLOAT64, width, *(Doubles*)(wide + at) = step);
    store_terms(centroids, cluster, encode(points, wide, 4 * FAR, 127, codes));
    i64 place = cluster % TILE_CENTROIDS, tile = cluster - place;
    for (i64 word = 0; word < words; ++word)
      centroids->codes[tile * words + word * TILE_CENTROIDS + place] =
          ((const i32*)codes)[word] ^ ROW_OFFSET * 0x01010101u;
    for (i64 at = 0; at < width; ++at)
      centroids->singles[tile * width + at * TILE_CENTROIDS + place] = wide[at];
  }
}
