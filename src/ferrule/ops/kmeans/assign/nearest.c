// Finds each point's nearest centroid: from bounds on the costs, and in float64 where they overlap.
//
// The bounds come from int8 products. A point for which those leave too many candidates gets
// tighter ones from float32 products. docs/exactness.md proves both.
#include "layout.h"
#include "scratch.h"

enum {
  BLOCK_ROWS = BLOCK_VECTORS * LANES,
  POINTS_AT_ONCE = 96,  // scan one panel of centroids after another
  NARROWEST_INT8 = 17,  // below this width, int8 saves less than its wider bounds cost
  INT8_PAUSE = 7,       // the panels that go without int8, after it has failed most points
};

// What is known of a point after some panels.
struct Nearest {
  i64 row;
  float limit;  // the nearest centroid's lower bound is no higher
  i32 cluster;  // the only one so far that may be the nearest, or -1
  float lower_bound;
  double distance;  // or -1 while it has not been needed
};

struct Assignment {
  const Points* points;
  const Centroids* centroids;
  i64 panel_size, first, stop;  // the panel's clusters, in whole tiles
  double* wide;
  float *singles, *bounds;  // for BLOCK_QUERIES points
  struct Nearest* nearest;
};

// Small enough to stay in the second-level cache, as float32 too.
static i64 panel_size(i64 width) {
  return round_up(MIN((i64)1024, ceil_div(1 << 17, width)), TILE_CENTROIDS);
}

static Scratch lay_out(i64 width, Scratch scratch, struct Assignment* own) {
  own->panel_size = panel_size(width);
  own->wide = TAKE(&scratch, double, padded_width(width));
  own->singles = TAKE(&scratch, float, BLOCK_QUERIES * padded_width(width));
  own->bounds = TAKE(&scratch, float, BLOCK_QUERIES * own->panel_size);
  own->nearest = TAKE(&scratch, struct Nearest, POINTS_AT_ONCE);
  return scratch;
}

EXPORT i64 nearest_bytes(i64 width) {
  struct Assignment unused;
  return scratch_bytes(lay_out(width, 0, &unused));
}

INLINE Floats terms_at(const struct Assignment* own, i64 cluster, int term) {
  return *(const Floats*)centroid_term(own->centroids, cluster, term);
}

// The bounds hold with or without fusing, and no label depends on their bits.
INLINE Ints add_product(bool int8, Ints sums, Ints centroids, i32 point) {
#pragma clang fp contract(fast)
  if (int8) return dot_bytes(sums, centroids, (Ints)point);
  return (Ints)((Floats)sums + (Floats)centroids * __builtin_bit_cast(float, point));
}

// Writes the lower bounds of BLOCK_QUERIES points for BLOCK_ROWS centroids.
INLINE void bound_block(const struct Assignment* own, bool int8, const i32* const* vectors,
                        const struct PointTerms* terms, i64 first, Floats* least) {
#pragma clang fp contract(fast)
  i64 words = int8 ? ceil_div(own->points->values.width, 4) : own->points->values.width;
  const i32* rows = int8 ? own->centroids->codes : (const i32*)own->centroids->singles;
  rows += first / TILE_CENTROIDS * TILE_CENTROIDS * words + first % TILE_CENTROIDS;
  Ints sums[BLOCK_QUERIES][BLOCK_VECTORS];
  UNROLL for (int p = 0; p < BLOCK_QUERIES; ++p)
    UNROLL for (int v = 0; v < BLOCK_VECTORS; ++v)
      sums[p][v] = int8 ? -ROW_OFFSET * terms[p].sum : 0;
  for (i64 word = 0; word < words; ++word, rows += TILE_CENTROIDS)
    UNROLL for (int p = 0; p < BLOCK_QUERIES; ++p)
      UNROLL for (int v = 0; v < BLOCK_VECTORS; ++v)
        sums[p][v] = add_product(int8, sums[p][v], ((const Ints*)rows)[v], vectors[p][word]);

  UNROLL for (int v = 0; v < BLOCK_VECTORS; ++v) {
    i64 cluster = first + v * LANES;
    Floats biases = terms_at(own, cluster, LEAST_BIAS);
    Floats norms = terms_at(own, cluster, CENTROID_NORM);
    Floats steps = terms_at(own, cluster, CENTROID_STEP);
    Floats errors = terms_at(own, cluster, CENTROID_ERROR);
    UNROLL for (int p = 0; p < BLOCK_QUERIES; ++p) {
      Floats bounds = biases - terms[p].error * norms;
      if (int8) {
        bounds -= terms[p].norm * errors;
        bounds -= CONVERT(sums[p][v], Floats) * (steps * terms[p].step);
      } else {
        bounds -= (Floats)sums[p][v];
      }
      *(Floats*)(own->bounds + p * own->panel_size + cluster - own->first) = bounds;
      least[p] = bounds < least[p] ? bounds : least[p];
    }
  }
}

