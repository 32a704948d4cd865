// What the kernels of a graph share, as in walker.cuh.
#pragma once
#include "codes.h"
#include "distance.h"

// Each node's codes, and its step and bias. The bias is half its squared norm, or 0 under inner
// product.
typedef struct {
  const i8* codes;
  const float* terms;
  i64 count;
  i64 padded;
} NodeCodes;

// The costs of up to LANES nodes: `items`, or else those from `first`. A node gets the same bits
// wherever it is scored, which is how lists recognise it.
INLINE Floats costs_of(struct Quantized query, const NodeCodes* nodes, i64 first, const i32* items,
                       int count) {
  const i8* codes = nodes->codes + first * nodes->padded;
  Ints products = multiply(query, codes, nodes->padded, items, count);
  TermPairs terms = load_terms(nodes->terms + 2 * first, items, count);
  return terms.odd - CONVERT(products, Floats) * terms.even * query.step;
}

// Quantizes a widened vector minus `centre`, which may be null. The step is multiplied by `scale`.
struct Quantized quantize_vector(const double* wide, i64 width, const double* centre, double scale,
                                 float* singles, i8* codes);

// A sketch has SKETCH_WIDTH elements, each the sum of some of the vector's with random signs. That
// keeps distances and products to about an eighth, at a fraction of the bytes.
enum { SKETCH_WIDTH = 128 };
struct Quantized sketch_of(struct Quantized vector, i64 padded, i8* codes);

// Offers every node to the lists of `count` queries.
void scan_nodes(const NodeCodes* nodes, const struct Quantized* queries, Shortlist* lists,
                int count);
