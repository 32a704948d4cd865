// The space of an inverted file, as in space.py.
#pragma once
#include "codes.h"
#include "distance.h"

typedef struct {
  const double* centre;  // padded with zeros
  double scale;
  i64 width;
  i64 padded;
} Space;

// Writes (wide - centre) * scale as float32, padded with zeros. `centre` may be null.
INLINE void place(const Space* space, const double* wide, const double* centre, double scale,
                  float* placed) {
  const Doubles largest = 1e15;  // keeps sums of squares finite in float32
  for (i64 at = 0; at < space->padded; at += STEP) {
    Doubles step = at < space->width ? doubles_at(wide, at) : 0;
    if (centre) step -= doubles_at(centre, at);
    *(Singles*)(placed + at) = CONVERT(MIN(MAX(step * scale, -largest), largest), Singles);
  }
}

// A product code's byte `part` stands for the elements from here to the next part's start.
INLINE i64 part_start(i64 width, i64 parts, i64 part) { return ceil_div(part * width, parts); }