static double distance_to(const struct Assignment* own, i64 cluster) {
  double sum = exact_distance(SQEUCLIDEAN, own->wide, &own->centroids->exact, cluster, 0);
  return value_of_sum(own->points->metric, sum);
}

// Clusters come in rising order, so a tie keeps the lower one.
static void consider(const struct Assignment* own, struct Nearest* point, i64 cluster, float bound,
                     bool* widened) {
  double distance = -1;
  if (point->cluster >= 0) {
    if (!*widened) widen(own->points->metric, &own->points->values, point->row, own->wide);
    *widened = true;
    if (point->distance < 0) point->distance = distance_to(own, point->cluster);
    if (!((distance = distance_to(own, cluster)) < point->distance)) return;
  }
  point->cluster = cluster, point->lower_bound = bound, point->distance = distance;
}

// An upper bound on a cost, from its lower bound, with room for the rounding of float64 distances.
static float upper_bound(const struct Assignment* own, bool int8, struct PointTerms point,
                         i64 cluster, double lower) {
  double norm = point.norm, error = point.error;
  double margin = error * *centroid_term(own->centroids, cluster, CENTROID_NORM);
  if (int8) margin += norm * *centroid_term(own->centroids, cluster, CENTROID_ERROR);
  double upper = lower + 2 * margin + *centroid_term(own->centroids, cluster, BIAS_SLACK);
  return MIN(upper + ABS(upper) * 0x1p-23 + norm * norm * 0x1p-33, (double)__FLT_MAX__);
}

INLINE u64 tile_mask(const float* bounds, float limit) {
  u64 mask = 0;
  UNROLL for (int at = 0; at < TILE_CENTROIDS; at += LANES)
    mask |= (u64)lane_mask(*(const Floats*)(bounds + at) <= limit) << at;
  return mask;
}

// Takes a panel's lower bounds into account. Returns false if int8 leaves too many candidates.
static bool settle(const struct Assignment* own, bool int8, struct Nearest* point,
                   struct PointTerms terms, const float* bounds, float least) {
  if (least > point->limit) return true;
  i64 size = own->stop - own->first, best = 0, candidates = 0;
  for (i64 at = 0; at < size; at += TILE_CENTROIDS) {
    u64 mask = tile_mask(bounds + at, least);
    best = mask ? at + __builtin_ctzll(mask) : best;
  }
  point->limit = MIN(point->limit, upper_bound(own, int8, terms, own->first + best, least));
  if (point->lower_bound > point->limit) point->cluster = -1;
  for (i64 at = 0; at < size; at += TILE_CENTROIDS)
    candidates += __builtin_popcountll(tile_mask(bounds + at, point->limit));
  if (int8 && candidates > 4 + size / 8) return false;

  bool widened = false;
  if (candidates == 1) consider(own, point, own->first + best, least, &widened);
  for (i64 at = 0; candidates > 1 && at < size; at += TILE_CENTROIDS)
    for (u64 left = tile_mask(bounds + at, point->limit); left; left &= left - 1) {
      i64 place = at + __builtin_ctzll(left);
      consider(own, point, own->first + place, bounds[place], &widened);
    }
  return true;
}

