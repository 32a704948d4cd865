// Makes one query ready for a scan.
#pragma once
#include "bit_codes.cuh"
#include "quantizer.cuh"

struct QueryArrays {  // as in QuantizedQueries
  double* exact;
  u8* codes;
  Terms* terms;
  CostLine* cost_lines;
  float* limits;

  __device__ void describe(int index, Terms own, CostLine line, int metric, double value) const {
    if (subwarp_lane() > 0) return;
    terms[index] = own, cost_lines[index] = line;
    limits[index] = limit_for(metric, value, line);
  }
};

// A whole subwarp writes query `index`, with the limit for the value `threshold`. An invalid query
// only gets the limit -infinity, and the result is false.
__device__ inline bool quantize_query(int metric, const Element* query, int width,
                                      const double* centre, double scale, double threshold,
                                      int blocks, const QueryArrays& out, int index) {
  if constexpr (PACKED > 0) {
    keep_bits(query, width, out.exact + i64(index) * padded_width(width));
    Terms terms = encode_bits(query, width, out.codes, index, TILE_QUERIES, blocks);
    out.describe(index, terms, CostLine{-2.0 * terms.bias, 0.5}, metric, threshold);
    return true;
  }
  double squared = squared_length(query, width);
  if (!is_valid(metric, squared)) {
    if (subwarp_lane() == 0) out.limits[index] = -infinity();
    return false;
  }

  // Under inner product the query is not centred, and its product with the centre is the offset.
  bool product = is_product(metric);
  Normaliser normalise(normalises(metric), sqrt(squared));
  double* own = out.exact + i64(index) * padded_width(width);
  double peak = 0, offset = 0, magnitude = 0;
  for_each_quad(query, width, [&](int at, Quad<double> stored) {
    Quad<double> q = normalise(stored), c = quad_at(centre, at);
    *reinterpret_cast<Quad<double>*>(own + at) = q;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      double y = product ? q.at[j] : q.at[j] - c.at[j], term = product ? y * c.at[j] : -y * y;
      peak = fmax(peak, fabs(y)), offset += term, magnitude += fabs(term);
    }
  });
  peak = subwarp_max(peak);
  double own_scale = product ? ldexp(1.0, -ilogb(fmax(peak, 0x1p-400))) : scale;
  CostLine line{subwarp_sum(offset) + subwarp_sum(magnitude) * SLACK,
                product ? scale * own_scale : scale * scale / 2};

  float multiplier = multiplier_for(float(peak * own_scale));
  ScalarQuantizer quantizer(out.codes, index, TILE_QUERIES, blocks, multiplier);
  for_each_quad(query, width, [&](int at, Quad<double> stored) {
    quantizer.add(at, product ? stored : centred(normalise(stored), centre, at), own_scale);
  });
  Terms terms = quantizer.finish();
  terms.error = __fmaf_ru(terms.norm, accumulation_error(blocks), terms.error);
  out.describe(index, terms, line, metric, threshold);
  return true;
}
