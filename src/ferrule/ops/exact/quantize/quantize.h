// Quantized vectors on the CPU, laid out for the scan.
//
// A code is a run of 32-bit words, each of four int8, two int16 or 32 bits. The codes of a panel of
// rows, or of a block of queries, are interleaved word by word.
#pragma once
#include "distance.h"
#include "error_bound.h"

enum { TILE_ROWS = 64, PANEL_ROWS = LANES * BLOCK_VECTORS };

// Padding and invalid rows have an infinite bias and the number -1.
typedef struct TileTerms {
  alignas(CACHE_LINE) i32 highest_row;
  alignas(CACHE_LINE) float step[TILE_ROWS];
  float bias[TILE_ROWS], norm[TILE_ROWS], error[TILE_ROWS];
  i32 row[TILE_ROWS];
  double length[TILE_ROWS];  // as stored
} TileTerms;

// Some rows of `values`, quantized as (row - centre) * scale, after normalising under cosine.
typedef struct {
  Matrix values;
  int metric;
  const double* centre;  // padded
  double scale;
  int code_bytes;  // of one element: 1 or 2
  i32* codes;
  TileTerms* terms;     // of packed bits, only the rows' numbers
  bool counts_by_lane;  // see simd.h
} QuantizedRows;

INLINE i64 code_words(i64 width, int code_bytes) { return ceil_div(width * code_bytes, 4); }

// Twice the relative error of a vector's sum of squares in float32.
INLINE float summing_error(i64 width) { return (float)(width / STEP + 32) * 0x1p-23f; }

// The memory that quantizing one vector works in.
INLINE i64 quantizer_bytes(i64 width) { return 16 * padded_width(width); }

// Quantizes a widened query, and writes its words BLOCK_QUERIES apart.
Terms quantize_query(const QuantizedRows* rows, const double* query, void* scratch, i32* words,
                     CostLine* line);
