// Exact sums of each cluster's points, and their means. exact_sums.py describes the limbs.
#include "distance.h"

typedef struct {
  int metric;
  i64* digits;  // limbs x clusters x width
  i64* sizes;
  i64 limbs;
  i64 clusters;
  i64 width;
  double scale;
  double radix;
} ClusterSums;

INLINE void add_digits(i64* sums, Longs digits, i64 count) {
  if (count >= STEP) *(Longs*)sums += digits;
  else for (int lane = 0; lane < count; ++lane) sums[lane] += digits[lane];
}

static void add_point(const ClusterSums* sums, const double* wide, i64 cluster, int sign) {
  const Doubles rounder = 0x1.8p52;  // adding it rounds to an integer, left in the low bits
  i64 width = sums->width, limbs = sums->limbs, stride = sums->clusters * width;
  i64* own = sums->digits + cluster * width;
  double scale = sums->scale * sign, radix = sums->radix;
  for (i64 at = 0; at < width; at += STEP) {
    Doubles rest = doubles_at(wide, at) * scale;
    for (i64 limb = 0; limb < limbs; ++limb) {
      Doubles shifted = rest + rounder;
      add_digits(own + limb * stride + at, (Longs)shifted - (Longs)rounder, width - at);
      rest = (rest - (shifted - rounder)) * radix;
      if (!__builtin_reduce_or(rest != 0)) break;
    }
  }
  sums->sizes[cluster] += sign;
}

INLINE bool is_within(i32 cluster, i32 first, i32 stop) {
  return (u32)(cluster - first) < (u32)(stop - first);
}

// The next row from `row` that leaves or joins one of the clusters from `first` to `stop`.
static i64 next_mover(const i32* before, const i32* after, i32 first, i32 stop, i64 row, i64 rows) {
  for (; row < rows; ++row) {
    i32 source = before ? before[row] : -1, target = after[row];
    bool ours = is_within(source, first, stop) + is_within(target, first, stop);
    if (ours & (source != target)) break;
  }
  return row;
}

// Moves each point whose label changed from one cluster's sums to another's, but touches only the
// clusters from `first` to `stop`. `before` may be null. `wide` has room for a padded vector.
EXPORT void move_points(const ClusterSums* sums, const Matrix* values, const i32* before,
                        const i32* after, i32 first, i32 stop, double* wide) {
  i64 rows = values->count;
  for (i64 next = next_mover(before, after, first, stop, 0, rows); next < rows;) {
    i64 row = next;
    next = next_mover(before, after, first, stop, row + 1, rows);
    if (next < rows) prefetch_row(values, next);
    widen(sums->metric, values, row, wide);
    if (is_within(after[row], first, stop)) add_point(sums, wide, after[row], 1);
    if (before && is_within(before[row], first, stop)) add_point(sums, wide, before[row], -1);
  }
}

// A sum to twice float64's precision.
struct LongSum {
  Doubles high, low;
};

INLINE void add_term(struct LongSum* sum, Doubles term) {
  Doubles total = sum->high + term, taken = total - sum->high;
  sum->low += (sum->high - (total - taken)) + (term - taken);
  sum->high = total;
}

// The upper 26 bits. Products of such halves are exact.
INLINE Doubles upper_half(Doubles values) {
  Doubles raised = values * (0x1p27 + 1);
  return raised - (raised - values);
}

// The mean of identical values is exactly that value.
INLINE Doubles quotient(struct LongSum sum, Doubles size) {
  Doubles guess = (sum.high + sum.low) / size, product = guess * size;
  Doubles a = upper_half(guess), b = guess - a, c = upper_half(size), d = size - c;
  Doubles remainder = (sum.high - product) - (((a * c - product) + a * d + b * c) + b * d);
  return guess + (remainder + sum.low) / size;
}

INLINE Doubles mean_at(const ClusterSums* sums, i64 cluster, i64 at) {
  struct LongSum sum = {0, 0};
  double weight = 1;
  for (i64 limb = 0; limb < sums->limbs; ++limb, weight /= sums->radix) {
    const i64* line = sums->digits + (limb * sums->clusters + cluster) * sums->width;
    Longs digits = LOAD(i64, line, at, sums->width - at), low = digits & 0x7FF;
    add_term(&sum, CONVERT(digits - low, Doubles) * weight);
    add_term(&sum, CONVERT(low, Doubles) * weight);
  }
  return quotient(sum, MAX(sums->sizes[cluster], (i64)1)) / sums->scale;
}

// For the clusters from `first` to `stop`. One with no mean, or under cosine no direction, keeps
// its centroid. `stats` has the rows that ClusterStats in __init__.py names.
EXPORT void find_means(const ClusterSums* sums, i64 first, i64 stop, const double* anchor,
                       const double* centroids, double* wide, double* means, double* stats) {
  i64 width = sums->width, clusters = sums->clusters;
  for (i64 cluster = first; cluster < stop; ++cluster) {
    const double* centroid = centroids + cluster * width;
    Doubles squares = 0, to_anchor = 0, to_centroid = 0;
    for (i64 at = 0; at < width; at += STEP) {
      Doubles mean = *(Doubles*)(wide + at) = mean_at(sums, cluster, at);
      Doubles a = mean - load_doubles(anchor, FLOAT64, at, width - at);
      Doubles c = mean - load_doubles(centroid, FLOAT64, at, width - at);
      squares += mean * mean, to_anchor += a * a, to_centroid += c * c;
    }
    double squared = sum_lanes(squares), length = __builtin_sqrt(squared);
    stats[cluster] = sums->sizes[cluster];
    stats[clusters + cluster] = squared;
    stats[2 * clusters + cluster] = sum_lanes(to_anchor);
    stats[3 * clusters + cluster] = sum_lanes(to_centroid);
    bool unit = normalises(sums->metric);
    bool keeps = !sums->sizes[cluster] || (unit && !is_valid(sums->metric, squared));
    for (i64 at = 0; at < width; ++at)
      means[cluster * width + at] = keeps ? centroid[at] : unit ? wide[at] / length : wide[at];
  }
}