// The point's words and terms. Float32 ones are made anew, so that no copy of the rows is kept.
INLINE const i32* prepare(const struct Assignment* own, bool int8, i64 row, int slot,
                          struct PointTerms* terms) {
  const Points* points = own->points;
  i64 width = points->values.width, padded = padded_width(width);
  *terms = ((const struct PointTerms*)points->terms)[row];
  if (int8) return (const i32*)(points->codes + row * padded);
  widen(points->metric, &points->values, row, own->wide);
  float* singles = own->singles + slot * padded;
  for (i64 at = 0; at < width; at += STEP)
    *(Singles*)(singles + at) = CONVERT(centred(points, own->wide, at), Singles);
  terms->error = (width + 16) * 0x1p-23f * terms->norm;
  return (const i32*)singles;
}

// Scans the panel for the points in `waiting`. Leaves those there that it could not settle, and
// returns their number.
INLINE int scan_panel(const struct Assignment* own, bool int8, u8* waiting, int count) {
  int left = 0;
  for (int first = 0; first < count; first += BLOCK_QUERIES) {
    const i32* vectors[BLOCK_QUERIES];
    struct PointTerms terms[BLOCK_QUERIES];
    Floats least[BLOCK_QUERIES];
    for (int p = 0; p < BLOCK_QUERIES; ++p) {
      i64 row = own->nearest[waiting[MIN(first + p, count - 1)]].row;
      vectors[p] = prepare(own, int8, row, p, terms + p);
      least[p] = INFINITY;
    }
    for (i64 cluster = own->first; cluster < own->stop; cluster += BLOCK_ROWS)
      bound_block(own, int8, vectors, terms, cluster, least);
    for (int p = 0; p < MIN(count - first, (int)BLOCK_QUERIES); ++p)
      if (!settle(own, int8, own->nearest + waiting[first + p], terms[p],
                  own->bounds + p * own->panel_size, __builtin_reduce_min(least[p])))
        waiting[left++] = waiting[first + p];
  }
  return left;
}

// Lists the points that bounds can settle, and returns their number. Far ones are settled here.
static int gather_points(const struct Assignment* own, i64 first, i64 stop, i32* labels) {
  int count = 0;
  for (i64 row = first; row < stop; ++row) {
    float norm = ((const struct PointTerms*)own->points->terms)[row].norm;
    struct Nearest* point = own->nearest + count;
    *point = (struct Nearest){row, __FLT_MAX__, -1, 0, -1};
    bool widened = false;
    for (i64 cluster = 0; norm == INFINITY && cluster < own->centroids->exact.count; ++cluster)
      consider(own, point, cluster, 0, &widened);
    labels[row] = point->cluster;
    count += norm >= 0 && norm < INFINITY;
  }
  return count;
}

// Labels the points from `first` to `stop`. An invalid one gets -1.
EXPORT void nearest(const Points* points, const Centroids* centroids, i64 first, i64 stop,
                    void* scratch, i32* labels) {
  struct Assignment own = {.points = points, .centroids = centroids};
  lay_out(points->values.width, (Scratch)scratch, &own);
  i64 places = round_up(centroids->exact.count, TILE_CENTROIDS);
  for (int pause = 0; first < stop; first += POINTS_AT_ONCE) {
    int count = gather_points(&own, first, MIN(first + POINTS_AT_ONCE, stop), labels);
    for (own.first = 0; own.first < places; own.first = own.stop) {
      own.stop = MIN(own.first + own.panel_size, places);
      u8 waiting[POINTS_AT_ONCE];
      int left = count;
      for (int i = 0; i < count; ++i) waiting[i] = i;
      if (points->values.width >= NARROWEST_INT8 && pause-- <= 0) {
        left = scan_panel(&own, true, waiting, count);
        pause = 2 * left > count ? INT8_PAUSE : 0;
      }
      scan_panel(&own, false, waiting, left);
    }
    for (int i = 0; i < count; ++i) labels[own.nearest[i].row] = own.nearest[i].cluster;
  }
}

// Each point's distance to its centroid, or 0 if it has none. `wide` has room for a padded vector.
EXPORT void point_costs(int metric, const Matrix* values, const Matrix* centroids,
                        const i32* labels, double* wide, double* costs) {
  for (i64 row = 0; row < values->count; ++row) {
    costs[row] = 0;
    if (labels[row] < 0) continue;
    widen(metric, values, row, wide);
    costs[row] = value_of_sum(metric, exact_distance(SQEUCLIDEAN, wide, centroids, labels[row], 0));
  }
}
