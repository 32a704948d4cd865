// Quantized points and centroids, as in docs/exactness.md. Both are first centred and scaled.
#pragma once
#include "distance.h"

// Centroids lie in tiles. A tile holds word 0 of each of its centroids, then word 1, and so on.
// A word is four int8 codes, or one float32.
enum { TILE_CENTROIDS = 64 };

// Each kind of term has a run of TILE_CENTROIDS floats in a tile.
enum CentroidTerm {
  LEAST_BIAS, BIAS_SLACK, CENTROID_STEP, CENTROID_ERROR, CENTROID_NORM, CENTROID_TERMS
};

struct PointTerms {
  float step, error;
  float norm;  // negative for an invalid point, and infinite for a far one
  i32 sum;     // of its codes
};

typedef struct {
  int metric;
  Matrix values;
  const double* centre;
  double scale;
  i8* codes;  // padded_width(width) for each point
  void* terms;
} Points;

typedef struct {
  Matrix exact;
  i32* codes;
  float* singles;
  float* terms;
} Centroids;

// A far point is compared with every centroid in float64. All other points are at least three times
// as far from a centroid that is four times as long.
static const double FAR = 0x1p40;
static const double SHORTEST = 0x1p-40;  // a norm counts as at least this, which covers underflow
static const double ROUNDING = 0x1p-19;  // covers the few float32 operations that make a bound

INLINE Doubles centred(const Points* points, const double* wide, i64 at) {
  Doubles centre = load_doubles(points->centre, FLOAT64, at, points->values.width - at);
  return (doubles_at(wide, at) - centre) * points->scale;
}

INLINE float* centroid_term(const Centroids* centroids, i64 cluster, int term) {
  return centroids->terms + (cluster / TILE_CENTROIDS * CENTROID_TERMS + term) * TILE_CENTROIDS +
         cluster % TILE_CENTROIDS;
}
